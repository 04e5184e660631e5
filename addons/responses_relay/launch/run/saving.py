"""What becomes of a run's recording once its command has ended."""

from pathlib import Path

from responses_relay.launch.child.handle import Ending, ExchangeCounts
from responses_relay.launch.draft import Draft
from responses_relay.launch.errors import UserError, say


def save(draft: Draft, extends: bool, status: int, ending: Ending | None) -> Path:
    """Returns where the draft is now. `ending` is None if the relay died. Raises `UserError`."""
    if ending and ending.recording_failure:
        cause = draft.as_target(ending.recording_failure)
        draft.discard()
        raise UserError(f"the recording failed ({cause}), so {draft.target} is as it was.")
    if ending and not _has_recorded(draft, extends, ending.counts):
        draft.discard()
        say(f"there was nothing to record, so {draft.target} was not written.")
        return draft.target
    if not draft.path.exists():
        say(f"the run failed, so {draft.target} is as it was.")
        return draft.target
    if not _may_replace(draft.target, status, ending):
        say(f"the run failed, so {draft.target} is as it was. This run is in {draft.path}.")
        return draft.path
    try:
        draft.keep()
    except UserError as error:
        raise UserError(f"{error}. This run is in {draft.path}.") from None
    say(f"recorded in {draft.target}")
    return draft.target


def _has_recorded(draft: Draft, extends: bool, counts: ExchangeCounts) -> bool:
    if not draft.has_grown(extends):
        return False
    if extends:
        return counts.forwarded + counts.others > 0
    return counts.total + counts.others > 0


def _may_replace(target: Path, status: int, ending: Ending | None) -> bool:
    """A failed run is kept only where it takes no recording's place."""
    if not ending:
        return False
    if status == 0 and ending.counts.ended_well:
        return True
    return not target.exists()

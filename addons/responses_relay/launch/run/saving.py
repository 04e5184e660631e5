"""What becomes of a run's recording once its command has ended."""

import itertools
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from responses_relay.launch.child.handle import Ending, ExchangeCounts
from responses_relay.launch.draft import Draft, writing
from responses_relay.launch.errors import UserError, say
from responses_relay.support.text import counted

if TYPE_CHECKING:
    from responses_relay.recording.turns import RecordedTurn


def save(draft: Draft, extends: bool, status: int, ending: Ending | None) -> Path:
    """Keep, leave or discard the draft, say which, and return where the recording is.

    `ending` is None if the relay died. Raises `UserError`.
    """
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
        if not extends:
            _set_aside_if_far_longer(draft)
        draft.keep()
    except UserError as error:
        raise UserError(f"{error}. This run is in {draft.path}.") from None
    say(f"recorded in {draft.target}")
    return draft.target


def _set_aside_if_far_longer(draft: Draft) -> None:
    """Keep a copy of the old recording if it has at least twice the draft's requests.

    A run of part of a job, as after `pytest -k`, must not cost the recording of the whole.
    """
    target = draft.target
    if not target.exists():
        return
    old = _length_of(target)
    new = _length_of(draft.path)
    if not old or old < 2 * new:
        return
    labels = itertools.chain(["old"], (f"old{number}" for number in itertools.count(2)))
    names = (target.with_stem(f"{target.stem}.{label}") for label in labels)
    copy = next(name for name in names if not os.path.lexists(name))
    say(
        f"warning: this run is far shorter than the recording that it replaces: "
        f"{counted(new, 'request')} against {old:,}. The old one is kept as {copy}."
    )
    with writing(copy):
        copy.touch(0o600, exist_ok=False)
        shutil.copyfile(target, copy)


def _length_of(recording: Path) -> int:
    """How many requests it holds, less its polls, as far as it can be read."""
    # Most runs replace no recording, and end sooner without importing mitmproxy.
    from responses_relay.recording import files, turns

    length = 0
    with suppress(files.FlowFileError):
        for flow in files.read(recording):
            length += sum(1 for turn in turns.turns_in(flow) if not _is_poll(turn))
    return length


def _is_poll(turn: "RecordedTurn") -> bool:
    return not turn.socket and turn.flow.request.method == "GET"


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

"""One test's recording in the suite's folder: which file it is, and when a new one replaces it."""

import os
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from responses_relay.api.jsontext import Unparsable
from responses_relay.compare.comparison import compare
from responses_relay.launch.draft import Draft, writing
from responses_relay.launch.errors import UserError
from responses_relay.portable import recording_names
from responses_relay.portable.recording_names import SUFFIXES
from responses_relay.recording import files, locking
from responses_relay.replay.volatile import Patterns


class SuiteRecording:
    """The file that a test replays or records. Raises `UserError`.

    With no `form`, a recording keeps its own, and a new one is text.
    """

    def __init__(
        self, suite: Path, folder: str, test: str, mode: str, form: str | None, draft: Path
    ) -> None:
        self._suite = suite
        self._folder = self._inside(suite / folder)
        self._test = test
        chosen = SUFFIXES[form] if form else None
        present = recording_names.recordings_in(self._folder)
        name = recording_names.existing(test, present, chosen)
        self.old = self._inside(self._folder / name) if name else None
        self.replays = self.old is not None and mode != "rewrite"
        self.records = mode == "new" or (mode != "none" and not self.replays)
        if self.old and self.replays:
            self.path = self.old
        else:
            self.path = self._fresh(chosen or (self.old.suffix if self.old else SUFFIXES["yaml"]))
        self.draft = Draft(self.path, draft.with_suffix(self.path.suffix))

    @property
    def shown(self) -> str:
        return os.path.relpath(self.path)

    def is_of_same_test(self, other: "SuiteRecording") -> bool:
        return (self._folder, self._test) == (other._folder, other._test)

    def _fresh(self, suffix: str) -> Path:
        present = recording_names.recordings_in(self._folder)
        return self._inside(self._folder / recording_names.fresh(self._test, present, suffix))

    def _inside(self, path: Path) -> Path:
        """Links are followed, since writing would follow them."""
        with suppress(ValueError):  # No path holds a NUL or a lone surrogate.
            if Path(os.path.realpath(path)).is_relative_to(self._suite):
                return path
        raise UserError(f"{str(path)!r} is not inside the suite's folder, {self._suite}.")

    def keep(self, ignore: Patterns) -> bool:
        """Put the draft in the recording's place. False if that has the same run already."""
        if self.replays:
            self._inside(self.path)
            self.draft.keep()
            return True
        if self.old == self.path and _is_same_run(self.path, self.draft.path, ignore):
            return False
        # A test that ran beside this one may have taken the name, in another case.
        with writing(self.path), locking.holding_folder(self._inside(self._folder)):
            self.path = self._fresh(self.path.suffix)
            replace(self.draft, target=self.path).keep()
            if self.old and self.old != self.path:
                self.old.unlink(missing_ok=True)
        return True


def _is_same_run(old: Path, new: Path, ignore: Patterns) -> bool:
    """As `diff` would find."""
    try:
        found = compare(partial(files.read_turns, old), partial(files.read_turns, new), ignore)
    except (files.FlowFileError, Unparsable, RecursionError):
        return False
    return not (found.differ or any(found.unread))

"""A recording in the making, which takes its file's place only once it is known to be good."""

import filecmp
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from responses_relay.launch.errors import UserError
from responses_relay.recording import locking
from responses_relay.storage.state import writable


@dataclass(frozen=True)
class Draft:
    target: Path
    path: Path
    """It has the target's suffix, which says what form it takes."""

    @property
    def _before(self) -> Path:
        """A copy of the target as it was, while the draft extends it."""
        return self.path.with_stem(f"{self.path.stem}-before")

    def begin(self, extend: bool) -> None:
        """Check that the target can be written. With `extend`, start as a copy of it."""
        check_writable(self.target)
        if not extend:
            return
        with writing(self.target):
            self._before.touch(0o600)
            if self.target.exists():
                shutil.copyfile(self.target, self._before)
                shutil.copyfile(self._before, self.path)

    def has_grown(self, extended: bool) -> bool:
        """Whether anything has been recorded since `begin`."""
        with writing(self.target):
            if not self.path.exists():  # It appears with the first flow.
                return False
            if extended:
                return not _is_same(self.path, self._before)
            return self.path.stat().st_size > 0

    def keep(self) -> None:
        """Put the draft in the target's place, which never holds only a part of a recording."""
        with writing(self.target), replacing(self.target.resolve(), self.path.suffix) as new:
            if self._before.exists() and not _is_same(self._before, self.target):
                shutil.copyfile(self.target, new)
                self._add_own_flows(new)
            else:
                shutil.copyfile(self.path, new)
        self.discard()

    def _add_own_flows(self, file: Path) -> None:
        """Append this run's flows to `file`, a copy of a target that another run has changed."""
        # Only this rare case is worth the time that it takes to import mitmproxy.
        from responses_relay.recording import appending, files

        try:
            known = 0
            if self._before.stat().st_size:
                known = sum(1 for _ in files.read(self._before))
            with closing(appending.Appender(file)) as appender:
                for flow in islice(files.read(self.path), known, None):
                    appender.add(flow)
        except files.FlowFileError as error:
            raise UserError(str(error).replace(str(file), str(self.target))) from None

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
        self._before.unlink(missing_ok=True)

    def as_target(self, message: str) -> str:
        """The message with the target's name for the draft's, which means nothing to the user."""
        return message.replace(str(self.path), str(self.target))


def _is_same(one: Path, other: Path) -> bool:
    filecmp.clear_cache()
    return filecmp.cmp(one, other, shallow=False)


@contextmanager
def replacing(target: Path, suffix: str) -> Iterator[Path]:
    """Gives a file that then takes the target's place. Meanwhile, nobody else changes that."""
    is_new = not target.exists()
    with locking.holding(target):
        try:
            handle, name = tempfile.mkstemp(suffix, ".relay-", target.parent)
            try:
                with open(handle, "wb"):
                    yield Path(name)
                    os.fsync(handle)
                os.replace(name, target)
            finally:
                Path(name).unlink(missing_ok=True)
        finally:
            if is_new and not target.stat().st_size:  # It was made only to be locked.
                target.unlink()


def check_writable(file: Path) -> None:
    """Raises `UserError` if the file cannot be written, before the upstream has been paid."""
    with writing(file):
        if file.exists() and not file.is_file():
            raise UserError(f"cannot write {file}: it is not a regular file")
        writable.check_folder(file)


@contextmanager
def writing(file: Path) -> Iterator[None]:
    """Turns an `OSError` into a `UserError` that names this file."""
    try:
        yield
    except OSError as error:
        raise UserError(f"cannot write {file}: {error.strerror}") from None

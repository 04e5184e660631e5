"""A recording in the making, which takes its file's place only once it is known to be good."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from responses_relay.launch.errors import UserError


@dataclass(frozen=True)
class Draft:
    target: Path
    path: Path

    def begin(self, extend: bool) -> None:
        """With `extend`, the draft starts as a copy of the target."""
        check_writable(self.target)
        with _writing(self.target):
            if extend and self.target.exists():
                shutil.copyfile(self.target, self.path)

    def has_grown(self, extended: bool) -> bool:
        """Whether anything has been recorded since `begin`."""
        with _writing(self.target):
            if not self.path.exists():  # It appears with the first flow.
                return False
            before = 0
            if extended and self.target.exists():
                before = self.target.stat().st_size
            return self.path.stat().st_size > before

    def keep(self) -> None:
        """The target is the old recording or the new one at every moment, never a part."""
        with _writing(self.target):
            target = self.target.resolve()
            target.parent.mkdir(parents=True, exist_ok=True)
            handle, beside = tempfile.mkstemp(dir=target.parent, prefix=".relay-")
            try:
                with open(handle, "wb") as copy, self.path.open("rb") as draft:
                    shutil.copyfileobj(draft, copy)
                    copy.flush()
                    os.fsync(handle)
                os.replace(beside, target)
            finally:
                Path(beside).unlink(missing_ok=True)
        self.discard()

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)

    def as_target(self, message: str) -> str:
        """The relay knows only the draft's name, which means nothing to the user."""
        return message.replace(str(self.path), str(self.target))


def check_writable(file: Path) -> None:
    """Found out now, and not after the upstream has been paid. Raises `UserError`."""
    with _writing(file):
        if file.exists() and not file.is_file():
            raise UserError(f"cannot write {file}: it is not a regular file")
        folder = next(parent for parent in file.resolve().parents if parent.exists())
        tempfile.TemporaryFile(dir=folder).close()


@contextmanager
def _writing(file: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"cannot write {file}: {error.strerror}") from None

"""A recording in the making, which takes its file's place only once it is known to be good."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from responses_relay.cli import UserError


@dataclass(frozen=True)
class Draft:
    target: Path
    path: Path

    def begin(self, extend: bool) -> None:
        """With `extend`, the draft starts as a copy of the target."""
        with self._writing():
            if self.target.exists() and not self.target.is_file():
                raise UserError(f"cannot write {self.target}: it is not a regular file")
            # Found out now, and not after the upstream has been paid.
            folder = next(parent for parent in self.target.resolve().parents if parent.exists())
            tempfile.TemporaryFile(dir=folder).close()
            if extend and self.target.exists():
                shutil.copyfile(self.target, self.path)

    def has_grown(self, extended: bool) -> bool:
        """Whether anything has been recorded since `begin`."""
        with self._writing():
            before = self.target.stat().st_size if extended and self.target.exists() else 0
            return self.path.stat().st_size > before

    def keep(self) -> None:
        """The target is the old recording or the new one at every moment, never a part."""
        with self._writing():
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

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UserError(f"cannot write {self.target}: {error.strerror}") from None

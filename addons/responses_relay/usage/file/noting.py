"""A relay's use of one usage file: whatever is wrong with the file costs one warning."""

import time
from collections.abc import Callable
from pathlib import Path

from responses_relay.support import faults
from responses_relay.support.text import inert
from responses_relay.usage.file.rows import RowBatch
from responses_relay.usage.file.schema import UsageFileBusy, UsageFileError
from responses_relay.usage.file.writer import UsageWriter

LOCKED_SECONDS = 60.0
LAST_LOCKED_SECONDS = 2.0
_PAUSE_SECONDS = 0.02


class UsageFile:
    """`add` and `close` wait for the disk, and belong in one thread."""

    def __init__(self, path: Path, warn: Callable[[str], None]) -> None:
        self.path = path
        self._warn = warn
        self._writer = UsageWriter(path)
        self._has_warned = False
        self._last_deadline = float("inf")

    def add(self, make_batch: Callable[[], RowBatch]) -> None:
        """Write a batch, or else lose it. The next is still tried, since a disk can be freed."""
        with faults.contained():
            try:
                self._write(make_batch())
            except UsageFileError as error:
                self.warn_of_loss(str(error))

    def hurry(self) -> None:
        """The relay is leaving this file, so it soon stops waiting for a lock."""
        self._last_deadline = time.monotonic() + LAST_LOCKED_SECONDS

    def close(self) -> None:
        self._writer.close()

    def warn_of_loss(self, why: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            self._warn(inert(f"turns are missing from the usage file {self.path}: {why}."))

    def _write(self, batch: RowBatch) -> None:
        deadline = time.monotonic() + LOCKED_SECONDS
        while True:
            try:
                self._writer.write(batch)
                return
            except UsageFileBusy:
                if time.monotonic() > min(deadline, self._last_deadline):
                    raise
            time.sleep(_PAUSE_SECONDS)  # SQLite itself does not wait for every kind of lock.

"""What the child gathers for its parent: the warnings of its log, and counts of exchanges."""

import logging
import os
import select
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from responses_relay.api.outcome import Result
from responses_relay.exchange.record import FORWARDED
from responses_relay.launch.child.handle import ExchangeCounts
from responses_relay.proxy.sinks.base import Finished

_MOST_WARNINGS = 10
_OWN_LOGGERS = logging.Filter("responses_relay")


class Notices(logging.Handler):
    """The part of the log that the user should see without opening it."""

    def __init__(self, stderr: int | None = None) -> None:
        """An urgent warning goes to `stderr` at once. If it `expires`, it is not kept for later."""
        super().__init__(logging.WARNING)
        self._stderr = stderr
        self.first_error = ""
        self._warnings: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.ERROR and not self.first_error:
            self.first_error = record.getMessage()
        if not _OWN_LOGGERS.filter(record):
            return
        message = record.getMessage()
        was_shown = getattr(record, "urgent", False) and self._show(message)
        if not (was_shown or getattr(record, "expires", False)):
            self.warn(message)

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Take what is logged meanwhile."""
        logging.getLogger().addHandler(self)
        try:
            yield
        finally:
            logging.getLogger().removeHandler(self)

    def _show(self, message: str) -> bool:
        if self._stderr is None:
            return False
        try:
            if not _takes_a_line(self._stderr):
                return False
            os.write(self._stderr, f"{message}\n".encode())
        except OSError:
            return False
        return True

    def warn(self, message: str) -> None:
        if message in self._warnings:
            return
        if len(self._warnings) == _MOST_WARNINGS:
            self._warnings.append(f"relay: there were more warnings than these {_MOST_WARNINGS}.")
        elif len(self._warnings) < _MOST_WARNINGS:
            self._warnings.append(message)

    def take_warnings(self) -> list[str]:
        """The warnings since the last call."""
        warnings = self._warnings
        self._warnings = []
        return warnings


def _takes_a_line(descriptor: int) -> bool:
    """Whether a line can be written without waiting, and without spoiling a full-screen program."""
    import termios  # Windows lacks it, and a suite does without.

    _, writable, _ = select.select([], [descriptor], [], 0)
    if not writable:
        return False
    if not os.isatty(descriptor):
        return True
    _, _, _, local_modes, *_ = termios.tcgetattr(descriptor)
    return bool(local_modes & termios.ICANON)


class CountingSink:
    """Counts exchanges, by which the parent judges whether a recording is worth keeping."""

    def __init__(self) -> None:
        self._counts = ExchangeCounts()

    def add(self, finished: Finished) -> None:
        report = finished.report
        counts = self._counts
        if report.decision not in FORWARDED:
            self._counts = replace(counts, total=counts.total + 1)
            return
        succeeded = report.outcome in (Result.COMPLETED, Result.INCOMPLETE)
        # A user may well quit in the middle of a reply.
        had_begun = report.outcome is Result.INTERRUPTED and report.first_event_seconds is not None
        self._counts = ExchangeCounts(
            total=counts.total + 1,
            forwarded=counts.forwarded + 1,
            succeeded=counts.succeeded + int(succeeded),
            others=counts.others,
            ended_well=succeeded or had_begun,
        )

    def add_other(self) -> None:
        self._counts = replace(self._counts, others=self._counts.others + 1)

    def take_counts(self) -> ExchangeCounts:
        """The counts of the exchanges since the last call."""
        counts = self._counts
        self._counts = ExchangeCounts()
        return counts

    def close(self) -> None:
        pass

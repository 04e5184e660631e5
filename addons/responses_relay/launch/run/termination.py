"""Ending a process and its descendants: politely, and then by force."""

import signal
from contextlib import suppress

import psutil

_GRACE_SECONDS = 3


class Family:
    """A process and its descendants. A later process with the same number is not taken for it."""

    def __init__(self, pid: int) -> None:
        self._process = None
        with suppress(psutil.NoSuchProcess):
            self._process = psutil.Process(pid)

    def stop(self) -> None:
        process = self._process
        if not (process and process.is_running()):  # Looking for descendants reads every process.
            return
        with suppress(psutil.NoSuchProcess):
            family = [process, *process.children(recursive=True)]
            left = _signal_and_wait(family, signal.SIGTERM, _GRACE_SECONDS)
            _signal_and_wait(left, signal.SIGKILL, 0)


def _signal_and_wait(
    processes: list[psutil.Process], number: int, seconds: float
) -> list[psutil.Process]:
    """Returns those that still run."""
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)
    _, left = psutil.wait_procs(processes, seconds)
    return list(left)

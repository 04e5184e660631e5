"""Ending a process and its descendants: politely, and then by force."""

import signal
from contextlib import suppress

import psutil

_GRACE_SECONDS = 3


def stop(process: psutil.Process) -> None:
    if not process.is_running():  # Looking for descendants reads every process of the machine.
        return
    with suppress(psutil.NoSuchProcess):
        family = [process, *process.children(recursive=True)]
        left = _signal_and_wait(family, signal.SIGTERM, _GRACE_SECONDS)
        _signal_and_wait(left, signal.SIGKILL, 0)


def stop_child(pid: int) -> None:
    """Until we have waited for a child of ours, no other process can have its number."""
    stop(psutil.Process(pid))


def _signal_and_wait(
    processes: list[psutil.Process], number: int, seconds: float
) -> list[psutil.Process]:
    """Returns those that still run."""
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)
    _, left = psutil.wait_procs(processes, seconds)
    return list(left)

"""Running the user's command so that it keeps its terminal, its signals and its exit status."""

import fcntl
import os
import resource
import signal
import subprocess
import sys
import termios
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress

from responses_relay.launch.child.handle import Relay
from responses_relay.launch.errors import UserError

_KEYBOARD = {signal.SIGINT, signal.SIGQUIT}
_PASSED_ON = _KEYBOARD | {signal.SIGHUP, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}
_AWAITED = _PASSED_ON | {signal.SIGCHLD}


@contextmanager
def signals_held() -> Iterator[None]:
    """Signals wait for `run` to take them, and none cuts short the saving of a recording."""
    signal.signal(signal.SIGCHLD, lambda *_: None)  # Some systems drop it if it has no handler.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def copy_of_stderr() -> Iterator[int | None]:
    """A descriptor that is none of the standard three. None if we were started without stderr."""
    if sys.__stderr__ is None:
        yield None
        return
    copy = fcntl.fcntl(sys.__stderr__, fcntl.F_DUPFD_CLOEXEC, 3)
    try:
        yield copy
    finally:
        os.close(copy)


def wake() -> None:
    """Has `run`, from another thread, look again at whether it must stop."""
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGCHLD)


def run(
    command: Sequence[str],
    environment: Mapping[str, str],
    relay: Relay,
    must_stop: Callable[[], bool],
) -> int | None:
    """The exit status, negative for a signal. None if we stopped it, as when the relay has died.

    On a terminal the command shares our process group, so that keys and job control reach it as
    ever. Elsewhere it gets its own, so that a signal to our group does not reach it twice.
    """
    with ExitStack() as stack:
        terminal = None
        modes = None
        with suppress(OSError, termios.error):
            terminal = stack.enter_context(open("/dev/tty", "rb", 0))
            modes = termios.tcgetattr(terminal)
        group = None
        if not terminal:
            group = 0
        process = subprocess.Popen(
            command,
            env=environment,
            close_fds=False,  # The shell may have opened some for it, as in `<(…)`.
            process_group=group,
            preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_UNBLOCK, _AWAITED),
        )
        with suppress(UserError):  # A dead relay is noticed below.
            relay.call("watch", pid=process.pid)
        while process.poll() is None:
            if relay.process.poll() is not None or must_stop():
                _stop(process.pid)
                if terminal and modes:  # A full-screen program has had no chance to.
                    with suppress(termios.error):
                        termios.tcsetattr(terminal, termios.TCSANOW, modes)
                return None
            _pass_on_next_signal(process.pid, shares_group=terminal is not None)
        return process.returncode


def _stop(pid: int) -> None:
    # psutil is slow to import, and few runs get here.
    from responses_relay.launch.run import termination

    termination.stop_child(pid)


def _pass_on_next_signal(pid: int, shares_group: bool) -> None:
    number, typed = _next_signal()
    if number not in _PASSED_ON:
        return
    with suppress(ProcessLookupError, PermissionError):
        if not shares_group:
            os.killpg(pid, number)
        elif not typed:
            os.kill(pid, number)


def _next_signal() -> tuple[int, bool]:
    """And whether it came from the keyboard, in which case the command has had it too."""
    if not hasattr(signal, "sigwaitinfo"):  # macOS does not name the sender.
        number = signal.sigwait(_AWAITED)
        return number, number in _KEYBOARD
    info = signal.sigwaitinfo(_AWAITED)
    return info.si_signo, info.si_signo in _KEYBOARD and not info.si_pid


def die_of(number: int) -> int:
    """A shell stops a loop or a script at Ctrl-C only if its child died of that signal."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    return 128 + number

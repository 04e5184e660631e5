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
_ENDING = {signal.SIGHUP, signal.SIGTERM}


class HeldSignals:
    """The signals that have been sent to `run`, which it takes one at a time."""

    def __init__(self) -> None:
        self.asked_to_end = False
        """Whether one has come that is meant for `run` itself, as when its terminal closes."""

    def take(self) -> tuple[int, bool]:
        """The next, and whether it came from the keyboard, so that the command has had it too."""
        if hasattr(signal, "sigwaitinfo"):
            info = signal.sigwaitinfo(_AWAITED)
            number = info.si_signo
            has_sender = bool(info.si_pid)
        else:  # macOS does not name the sender.
            number = signal.sigwait(_AWAITED)
            has_sender = False
        self.asked_to_end |= number in _ENDING
        return number, number in _KEYBOARD and not has_sender


@contextmanager
def signals_held() -> Iterator[HeldSignals]:
    """Block signals until `run` takes them, so that none cuts short the saving of a recording."""
    signal.signal(signal.SIGCHLD, lambda *_: None)  # Some systems drop it if it has no handler.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    try:
        yield HeldSignals()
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
    signals: HeldSignals,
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
        process = subprocess.Popen(
            command,
            env=environment,
            close_fds=False,  # The shell may have opened some for it, as in `<(…)`.
            process_group=None if terminal else 0,
            preexec_fn=lambda: _before_exec(relay),
        )
        while process.poll() is None:
            if relay.process.poll() is not None or must_stop():
                _stop(process.pid)
                if terminal and modes:  # A full-screen program has had no chance to.
                    with suppress(termios.error):
                        termios.tcsetattr(terminal, termios.TCSANOW, modes)
                return None
            _pass_on_next_signal(signals, process.pid, shares_group=terminal is not None)
        return process.returncode


def _before_exec(relay: Relay) -> None:
    """The command's process tells the relay of itself, since `run` may be killed at any moment."""
    with suppress(UserError):  # `run` notices a dead relay.
        relay.call("watch", pid=os.getpid())
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _AWAITED)


def is_in_foreground() -> bool:
    """Whether our messages go to a terminal, and its Ctrl-C comes to us."""
    try:
        return os.tcgetpgrp(2) == os.getpgrp()
    except OSError:
        return False


def wait_for_user(relay: Relay) -> None:
    """Wait for Ctrl-C or another signal that ends a program, or until the relay has died."""
    with signals_held() as signals:
        while relay.process.poll() is None:
            number, _ = signals.take()
            if number in _KEYBOARD | _ENDING:
                return


def _stop(pid: int) -> None:
    # psutil is slow to import, and few runs get here.
    from responses_relay.launch.run.termination import Family

    Family(pid).stop()


def _pass_on_next_signal(signals: HeldSignals, pid: int, shares_group: bool) -> None:
    number, typed = signals.take()
    if number not in _PASSED_ON:
        return
    with suppress(ProcessLookupError, PermissionError):
        if not shares_group:
            os.killpg(pid, number)
        elif not typed:
            os.kill(pid, number)


def die_of(number: int) -> int:
    """End this process by the signal, or else return the status that a shell would show for it.

    A shell stops a loop or a script at Ctrl-C only if its child died of that signal.
    """
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    return 128 + number

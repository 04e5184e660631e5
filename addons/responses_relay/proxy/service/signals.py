"""SIGTERM stops the relay gently, and SIGHUP opens its recording anew."""

import logging
import signal
from collections.abc import Callable

from mitmproxy import ctx
from mitmproxy.addonmanager import Loader

from responses_relay.proxy.runtime import Runtime
from responses_relay.proxy.service.stopping import Stopping

logger = logging.getLogger(__name__)


class Signals:
    name = "relay-signals"

    def __init__(self, stopping: Stopping) -> None:
        self._stopping = stopping

    def load(self, loader: Loader) -> None:
        _handle(signal.SIGHUP, _reopen_recording)
        # mitmproxy is about to set a handler of its own. A signal must wait until ours replaces it.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        ctx.master.event_loop.call_soon(self._take_sigterm)

    def _take_sigterm(self) -> None:
        ctx.master.event_loop.remove_signal_handler(signal.SIGTERM)
        _handle(signal.SIGTERM, self._stopping.stop)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])

    def done(self) -> None:
        """A late signal must not cut the writing of the last flows."""
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)


def _handle(number: signal.Signals, action: Callable[[], None]) -> None:
    """Have a signal run this action on the event loop.

    The loop's own `add_signal_handler` loses a signal while its wake-up socket is full.
    """
    loop = ctx.master.event_loop
    signal.signal(number, lambda *_: loop.call_soon_threadsafe(action))


def _reopen_recording() -> None:
    """Open the recording anew, if there is one.

    If the signal means that the terminal has closed, mitmproxy exits as it fails to log.
    """
    runtime = ctx.master.addons.get(Runtime.name)
    if runtime and runtime.reports.recorder:
        logger.info("relay: SIGHUP, so the recording is opened anew.")
        runtime.reports.recorder.reopen()
    else:
        logger.info("relay: SIGHUP changes nothing, as there is no recording.")

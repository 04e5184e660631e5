"""The sink that `relay_otel` switches on and off."""

import threading
from typing import TYPE_CHECKING

from mitmproxy.exceptions import OptionsError

from responses_relay.proxy.sinks.base import Finished
from responses_relay.proxy.sinks.spans import contents

if TYPE_CHECKING:
    from responses_relay.proxy.sinks.spans.sender import SpanSender


class SpanSink:
    def __init__(self, run: str) -> None:
        self.session: str | None = None
        """The one session of all spans. Without it, each conversation is a session."""
        self._run = run
        self._sender: SpanSender | None = None

    def switch(self, on: bool) -> None:
        """Start or stop sending spans. Raises `OptionsError`."""
        if on and not self._sender:
            self._sender = _new_sender()
        elif self._sender and not on:
            threading.Thread(target=self._sender.close, name="relay-spans-off").start()
            self._sender = None

    def add(self, finished: Finished) -> None:
        if self._sender:
            self._sender.send(contents.of(finished, self._run, self.session))

    def close(self) -> None:
        if self._sender:
            self._sender.close()
            self._sender = None


def _new_sender() -> "SpanSender":
    try:
        from responses_relay.proxy.sinks.spans.sender import SpanSender

        return SpanSender()
    except ImportError:
        raise OptionsError("relay_otel needs the `otel` extra of responses-relay") from None

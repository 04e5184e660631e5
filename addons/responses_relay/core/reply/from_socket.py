"""Turning the messages of one turn on a socket into the HTTP reply that its client expects."""

from dataclasses import dataclass

from responses_relay.core.errors import ApiError
from responses_relay.core.exchange import Exchange
from responses_relay.core.reply.observer import FINAL_EVENTS, ResponsesObserver, type_of
from responses_relay.core.wire import jsontext, sse
from responses_relay.core.wire.jsontext import integer_at

_MOST_PRELUDE = 1024**2
LOST = ApiError(
    502, "The upstream's WebSocket was lost during this turn.", "socket_lost", "api_error"
)


@dataclass(frozen=True)
class Head:
    status: int
    streamed: bool


class Translation:
    """Nothing is given out before the turn's first event, so that until then it can start over."""

    def __init__(self, exchange: Exchange) -> None:
        self.accepted = False
        """The upstream has begun the turn, which must then never be sent again."""
        self.begun = self.ended = False
        self.errored = False
        """An `error` event has come. A `response.failed` with the details may follow."""
        self._exchange, self._streamed = exchange, exchange.streamed
        self._prelude = b""
        self._observer = ResponsesObserver(exchange.config.max_request)

    def feed(self, data: bytes) -> list[Head | bytes]:
        event = jsontext.load_object(data) or {}
        kind = type_of(event)
        status = integer_at(event, "status") or 0
        if not (self._streamed or self.accepted) and self._exchange.continuation:
            self._exchange.continuation.preview(kind, event)
        self.accepted |= kind.startswith("response.")
        self.errored |= kind == "error"
        self.ended = kind in FINAL_EVENTS or (kind == "error" and (status > 0 or not self.accepted))
        if kind == "error" and not self.begun and (status >= 400 or not self._streamed):
            body = jsontext.scan(data).raw("error") or data
            return self.whole(status if 400 <= status < 600 else 502, b'{"error":%b}' % body)
        if not self._streamed:
            self._observer.see_event(event, data)
            readable = self.ended and self._observer.response
            return self.whole(200, self._observer.raw_response()) if readable else []
        chunk = sse.encode(data, kind)
        if self.begun:
            return [chunk]
        if not (self.accepted or self.errored):
            self._prelude += chunk if len(self._prelude) < _MOST_PRELUDE else b""
            return []
        self.begun = True
        return [Head(200, streamed=True), self._prelude + chunk]

    def whole(self, status: int, body: bytes) -> list[Head | bytes]:
        self.begun = self.ended = True
        return [Head(status, streamed=False), body]

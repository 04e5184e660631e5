"""Turning the messages of one turn on a socket into the HTTP reply that its client expects."""

import re
from collections.abc import Mapping

from responses_relay.api import jsontext, sse, statuses
from responses_relay.api.errors import ApiError
from responses_relay.api.events import Event
from responses_relay.api.jsontext import Object, dumps, object_at, string_at
from responses_relay.api.observers import ResponsesObserver
from responses_relay.api.outcome import Failure
from responses_relay.api.writer import failed_event
from responses_relay.exchange.busy_check import has_output
from responses_relay.exchange.commands import MOST_HOLD
from responses_relay.exchange.sources import ReplyEnd, ReplyHead, ReplyPart
from responses_relay.exchange.stream import DELTA_EVENT

LOST = ApiError(
    502, "The upstream's WebSocket was lost during this turn.", "socket_lost", "api_error"
)
_DELTA = re.compile(DELTA_EVENT)
_HEADER_NAME = re.compile(r"[!#-'*+.^-`|~\w-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[ -~]*")
_OF_THE_SOCKET = re.compile(
    r"connection|upgrade|keep-alive|trailer|transfer-encoding|(content|sec-websocket|proxy)-.*"
)
_MOST_HEADERS = 200


class SocketLost(Exception):
    """The socket can take no more turns, and this one has not begun."""


class SocketReply:
    """The head waits for the turn's first event, which may be an error with a status of its own.

    What comes before that, such as rate limits, becomes headers, as it would be over HTTP.
    """

    def __init__(self, streamed: bool, limit: int, headers: Mapping[str, str]) -> None:
        """`headers` are those of the socket's upgrade."""
        self.head_follows_start = False
        """When the head was given, the upstream may have started the turn."""
        self.head_is_overdue = False
        """The head could wait no longer for the turn's first event."""
        self.has_output = False
        """The model has made something, which a reply that is not streamed may leave out."""
        self._streamed = streamed
        self._headers = dict(headers)
        self._observer = ResponsesObserver(limit)
        self._response: Object | None = None  # As the turn's first event gave it.
        self._head_sent = False
        self._events_sent = 0
        self._error: Event | None = None

    @property
    def awaits_details(self) -> bool:
        """An error has come, and a `response.failed` may follow at once or never."""
        return self._error is not None

    def feed(self, data: bytes, waited: float = 0) -> list[ReplyPart]:
        """`waited` is the time since the request was sent. Raises `SocketLost`."""
        begun = self._response is not None
        if self._head_sent and begun:
            delta = _DELTA.fullmatch(data)
            if delta:
                self._events_sent += 1
                return [b"event: %b\ndata: %b\n\n" % (delta[1], data)]
        event = Event.read(data)
        if event.expires_socket and not begun:
            raise SocketLost
        if not self._head_sent and len(self._headers) < _MOST_HEADERS:
            for name, value in (event.headers | limits_as_headers(event)).items():
                self._headers[name.lower()] = value
        if event.kind == "error":
            return self._fail(event, begun)
        if event.of_response or begun:
            return self._pass_on(event)
        if self._streamed and waited >= MOST_HOLD:
            return [*self._stream_head(), sse.KEEPALIVE]
        return []

    def _pass_on(self, event: Event) -> list[ReplyPart]:
        self._response = self._response or event.response
        if self._streamed:
            parts = self._stream(event)
            if event.is_last:
                parts.append(ReplyEnd())
            return parts
        self._observer.see(event.fields, event.data, b"")
        self.has_output = self.has_output or has_output(event)
        if not event.is_last:
            return []
        if not event.response:
            return self.cut()
        return self._whole(200, self._observer.raw_response())

    def cut(self) -> list[ReplyPart]:
        """The rest, when no more messages come. Nothing, if that breaks a stream off."""
        error = self._error
        if error and self._head_sent:
            failure = Failure.read(error.fields or {})
            return [failed_event(failure, self._response or {}, self._events_sent), ReplyEnd()]
        if error:
            return self._whole(error.status or 502, error.error_body())
        if self._head_sent:
            return []
        return self._whole(LOST.status, LOST.body())

    def lost(self) -> list[ReplyPart]:
        """As `cut`, when the socket has closed. Raises `SocketLost`."""
        if self._response is None and not self._error:
            raise SocketLost
        return self.cut()

    def _fail(self, event: Event, begun: bool) -> list[ReplyPart]:
        # In the middle of a stream, HTTP has no status to give either.
        if not (begun and self._streamed):
            event = _with_status(event)
        self._error = event
        parts = []
        if self._head_sent or (self._streamed and event.status is None):
            parts += self._stream(event)
        if event.is_last or not begun:
            parts += self.cut()
        return parts

    def _stream(self, event: Event) -> list[ReplyPart]:
        self._events_sent += 1
        return [*self._stream_head(), sse.encode(event.data, event.kind)]

    def _stream_head(self) -> list[ReplyPart]:
        if self._head_sent:
            return []
        return [self._head(200, "text/event-stream; charset=utf-8")]

    def _whole(self, status: int, body: bytes) -> list[ReplyPart]:
        head = self._head(status, "application/json")
        headers = {**head.headers, "content-length": str(len(body))}
        return [ReplyHead(status, headers), body, ReplyEnd()]

    def _head(self, status: int, content_type: str) -> ReplyHead:
        self._head_sent = True
        self.head_follows_start = self._response is not None or not self._error
        self.head_is_overdue = self._response is None and not self._error
        headers = {name: value for name, value in self._headers.items() if _fits_http(name, value)}
        return ReplyHead(status, headers | {"content-type": content_type})


def _fits_http(name: str, value: str) -> bool:
    if _OF_THE_SOCKET.fullmatch(name):
        return False
    return bool(_HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(value))


def _with_status(error: Event) -> Event:
    if error.status or error.fields is None:
        return error
    status = statuses.implied_by(Failure.read(error.fields))
    if status is None:
        return error
    return Event.read(jsontext.scan(error.data).edit({"status": dumps(status)}))


def limits_as_headers(event: Event) -> dict[str, str]:
    """A `codex.rate_limits` event as the headers that Codex reads the same figures from."""
    if event.kind != "codex.rate_limits":
        return {}
    fields = event.fields
    limit = string_at(fields, "metered_limit_name") or string_at(fields, "limit_name") or "codex"
    windows = object_at(fields, "rate_limits")
    groups = {f"x-{limit}-{name}": object_at(windows, name) for name in ("primary", "secondary")}
    groups["x-codex-credits"] = object_at(fields, "credits")
    groups["x-codex"] = {"plan_type": string_at(fields, "plan_type")}
    headers = {}
    for stem, group in groups.items():
        for key, value in group.items():
            name = f"{stem}-{key}".replace("_", "-")
            if isinstance(value, str):
                headers[name] = value
            elif isinstance(value, int | float):
                headers[name] = dumps(value).decode()
    return headers

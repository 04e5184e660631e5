"""Turning the messages of one turn on a socket into the HTTP reply that its client expects."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from responses_relay.api import jsontext, sse, statuses
from responses_relay.api.errors import ApiError
from responses_relay.api.events import Event, failed_event
from responses_relay.api.jsontext import Object, dumps, object_at, string_at
from responses_relay.api.observer import ResponsesObserver
from responses_relay.api.outcome import Failure
from responses_relay.exchange.commands import MOST_HOLD
from responses_relay.exchange.stream import DELTA_EVENT

LOST = ApiError(
    502, "The upstream's WebSocket was lost during this turn.", "socket_lost", "api_error"
)
_DELTA = re.compile(DELTA_EVENT)
_HEADER_NAME, _HEADER_VALUE = re.compile(r"[!#-'*+.^-`|~\w-]+", re.ASCII), re.compile(r"[ -~]*")
_OF_THE_SOCKET = re.compile(
    r"connection|upgrade|keep-alive|trailer|transfer-encoding|(content|sec-websocket|proxy)-.*"
)
_MOST_HEADERS = 200


@dataclass(frozen=True)
class ReplyHead:
    status: int
    headers: Mapping[str, str]
    begun: bool = False
    """The upstream may have started the turn."""
    overdue: bool = False
    """The head could wait no longer for the turn's first event."""


class SocketLost(Exception):
    """The socket can take no more turns, and this one has not begun."""


type Part = ReplyHead | bytes | None
"""None is the end of the reply."""


class SocketReply:
    """The head waits for the turn's first event, which may be an error with a status of its own.

    What comes before that, such as rate limits, becomes headers, as it would be over HTTP.
    """

    def __init__(self, streamed: bool, limit: int, headers: Mapping[str, str]) -> None:
        """`headers` are those of the socket's upgrade."""
        self._streamed, self._headers = streamed, dict(headers)
        self._observer = ResponsesObserver(limit)
        self._response: Object | None = None  # As the turn's first event gave it.
        self._head_sent = False
        self._error: Event | None = None

    @property
    def awaits_details(self) -> bool:
        """An error has come, and a `response.failed` may follow at once or never."""
        return self._error is not None

    def feed(self, data: bytes, waited: float = 0) -> list[Part]:
        """`waited` is the time since the request was sent. Raises `SocketLost`."""
        if self._head_sent and self._response is not None and (delta := _DELTA.fullmatch(data)):
            return [b"event: %b\ndata: %b\n\n" % (delta[1], data)]
        event, begun = Event.read(data), self._response is not None
        if event.expires_socket and not begun:
            raise SocketLost
        if not self._head_sent and len(self._headers) < _MOST_HEADERS:
            self._headers |= {k.lower(): v for k, v in (event.headers | _limits(event)).items()}
        if event.kind == "error":
            # In the middle of a stream, HTTP has no status to give either.
            in_stream = begun and self._streamed
            return self._fail(event if in_stream else _with_status(event), begun)
        if not (event.of_response or begun):
            return (
                [*self._stream_head(), sse.KEEPALIVE]
                if self._streamed and waited >= MOST_HOLD
                else []
            )
        self._response = self._response or event.response
        if self._streamed:
            return [*self._stream(event), *([None] if event.is_last else [])]
        self._observer.see(event.fields, data, b"")
        if not event.is_last:
            return []
        return self._whole(200, self._observer.raw_response()) if event.response else self.cut()

    def cut(self) -> list[Part]:
        """The rest, when no more messages come. Nothing, if that breaks a stream off."""
        if error := self._error:
            if not self._head_sent:
                return self._whole(error.status or 502, error.error_body())
            return [failed_event(Failure.read(error.fields or {}), self._response or {}), None]
        return [] if self._head_sent else self._whole(LOST.status, LOST.body())

    def lost(self) -> list[Part]:
        """As `cut`, when the socket has closed. Raises `SocketLost`."""
        if self._response is None and not self._error:
            raise SocketLost
        return self.cut()

    def _fail(self, event: Event, begun: bool) -> list[Part]:
        self._error = event
        in_stream = self._head_sent or (self._streamed and event.status is None)
        parts = self._stream(event) if in_stream else []
        return parts + (self.cut() if event.is_last or not begun else [])

    def _stream(self, event: Event) -> list[Part]:
        return [*self._stream_head(), sse.encode(event.data, event.kind)]

    def _stream_head(self) -> list[Part]:
        return [] if self._head_sent else [self._head(200, "text/event-stream; charset=utf-8")]

    def _whole(self, status: int, body: bytes) -> list[Part]:
        return [self._head(status, "application/json"), body, None]

    def _head(self, status: int, content_type: str) -> ReplyHead:
        self._head_sent = True
        headers = {
            name: value
            for name, value in self._headers.items()
            if _HEADER_NAME.fullmatch(name)
            and _HEADER_VALUE.fullmatch(value)
            and not _OF_THE_SOCKET.fullmatch(name)
        }
        begun = self._response is not None or not self._error
        overdue = self._response is None and not self._error
        return ReplyHead(status, headers | {"content-type": content_type}, begun, overdue)


def _with_status(error: Event) -> Event:
    if error.status or error.fields is None:
        return error
    status = statuses.implied_by(Failure.read(error.fields))
    if status is None:
        return error
    return Event.read(jsontext.scan(error.data).edit({"status": dumps(status)}))


def _limits(event: Event) -> dict[str, str]:
    """A `codex.rate_limits` event as the headers that Codex reads the same figures from."""
    if event.kind != "codex.rate_limits":
        return {}
    fields = event.fields
    limit = string_at(fields, "metered_limit_name") or string_at(fields, "limit_name") or "codex"
    windows = object_at(fields, "rate_limits")
    groups = {f"x-{limit}-{name}": object_at(windows, name) for name in ("primary", "secondary")}
    groups["x-codex-credits"] = object_at(fields, "credits")
    groups["x-codex"] = {"plan_type": string_at(fields, "plan_type")}
    return {
        f"{stem}-{key}".replace("_", "-"): value
        if isinstance(value, str)
        else dumps(value).decode()
        for stem, group in groups.items()
        for key, value in group.items()
        if isinstance(value, str | int | float)
    }

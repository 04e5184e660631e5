"""What an upstream sends, as the events that an attempt receives. Error frames are read here."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from responses_relay.api import jsontext
from responses_relay.api.chat_outcome import ChatObserver
from responses_relay.api.endpoints import Api
from responses_relay.api.jsontext import Object, integer_at, object_at, string_at
from responses_relay.api.observers import FINAL_EVENTS, Observer, ResponsesObserver, type_of
from responses_relay.api.outcome import Cut, Failure

INTERRUPT = "response.interrupt"
"""A client's message that asks the server to end a response early. It starts none."""
# Despite their names, these are about the connection and may come at any time.
_ASIDES = ("response.metadata", "response.steer", INTERRUPT)
_SOCKET_EXPIRED = "websocket_connection_limit_reached"
_FINAL_START = re.compile(rb'\{\s*"type"\s*:\s*"response\.(completed|incomplete|failed)"')


@dataclass(frozen=True, slots=True)
class Head:
    """The status of an HTTP reply. Events follow, or a `Whole`."""

    status: int
    begun: bool = False
    """The upstream is known to have started the turn, whatever the status."""


@dataclass(frozen=True, slots=True)
class Whole:
    status: int
    data: bytes | None
    """None if the body could not be read."""


@dataclass(slots=True)
class Event:
    """One event of a stream, or one message on a socket."""

    data: bytes
    name: bytes
    fields: Object | None
    """None if the data is not a JSON object."""
    kind: str

    @classmethod
    def read(cls, data: bytes, name: bytes = b"") -> "Event":
        fields = jsontext.load_object(data)
        return cls(data, name, fields, type_of(fields or {}, name))

    @property
    def of_response(self) -> bool:
        return self.kind.startswith("response.") and not self.kind.startswith(_ASIDES)

    @property
    def answers_interrupt(self) -> bool:
        """Such an answer may come after its response has ended, so it is part of no turn."""
        return self.kind.startswith(f"{INTERRUPT}.")

    @property
    def response(self) -> Object:
        return object_at(self.fields, "response")

    @property
    def response_id(self) -> str | None:
        return string_at(self.response, "id")

    @property
    def status(self) -> int | None:
        """The HTTP status that an error stands for, under either of its names."""
        if self.kind != "error":
            return None
        for key in ("status", "status_code"):
            status = integer_at(self.fields, key)
            if status and 400 <= status < 600:
                return status
        return None

    @property
    def headers(self) -> dict[str, str]:
        """The HTTP headers that a message carries, inside its error or not."""
        given = object_at(object_at(self.fields, "error"), "headers")
        given = given | object_at(self.fields, "headers")
        return {name: str(v) for name, v in given.items() if type(v) in (str, int, float)}

    @property
    def expires_socket(self) -> bool:
        return self.kind == "error" and Failure.read(self.fields or {}).code == _SOCKET_EXPIRED

    @property
    def is_last(self) -> bool:
        """Whether its turn has no further event.

        An error ends a turn in any case. But after one with no status, a `response.failed` with
        the details may still come.
        """
        return self.kind in FINAL_EVENTS or self.status is not None

    def error_body(self) -> bytes:
        """An error event as the body of an HTTP error."""
        return b'{"error":%b}' % (jsontext.scan(self.data).raw("error") or self.data)


@dataclass(frozen=True, slots=True)
class Filler:
    """Bytes of a stream that are no event, such as a keepalive comment."""

    data: bytes


@dataclass(frozen=True, slots=True)
class Unread:
    """An event that was not parsed. `data` is there if it is a socket's message."""

    oversized: bool
    data: bytes = b""
    is_last: bool = False


@dataclass(frozen=True, slots=True)
class Ended:
    """Nothing more will come. `cut` says why, in case there is no outcome yet."""

    cut: Cut
    clean: bool = False
    """The upstream finished its reply."""
    body: bytes | None = None
    """All that came in place of a stream, if it was no events."""


@dataclass(frozen=True, slots=True)
class Lost:
    """The bridge's socket closed before the upstream had begun the turn."""


type Received = Head | Whole | Event | Filler | Unread | Ended | Lost


def looks_final(data: bytes) -> bool:
    """Whether a message that is not parsed starts as the last event of a turn does."""
    return bool(_FINAL_START.match(data))


def says_sse(headers: Mapping[str, str]) -> bool:
    media_type = headers.get("content-type", "").partition(";")[0]
    return media_type.strip().lower() == "text/event-stream"


def is_stream(status: int, headers: Mapping[str, str], asked: bool) -> bool:
    """One backend streams with no Content-Type, so a request for a stream is believed."""
    if not 200 <= status < 300:
        return False
    if says_sse(headers):
        return True
    return asked and "json" not in headers.get("content-type", "").lower()


def observer_for(api: Api, limit: int) -> Observer:
    if api is Api.CHAT:
        return ChatObserver()
    return ResponsesObserver(limit)


class Transport(StrEnum):
    HTTP = "http"
    SOCKET = "socket"
    BRIDGE = "bridged"

"""A dialect lets an upstream that speaks another API answer a request.

It stands between the relay and the upstream's bytes. Everything else, from the store policy to the
observer and the recording, sees only the API that the client speaks. One instance serves one
exchange. Dialects stack: each is given the request that the one before it made, and the reply
passes through them in the opposite order.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

from responses_relay.api.errors import ApiError, unreadable_request
from responses_relay.api.events import Event
from responses_relay.api.jsontext import Object
from responses_relay.api.outcome import Served, Usage


class Untranslatable(Exception):
    """The request cannot be served in this dialect. The client gets `error`."""

    def __init__(
        self, param: str | None, message: str, code: str = "invalid_value", status: int = 400
    ) -> None:
        self.error = ApiError(status, message, code, param=param)


def cannot_translate(dialect: str, problem: str) -> str:
    return f"This request cannot be translated for {dialect}: it is {problem}."


@dataclass(frozen=True)
class Outgoing:
    """A request on its way upstream."""

    target: str
    """A path and query on the client's upstream, or the whole URL of another server."""
    body: bytes
    """With no content coding."""
    content_type: str = "application/json"
    remarks: tuple[str, ...] = ()
    """What the translation left out or mended, a few words each, for the log line."""
    hosted: tuple[str, ...] = ()
    """The hosted tools that it left out, which the user is warned of."""
    warnings: tuple[str, ...] = ()
    """Whole sentences that the user must see once, such as that an image was left out."""
    has_notes: bool = False
    """A note stands in the place of an image, a file or audio."""
    settings: Object = field(default_factory=dict)
    """A chat request's fields, before any substitute."""
    ruled_out: frozenset[str] = frozenset()
    """The workarounds that it could not use, because they would have hidden what is asked."""


@dataclass(frozen=True)
class Reply:
    """A reply that has all arrived."""

    status: int
    body: bytes | None
    """With no content coding. None if it could not be read."""
    streamed: bool = False
    """The body is SSE."""
    content_type: str | None = None
    """If the body may be neither SSE nor JSON."""


class StreamTranslator(ABC):
    """Translates one SSE reply as it arrives."""

    @abstractmethod
    def feed(self, chunk: bytes) -> bytes:
        """The SSE for the client that these bytes of the upstream's complete."""

    @abstractmethod
    def end(self, clean: bool) -> bytes:
        """The rest. `clean` if the upstream's body came to its end, and was not cut."""


class Dialect(ABC):
    name: str
    """For error messages, as in "cannot be translated for Petals"."""

    @property
    def usage(self) -> Usage:
        """The upstream's counts, where the client's reply may lack them."""
        return Usage()

    @property
    def served(self) -> Served | None:
        """The upstream's model and tier, where the client's reply only echoes its request."""
        return None

    @abstractmethod
    def request(self, outgoing: Outgoing) -> Outgoing:
        """Raises `Untranslatable`."""

    @abstractmethod
    def reply(self, reply: Reply) -> Reply:
        """Translate any reply that `stream` did not take, errors included."""

    def stream(self) -> StreamTranslator | None:
        """For a successful SSE reply. None has it buffered and given to `reply`."""
        return None

    def message(self, event: Event) -> list[Event]:
        """The events for the client that this message on its own socket completes."""
        return [event]

    def no_reply(self, problem: str) -> ApiError | None:
        """What the client gets when the upstream gave no reply. None leaves it to mitmproxy."""
        return None


class Stack:
    def __init__(self, dialects: Sequence[Dialect]) -> None:
        self._dialects = dialects
        self.name = dialects[-1].name
        self.outgoing: Outgoing | None = None
        self.remarks: list[str] = []
        self.hosted: list[str] = []
        self.warnings: list[str] = []

    @property
    def usage(self) -> Usage:
        return next((one.usage for one in self._dialects if one.usage.reported), Usage())

    @property
    def served(self) -> Served | None:
        return self._dialects[-1].served

    def unreadable(self, problem: str, oversized: bool) -> ApiError:
        return unreadable_request(cannot_translate(self.name, problem), oversized)

    def request(self, target: str, body: bytes) -> None:
        """Sets `outgoing`. Raises `Untranslatable`."""
        outgoing = Outgoing(target, body)
        for dialect in self._dialects:
            outgoing = dialect.request(outgoing)
            self.remarks += outgoing.remarks
            self.hosted += outgoing.hosted
            self.warnings += outgoing.warnings
        self.outgoing = outgoing

    def reply(self, reply: Reply) -> Reply:
        for dialect in reversed(self._dialects):
            reply = dialect.reply(reply)
        return reply

    def stream(self) -> StreamTranslator | None:
        """A reply that passes through several dialects is buffered."""
        if len(self._dialects) == 1:
            return self._dialects[0].stream()
        return None

    def message(self, event: Event) -> list[Event]:
        """On a client's own socket there is only one dialect."""
        return self._dialects[0].message(event)

    def no_reply(self, problem: str) -> ApiError | None:
        return self._dialects[-1].no_reply(problem)

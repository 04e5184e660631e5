"""What a hook can ask of a flow's stream, beyond what it can do by itself.

The stream carries out the commands in their order, once the hook or callback has returned.
"""

from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field

from mitmproxy import http
from mitmproxy.websocket import WebSocketMessage

from responses_relay import flows

type StreamPart = http.Response | bytes | str | None
"""Of a reply with no HTTP upstream: its head, some bytes, why it broke off, or its end."""
type Work = Callable[[], Awaitable[list[StreamPart] | None]]


@dataclass(frozen=True, slots=True)
class Buffer:
    """Buffer bodies up to this size, whatever `stream_large_bodies` says."""

    limit: int
    drop_excess: bool = False
    """Throw a larger request away. Otherwise it is streamed upstream."""
    request_filter: Callable[[bytes], bytes | Iterable[bytes]] | None = None
    """The stream callback for such a request."""


@dataclass(frozen=True, slots=True)
class OnLargeReply:
    """Call this before a reply that has outgrown the buffer is streamed."""

    callback: Callable[[], None]


@dataclass(frozen=True, slots=True)
class HoldHead:
    """Send the reply's head only with its first bytes. Until then, do `meanwhile`."""

    meanwhile: Work | None = None


@dataclass(frozen=True, slots=True)
class Shortcut:
    """While this is the reply's stream callback, a chunk that it `skips` goes straight on."""

    callback: Callable[[bytes], Iterable[bytes]]
    skips: Callable[[bytes], bool]


@dataclass(frozen=True, slots=True)
class Emit:
    """Bytes for the client from outside the stream callback. Even none send the head."""

    data: bytes


@dataclass(frozen=True, slots=True)
class Block:
    """Do this before anything else."""

    work: Work


@dataclass(frozen=True, slots=True)
class Beside:
    """Do this while the stream goes on, through any `Restart`, and then obey its commands."""

    work: Work


@dataclass(frozen=True, slots=True)
class Restart:
    """Cancel the attempt, do this, and go on as after the `request` hook."""

    work: Work


@dataclass(frozen=True, slots=True)
class ReadFrom:
    """Make no connection, and ask this for the reply, again and again.

    On an open socket it adds to the channel's messages, and its parts only say how to go on.
    """

    source: Work


@dataclass(frozen=True, slots=True)
class AllowHangUp:
    """If the client hangs up from now on, the flow ends with the `response` hook."""


@dataclass(frozen=True, slots=True)
class Forget:
    """Let go of every callback."""


type StreamCommand = (
    Buffer
    | OnLargeReply
    | HoldHead
    | Shortcut
    | Emit
    | Block
    | Beside
    | Restart
    | ReadFrom
    | AllowHangUp
    | Forget
)


@dataclass(slots=True)
class Channel:
    """The hooks add commands and messages. From `buffers` on, only the stream sets a value."""

    commands: deque[StreamCommand] = field(default_factory=deque)
    messages: list[WebSocketMessage] = field(default_factory=list)
    """To send after the message in hand. `inject.websocket` can splice one into another."""
    client_request: http.Request | None = None
    """Set while the flow has the upstream's request in place of this one."""
    upstream_request: http.Request | None = None
    """What the stream is to send, though the flow does not hold it."""
    has_upstream: bool = True
    """False for a socket that the relay has accepted itself."""
    passes_cuts: bool = False
    """mitmproxy would tell the client that a socket which broke had been closed in good order."""
    has_stopped: bool = False
    """mitmproxy is exiting, so nothing more may go upstream."""
    buffers: bool = False
    """A `Buffer` will be obeyed."""
    sends_messages: bool = False
    excess: int = 0
    """How much had come of a request above the limit."""
    client_left: bool = False

    def put_back_request(self, flow: http.HTTPFlow) -> None:
        """Give a flow its client's request again, since it may be saved at any moment."""
        if self.client_request:
            self.upstream_request = flow.request
            flow.request = self.client_request
            self.client_request = None


CHANNEL = flows.Slot[Channel]("channel")
"""Only a flow that our stream carries has one."""

"""What the hooks can ask of a flow's stream, beyond what a hook can do by itself."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field

from mitmproxy import http
from mitmproxy.websocket import WebSocketMessage

from responses_relay.api import flows

type Part = http.Response | bytes | str | None
"""Of a reply with no HTTP upstream: its head, some bytes, why it broke off, or its end."""
type Work = Callable[[], Awaitable[list[Part] | None]]


@dataclass(slots=True)
class Control:
    """The hooks write the first group of fields, and the stream acts on them when they return."""

    limit: int | None = None
    """Buffer bodies up to this size, whatever `stream_large_bodies` says."""
    drop_excess: bool = False
    """Throw a larger request away. Otherwise it is streamed upstream."""
    request_filter: Callable[[bytes], bytes | Iterable[bytes]] | None = None
    """Another addon's stream callback, for a request that is streamed after all."""
    on_large_reply: Callable[[], None] | None = None
    hold_head: bool = False
    """Send the reply's head only with its first bytes."""
    outbox: list[bytes] = field(default_factory=list)
    """Bytes for the client from outside the stream callback. Even none send the head."""
    wait: Work | None = None
    """Do this before anything else."""
    later: Work | None = None
    """Do this while the stream goes on."""
    start_over: Work | None = None
    """Cancel the attempt, do this, and go on as after the `request` hook."""
    source: Work | None = None
    """Ask this for the reply, again and again, and make no connection."""
    succeeded: bool = False
    """If the client hangs up now, the flow ends with the `response` hook."""
    messages: list[WebSocketMessage] = field(default_factory=list)
    """Send these after the message in hand. `inject.websocket` can splice one into another."""

    buffers: bool = False
    """`limit` will be kept."""
    sends_messages: bool = False
    excess: int = 0
    """How much had come of a request above the limit."""
    client_left: bool = False


CONTROL = flows.Slot[Control]("control")
"""Only a flow that our stream carries has one."""

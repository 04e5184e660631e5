"""Every use of mitmproxy's internals. Hooks alone cannot do what `_Stream` does:

- plan a request after every addon and user has had a say, and send something other than
  `flow.request`, which so stays the client's own;
- hold a reply's headers until its first event, or its last event until the state is written;
- cancel an attempt and make another, streamed, through mitmproxy's own connections;
- stream a reply that has no HTTP upstream, and send a WebSocket message between two others.

`install` checks that the internals look as expected. Without them the hooks do what they can.
"""

from __future__ import annotations

import asyncio
import itertools
import time
from collections.abc import Coroutine
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

from mitmproxy import ctx, http, optmanager
from mitmproxy.proxy import commands, events
from mitmproxy.proxy.layer import CommandGenerator
from mitmproxy.proxy.layers import http as layer
from mitmproxy.utils import human
from mitmproxy.websocket import WebSocketMessage
from wsproto import ConnectionState
from wsproto.events import TextMessage

from responses_relay.proxy import flows, tasks

_NEEDED = {
    "HttpLayer": "make_stream event_to_child",
    "HttpStream": "check_body_size check_invalid check_killed handle_protocol_error "
    "make_server_connection passthrough send_response start_request_stream start_response_stream "
    "state_consume_request_body state_consume_response_body state_stream_response_body "
    "state_wait_for_response_headers",
    "ErrorCode": "CANCEL CONNECT_FAILED GENERIC_SERVER_ERROR",
    "GetHttpConnection": "connection_spec_matches",
    "SendHttp": "blocking",
    "DropStream": "blocking",
}


@dataclass(frozen=True)
class Broken:
    """A reply that has no HTTP upstream has stopped short."""

    message: str


type Part = http.Response | bytes | Broken | None


class Guide(Protocol):
    """What a stream asks of the exchange that it carries. `passage.Passage` explains each."""

    outgoing: http.Request | None

    @property
    def refused(self) -> bool: ...
    @property
    def holding(self) -> bool: ...
    @property
    def unsaved(self) -> bool: ...
    @property
    def settled(self) -> bool: ...
    def see_headers(self, response: http.Response) -> None: ...
    def open_stream(self, oversized: bool = False) -> bool: ...
    def feed(self, chunk: bytes) -> bytes: ...
    def resume(self) -> bytes: ...
    def end_stream(self, clean: bool) -> bytes: ...
    def client_left(self) -> None: ...
    def substitute(self, problem: str) -> http.Response | None: ...
    async def save(self) -> None: ...
    async def read_whole(self) -> None: ...
    async def restart(self) -> None: ...
    async def next_part(self) -> Part: ...


class Director(Protocol):
    @property
    def limit(self) -> int:
        """The size above which a body is not buffered."""

    def must_read(self, flow: http.HTTPFlow) -> bool:
        """Whether a request above the limit is turned down, rather than sent on unread."""

    async def begin(self, flow: http.HTTPFlow, unread: int | None) -> Guide | None:
        """Plan the request, or set `flow.response`. `unread` is its size if above the limit."""


@dataclass
class RelayWaitHook(commands.StartHook):
    """A stream waits for a task. The director's `relay_wait` hook awaits it."""

    task: asyncio.Task[Any]


_CARRIED = flows.Slot[bool]("carried")
_OUTBOX = flows.Slot[list[WebSocketMessage]]("outbox")
_attempt_ids = itertools.count(-1, -1)  # No client's stream has a negative id.


def carries(flow: http.HTTPFlow) -> bool:
    return bool(_CARRIED.get(flow))


def send_after_current(flow: http.HTTPFlow, message: WebSocketMessage) -> None:
    """Send a text message right after the one that `websocket_message` is handling.

    `inject.websocket` would splice it into any message that has only partly arrived.
    """
    _OUTBOX.set(flow, [*(_OUTBOX.get(flow) or ()), message])


async def drain(flow: http.HTTPFlow) -> None:
    """Wait until the client has taken what it was sent, as mitmproxy does after each read."""
    connections = getattr(ctx.master.addons.get("proxyserver"), "connections", {})
    if handler := connections.get(flow.client_conn.id):
        await handler.drain_writers()


def typed_value(pending: Any) -> Any:
    """A deferred option's value: a list of strings if it came from `--set`."""
    return getattr(pending, "val", pending)


def is_unset(option: str) -> bool:
    """Unlike `has_changed`, this tells a default from the same value given on purpose."""
    known = dict(ctx.options.items()).get(option)
    return known is not None and known.value is optmanager.unset


_stock_make_stream = getattr(layer.HttpLayer, "make_stream", None)


def install(director: Director) -> str | None:
    """Have new requests carried by `_Stream`. Returns what is missing, if they cannot be."""
    for owner, names in _NEEDED.items():
        for name in names.split():
            if not hasattr(getattr(layer, owner, None), name):
                return f"{owner}.{name}"

    def make_stream(parent: layer.HttpLayer, stream_id: int) -> CommandGenerator[None]:
        parent.streams[stream_id] = _Stream(parent, stream_id, director)
        yield from parent.event_to_child(parent.streams[stream_id], events.Start())

    setattr(layer.HttpLayer, "make_stream", make_stream)  # noqa: B010
    return None


def uninstall() -> None:
    if _stock_make_stream:
        setattr(layer.HttpLayer, "make_stream", _stock_make_stream)  # noqa: B010


class _Stream(layer.HttpStream):
    def __init__(self, parent: layer.HttpLayer, stream_id: int, director: Director) -> None:
        super().__init__(parent.context.fork(), stream_id)
        self._parent, self._director = parent, director
        self._guide: Guide | None = None
        self._attempt = stream_id  # The id under which the upstream's events arrive.
        self._upstream_open = False
        self._headers_held = False
        self._client_gone = False
        self._unread: int | None = None
        self._limit = director.limit

    def handle_event(self, event: events.Event) -> CommandGenerator[None]:
        # Seen here at once, since a waiting stream only queues its events.
        if isinstance(event, layer.RequestProtocolError):
            self._client_gone = True
            if self._guide:
                self._guide.client_left()
        return super().handle_event(event)

    def _handle_event(self, event: events.Event) -> CommandGenerator[None]:
        if isinstance(event, _FROM_UPSTREAM) and event.stream_id != self._attempt:
            return self.state_errored(event)  # A late word from a cancelled attempt.
        generator: CommandGenerator[None] = super()._handle_event(event)
        return generator

    def _wait[T](self, work: Coroutine[Any, Any, T]) -> CommandGenerator[T]:
        task = tasks.start(work)
        while not task.done():
            yield RelayWaitHook(task)
        return task.result()

    # The request.

    def _is_ours(self) -> bool:
        return flows.api_of(self.flow.request) is not None

    @cached_property
    def _buffers_request(self) -> bool:
        return self._is_ours()

    @cached_property
    def _hard_limit(self) -> int:
        return human.parse_size(ctx.options.body_size_limit) or 0

    @cached_property
    def _stores_streams(self) -> bool:
        return bool(ctx.options.store_streamed_bodies)

    def check_invalid(self, request: bool) -> CommandGenerator[bool]:
        _CARRIED.set(self.flow, True)  # This is the first call after the flow is made.
        return bool((yield from super().check_invalid(request)))

    def check_body_size(self, request: bool) -> CommandGenerator[bool]:
        """Our bodies are buffered up to our limit, whatever `stream_large_bodies` says."""
        buffered = len(self.request_body_buf if request else self.response_body_buf)
        if not (self._buffers_request if request else self._guide):
            return bool((yield from super().check_body_size(request)))
        if not buffered or 0 < self._hard_limit < buffered:
            yield from self._rerouted(super().check_body_size(request))
            return bool(self.client_state == self.state_errored)
        if request and (self._unread or buffered > self._limit):
            yield from self._request_overflows(buffered)
        elif not request and buffered > self._limit:
            yield from self._reply_overflows()
        return False

    def start_request_stream(self) -> CommandGenerator[None]:
        if self._is_ours() and self._unread is None:
            self.flow.request.stream = False
            self.client_state = self.state_consume_request_body
        else:
            yield from super().start_request_stream()

    def _request_overflows(self, buffered: int) -> CommandGenerator[None]:
        first, self._unread = self._unread is None, (self._unread or 0) + buffered
        if first and not self.flow.response and not self._director.must_read(self.flow):
            start = layer.RequestData(self.stream_id, bytes(self.request_body_buf))
            self.request_body_buf.clear()
            self.flow.request.stream = True
            yield from self.start_request_stream()
            yield from self.client_state(start)
        else:  # Many clients read no answer until they have written all of their request.
            self.request_body_buf.clear()

    def make_server_connection(self) -> CommandGenerator[bool]:
        """Called once the `request` hook has run. False tells mitmproxy to send nothing itself."""
        streaming = self.client_state != self.state_done
        if self._is_ours():
            self._guide = yield from self._wait(self._director.begin(self.flow, self._unread))
            if (yield from self.check_killed(True)):
                return False
            if self.flow.response:
                yield from self._answer()
                return False
        if self._guide and not streaming:
            yield from self._make_attempt(self._guide)
            return False
        self._upstream_open = yield from super().make_server_connection()
        return self._upstream_open

    def _answer(self) -> CommandGenerator[None]:
        yield layer.HttpResponseHeadersHook(self.flow)
        if not (yield from self.check_killed(True)):
            yield from self.send_response()

    def _make_attempt(self, guide: Guide) -> CommandGenerator[None]:
        if (request := guide.outgoing) is None:
            yield from self._pump(guide)
            return
        server = self.flow.server_conn
        connection, problem = yield layer.GetHttpConnection(
            (request.host, request.port),
            request.scheme == "https",
            server.via,
            server.transport_protocol,
        )
        if problem:
            yield from self._upstream_failed(problem, layer.ErrorCode.CONNECT_FAILED)
            return
        self.context.server = self.flow.server_conn = connection
        self._upstream_open, content = True, request.raw_content
        bare = not (content or request.trailers)
        yield layer.SendHttp(layer.RequestHeaders(self._attempt, request, bare), connection)
        if content:
            yield layer.SendHttp(layer.RequestData(self._attempt, content), connection)
        if request.trailers:
            yield layer.SendHttp(layer.RequestTrailers(self._attempt, request.trailers), connection)
        yield layer.SendHttp(layer.RequestEndOfMessage(self._attempt), connection)

    def _upstream_failed(self, problem: str, code: layer.ErrorCode) -> CommandGenerator[None]:
        yield from self.handle_protocol_error(
            layer.ResponseProtocolError(self._attempt, problem, code)
        )

    def _pump(self, guide: Guide) -> CommandGenerator[None]:
        """Take the reply from the guide, as if it came from an upstream."""
        attempt = self._attempt
        while attempt == self._attempt and self.server_state not in (
            self.state_done,
            self.state_errored,
        ):
            part = yield from self._wait(guide.next_part())
            if self._client_gone:
                return
            if guide.refused:
                yield from self._resend(guide)
            elif isinstance(part, Broken):
                yield from self._upstream_failed(part.message, layer.ErrorCode.GENERIC_SERVER_ERROR)
            elif isinstance(part, http.Response):
                yield from self.server_state(layer.ResponseHeaders(attempt, part))
            elif part is None:
                yield from self.server_state(layer.ResponseEndOfMessage(attempt))
            else:
                yield from self.server_state(layer.ResponseData(attempt, part))

    def _cancel_attempt(self) -> CommandGenerator[None]:
        """HTTP/2 cannot use a stream id twice, and late events must not pass for the next's."""
        cancelled, self._attempt = self._attempt, next(_attempt_ids)
        if cancelled != self.stream_id:
            yield layer.DropStream(cancelled)
        if self._upstream_open:
            self._upstream_open = False
            cancel = layer.RequestProtocolError(cancelled, "cancelled", layer.ErrorCode.CANCEL)
            yield layer.SendHttp(cancel, self.context.server)

    def _resend(self, guide: Guide) -> CommandGenerator[None]:
        yield from self._cancel_attempt()
        self.flow.response, self._headers_held = None, False
        self.response_body_buf.clear()
        self.server_state = self.state_wait_for_response_headers
        yield RelayWaitHook(tasks.start(guide.restart()))  # HTTP/1 lets go of its connection.
        if not (yield from self.check_killed(True)):
            self._parent.streams[self._attempt] = self
            yield from self._make_attempt(guide)

    # The reply.

    def state_wait_for_response_headers(
        self, event: layer.ResponseHeaders
    ) -> CommandGenerator[None]:
        if guide := self._guide:
            guide.see_headers(event.response)
            if guide.refused:
                yield from self._resend(guide)
                return
            # The upstream connection goes on reading the original's framing headers.
            event = layer.ResponseHeaders(
                event.stream_id, flows.twin(event.response), event.end_stream
            )
        yield from super().state_wait_for_response_headers(event)

    def start_response_stream(self) -> CommandGenerator[None]:
        if self._guide is None:
            yield from super().start_response_stream()
        elif self._guide.open_stream():
            self.server_state, self._headers_held = self.state_stream_response_body, True
            yield from self._pass_on(self._guide, b"")
        else:
            self.server_state = self.state_consume_response_body

    def _reply_overflows(self) -> CommandGenerator[None]:
        assert self._guide
        if not self._guide.open_stream(oversized=True):
            yield from self._cancel_attempt()
            problem = "its reply is over relay_max_request"
            yield from self._upstream_failed(problem, layer.ErrorCode.GENERIC_SERVER_ERROR)
            return
        start = bytes(self.response_body_buf)
        self.response_body_buf.clear()
        self.server_state, self._headers_held = self.state_stream_response_body, True
        yield from self._pass_on(self._guide, self._guide.feed(start))

    def state_stream_response_body(self, event: events.Event) -> CommandGenerator[None]:
        guide = self._guide
        if guide and isinstance(event, layer.ResponseData):
            yield from self._pass_on(guide, guide.feed(event.data))
            return
        if guide and isinstance(event, layer.ResponseEndOfMessage):
            self._upstream_open = False
            if not (yield from self._pass_on(guide, guide.end_stream(clean=True))):
                return
        yield from super().state_stream_response_body(event)

    def _pass_on(self, guide: Guide, data: bytes) -> CommandGenerator[bool]:
        """False if the attempt was refused, and another has been made."""
        while guide.unsaved and not guide.refused:
            yield from self._wait(guide.save())
            data += guide.resume()
        if guide.refused:
            yield from self._resend(guide)
            return False
        assert self.flow.response
        if self._headers_held and not guide.holding:
            self._headers_held = False
            headers = layer.ResponseHeaders(self.stream_id, self.flow.response)
            yield layer.SendHttp(headers, self.context.client)
        if data and (self._stores_streams or callable(self.flow.response.stream)):
            yield from super().state_stream_response_body(layer.ResponseData(self.stream_id, data))
        elif data:
            yield layer.SendHttp(layer.ResponseData(self.stream_id, data), self.context.client)
        return True

    def send_response(self, already_streamed: bool = False) -> CommandGenerator[None]:
        if self._guide and not already_streamed:
            self._upstream_open = False
            yield from self._wait(self._guide.read_whole())
            if self._guide.refused:
                yield from self._resend(self._guide)
                return
        if self._attempt != self.stream_id:
            yield layer.DropStream(self._attempt)
        yield from super().send_response(already_streamed)
        asyncio.get_running_loop().call_soon(self._release)

    def _release(self) -> None:
        """A stream is in reference cycles, so the guide's bodies would wait for a collection."""
        if (
            self._guide
            and not self._paused
            and self._parent.streams.get(self.stream_id) is not self
        ):
            self._guide = None

    def handle_protocol_error(
        self, event: layer.RequestProtocolError | layer.ResponseProtocolError
    ) -> CommandGenerator[None]:
        guide, streaming = self._guide, self.server_state == self.state_stream_response_body
        if guide is None or self.server_state in (self.state_done, self.state_errored):
            yield from self._rerouted(super().handle_protocol_error(event))
        elif isinstance(event, layer.RequestProtocolError):
            if streaming and guide.settled:  # Codex hangs up at the terminal event: a success.
                yield from self._cancel_attempt()
                self.client_state = self.server_state = self.state_errored
                assert self.flow.response
                self.flow.response.timestamp_end = time.time()
                yield layer.HttpResponseHook(self.flow)
                self.flow.live = False
            yield from self._rerouted(super().handle_protocol_error(event))
            self.server_state = self.state_errored
        elif not streaming and (response := guide.substitute(event.message)):
            self.flow.response = response
            yield from self._answer()
        else:
            self._upstream_open = False
            if not streaming or (yield from self._pass_on(guide, guide.end_stream(clean=False))):
                yield from self._rerouted(super().handle_protocol_error(event))

    def _rerouted(self, given: CommandGenerator[Any]) -> CommandGenerator[None]:
        """Adapts mitmproxy's handling of an error, which knows of one attempt only."""
        for command in given:
            if self._guide and isinstance(command, layer.SendHttp):
                if command.connection is not self.context.client:
                    yield from self._cancel_attempt()
                    continue
                command.event.stream_id = self.stream_id
            elif isinstance(command, layer.DropStream) and self._attempt != self.stream_id:
                yield layer.DropStream(self._attempt)
            yield command
        asyncio.get_running_loop().call_soon(self._release)

    # A socket.

    def passthrough(self, event: events.Event) -> CommandGenerator[None]:
        outbox = _OUTBOX.get(self.flow) if isinstance(event, events.HookCompleted) else None
        if outbox:
            _OUTBOX.set(self.flow, None)
        yield from super().passthrough(event)
        for message in outbox or ():
            side = "server_ws" if message.from_client else "client_ws"
            socket = getattr(self.child_layer, side)
            if socket.state is ConnectionState.OPEN:
                data = socket.send(TextMessage(message.text))
                kind = layer.RequestData if message.from_client else layer.ResponseData
                yield layer.SendHttp(kind(self.stream_id, data), socket.conn)


_FROM_UPSTREAM = (
    layer.ResponseHeaders,
    layer.ResponseData,
    layer.ResponseTrailers,
    layer.ResponseEndOfMessage,
    layer.ResponseProtocolError,
)

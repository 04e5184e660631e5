"""mitmproxy's HTTP stream, with a filter on its commands that obeys the flow's `Channel`.

The stock stream still runs every hook and sends whatever `flow.request` and `flow.response` hold.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from logging import INFO
from typing import Any

from mitmproxy import http
from mitmproxy.proxy import commands, events
from mitmproxy.proxy.layer import CommandGenerator
from mitmproxy.proxy.layers import http as layer
from mitmproxy.utils import human
from mitmproxy.websocket import WebSocketMessage
from wsproto import Connection, ConnectionState, ConnectionType
from wsproto.events import Ping, TextMessage
from wsproto.frame_protocol import CloseReason

from responses_relay.proxy.compat import channel, error_reply, master
from responses_relay.proxy.compat.channel import CHANNEL, Channel, StreamPart, Work
from responses_relay.proxy.compat.source_reader import PartsCame, SourceReader

_attempt_ids = itertools.count(-1, -1)  # No client's stream has a negative id.
_UPSTREAM_ENDS = (layer.ResponseEndOfMessage, layer.ResponseProtocolError)
_FROM_UPSTREAM = (
    layer.ResponseHeaders,
    layer.ResponseData,
    layer.ResponseTrailers,
    *_UPSTREAM_ENDS,
)


@dataclass
class Job:
    work: Work
    attempt: int | None
    """None if it serves whichever attempt is current when it ends."""
    parts: list[StreamPart] | None = None

    async def run(self) -> None:
        self.parts = await self.work()


@dataclass
class RelayJobHook(commands.StartHook):
    job: Job


class FilteredStream(layer.HttpStream):
    def __init__(self, parent: layer.HttpLayer, stream_id: int) -> None:
        super().__init__(parent.context.fork(), stream_id)
        self._parent = parent
        self._channel = Channel()
        self._is_ours = False  # A hook has given it a command.
        self._attempt = stream_id  # The id under which the upstream's events arrive.
        self._upstream_open = False
        self._head_sent = False
        self._held_head: layer.SendHttp | None = None
        self._holds_head = False
        self._allows_hang_up = False
        self._buffer: channel.Buffer | None = None
        self._on_large_reply: Callable[[], None] | None = None
        self._shortcut: channel.Shortcut | None = None
        self._meanwhile: Work | None = None
        self._source: Work | None = None
        self._absent_upstream: Connection | None = None

    def _handle_event(self, event: events.Event) -> CommandGenerator[None]:
        if isinstance(event, PartsCame):
            return self._take_parts(event.reply, event.reader.attempt, event.reader)
        if isinstance(event, events.HookCompleted):
            job = event.command.args()[0]
            return self._take_parts(
                job.parts, self._attempt if job.attempt is None else job.attempt
            )
        if isinstance(event, layer.RequestData) and self._only_buffers(event):
            self.request_body_buf += event.data
            return self.state_errored(event)
        if isinstance(event, layer.ResponseData):
            if self._paused_event_queue and self._is_ours:
                event = self._with_queued(event)
            if not event.data:  # It would read as the end.
                return self.state_errored(event)
            if self._goes_straight_on(event):
                return self._send(event)
        if isinstance(event, _FROM_UPSTREAM):
            if event.stream_id != self._attempt:
                return self.state_errored(event)
            if isinstance(event, _UPSTREAM_ENDS):
                self._upstream_open = False
        return self._filtered(super()._handle_event(event), event)

    def _only_buffers(self, event: layer.RequestData) -> bool:
        """Whether the stock stream and the filter would do nothing but keep it."""
        if self._buffer is None or self.client_state != self.state_consume_request_body:
            return False
        size = len(self.request_body_buf) + len(event.data)
        if size > self._buffer.limit or self._channel.excess or self._channel.commands:
            return False
        return not self._is_over_hard_limit(size)

    def _goes_straight_on(self, event: layer.ResponseData) -> bool:
        """Whether the stock stream, the callback and the filter would do nothing but send it."""
        shortcut = self._shortcut
        if shortcut is None or event.stream_id != self._attempt:
            return False
        if self._channel.commands or self._meanwhile:
            return False
        if self.server_state != self.state_stream_response_body:
            return False
        response = self.flow.response
        if response is None or response.stream != shortcut.callback:
            return False
        return shortcut.skips(event.data)

    def _with_queued(self, first: layer.ResponseData) -> layer.ResponseData:
        """Chunks that came while a hook ran go on as one, which saves a write for each."""
        queue: Any = self._paused_event_queue
        chunks = [first.data]
        while queue and type(queue[0]) is type(first) and queue[0].stream_id == first.stream_id:
            chunks.append(queue.popleft().data)
        return layer.ResponseData(first.stream_id, b"".join(chunks))

    def _filtered(
        self, steps: CommandGenerator[Any], event: events.Event | None, again: Work | None = None
    ) -> CommandGenerator[None]:
        """`again` takes the place of the `request` hook."""
        reply = None
        while True:
            try:
                command = self._next_step(steps, reply)
            except StopIteration:
                command = None
            while self._channel.commands:
                given = self._channel.commands.popleft()
                if isinstance(given, channel.Restart):
                    yield from self._restart(given.work)
                    return
                yield from self._obey(given)
            if command is None:
                break
            if again and isinstance(command, layer.HttpRequestHook):
                command = RelayJobHook(Job(again, self._attempt))
            reply = yield from self._carry_out(command, event)
        if self._meanwhile and not self._paused_event_queue:
            work = self._meanwhile
            self._meanwhile = None
            yield self._in_background(work)

    def _next_step(self, steps: CommandGenerator[Any], reply: Any) -> Any:
        """Only the stock stream sees the upstream's request in the flow, and only as it runs."""
        if self._channel.upstream_request is None:
            return steps.send(reply)
        shown = self.flow.request
        self.flow.request = self._channel.upstream_request
        try:
            return steps.send(reply)
        finally:
            self.flow.request = shown

    def _obey(self, given: channel.StreamCommand) -> CommandGenerator[None]:
        self._is_ours = True
        match given:
            case channel.Buffer():
                self._buffer = given
            case channel.OnLargeReply(callback):
                self._on_large_reply = callback
            case channel.HoldHead(meanwhile):
                self._holds_head = True
                self._meanwhile = meanwhile
            case channel.Shortcut():
                self._shortcut = given
            case channel.Emit(data):
                yield from self._send(layer.ResponseData(self.stream_id, data))
            case channel.Block(work):
                yield RelayJobHook(Job(work, self._attempt))
            case channel.Beside(work):
                yield self._in_background(work, outlasts_attempt=True)
            case channel.ReadFrom(source):
                self._source = source
            case channel.AllowHangUp():
                self._allows_hang_up = True
            case channel.Forget():
                self._forget()

    def _forget(self) -> None:
        self._channel.upstream_request = None
        self._on_large_reply = None
        self._shortcut = None
        self._meanwhile = None
        self._source = None

    def _carry_out(self, command: Any, event: events.Event | None) -> CommandGenerator[Any]:
        if isinstance(command, layer.SendHttp) and not self._head_sent:
            replacement = error_reply.in_place_of(command.event, self.flow)
            for part in replacement:
                yield from self._send(part)
            if replacement:
                return None
        if isinstance(command, layer.SendHttp) and self._is_ours:
            sent = command.event
            if command.connection is self.context.client:
                return (yield from self._send(sent))
            if isinstance(sent, layer.RequestEndOfMessage):
                self._channel.upstream_request = None
            cancels = isinstance(sent, layer.RequestProtocolError)
            if self._source or self._channel.has_stopped or (cancels and not self._upstream_open):
                return None
            self._upstream_open = not cancels
            command.event = replace(sent, stream_id=self._attempt)
        elif isinstance(command, layer.GetHttpConnection) and self._source:
            yield from self._read(self._source)
            return self.context.server, None
        elif isinstance(command, layer.HttpRequestHeadersHook):
            CHANNEL.set(self.flow, self._channel)
        elif isinstance(command, layer.HttpErrorHook):
            command = self._error_hook(command, event)
        elif isinstance(command, commands.Log) and self._is_ours and command.level <= INFO:
            return None  # The exchange gets a line of its own.
        elif isinstance(command, layer.DropStream):
            self._parent.streams.pop(self._attempt, None)
        return (yield command)

    def _error_hook(self, hook: layer.HttpErrorHook, event: events.Event | None) -> Any:
        seen = (event, *self._paused_event_queue)
        client_left = any(isinstance(each, layer.RequestProtocolError) for each in seen)
        self._channel.client_left = client_left
        if client_left and self._allows_hang_up and self.flow.response:
            self.flow.error = None
            return layer.HttpResponseHook(self.flow)
        return hook

    def _send(self, event: Any) -> CommandGenerator[None]:
        """To the client, which gets one head whatever the number of attempts."""
        event.stream_id = self.stream_id
        command = layer.SendHttp(event, self.context.client)
        is_head = isinstance(event, layer.ResponseHeaders) and event.response.status_code != 100
        if is_head and not self._head_sent:
            self._held_head = command
        if self._held_head and not (is_head and self._holds_head):
            head = self._held_head
            self._held_head = None
            self._meanwhile = None
            self._head_sent = True
            yield head
        if not is_head and getattr(event, "data", True):
            yield command

    def _restart(self, work: Work) -> CommandGenerator[None]:
        """HTTP/2 cannot use a stream id twice, and late events must not pass for the next's."""
        cancelled = self._attempt
        self._attempt = next(_attempt_ids)
        if self._upstream_open:
            cancel = layer.RequestProtocolError(cancelled, "cancelled", layer.ErrorCode.CANCEL)
            yield layer.SendHttp(cancel, self.context.server)
        if cancelled != self.stream_id:
            del self._parent.streams[cancelled]
        self._parent.streams[self._attempt] = self
        self._is_ours = True
        self._upstream_open = False
        self._holds_head = False
        self._held_head = None
        self._forget()
        self.flow.response = None
        self.flow.error = None
        self.response_body_buf.clear()
        self.server_state = self.state_wait_for_response_headers
        self.request_body_buf += self.flow.request.raw_content or b""
        end = layer.RequestEndOfMessage(self.stream_id)
        yield from self._filtered(self.state_consume_request_body(end), None, work)

    def _in_background(self, work: Work, outlasts_attempt: bool = False) -> Any:
        hook: Any = RelayJobHook(Job(work, None if outlasts_attempt else self._attempt))
        hook.blocking = self  # Its completion is routed here, yet this layer does not pause.
        return hook

    def _take_parts(
        self, parts: list[StreamPart] | None, attempt: int, reader: SourceReader | None = None
    ) -> CommandGenerator[None]:
        for part in parts or ():
            if self.flow.live:
                yield from self._handle_event(_event_for(part, attempt))
        if self._is_current(attempt) and self._channel.commands:
            yield from self._filtered(self.state_errored(None), None)
        if not (self._is_current(attempt) and parts and self._source):
            return
        if reader and not reader.has_stopped:
            yield reader.ask(self)
        else:
            yield from self._read(self._source)

    def _is_current(self, attempt: int) -> bool:
        return self.flow.live and attempt == self._attempt

    def _read(self, source: Work) -> CommandGenerator[None]:
        handler = master.handler_of(self.context.client)
        if handler is None:
            yield self._in_background(source)
            return
        reader = SourceReader(handler, source, self._attempt)
        yield reader.ask(self)
        yield self._in_background(reader.run)

    def check_body_size(self, request: bool) -> CommandGenerator[bool]:
        self._channel.buffers = True
        held = self.response_body_buf
        if request:
            held = self.request_body_buf
        if not (self._buffer and held) or self._is_over_hard_limit(len(held)):
            return bool((yield from super().check_body_size(request)))
        if request and (len(held) > self._buffer.limit or self._channel.excess):
            yield from self._pass_large_request(self._buffer)
        elif not request and len(held) > self._buffer.limit:
            yield from self._pass_large_reply()
        return False

    def _is_over_hard_limit(self, size: int) -> bool:
        limit = human.parse_size(self.context.options.body_size_limit)
        return bool(limit and size > limit)

    def _pass_large_request(self, buffer: channel.Buffer) -> CommandGenerator[None]:
        start = bytes(self.request_body_buf)
        self.request_body_buf.clear()
        self._channel.excess += len(start)
        if not (buffer.drop_excess or self.flow.response):
            self.flow.request.stream = buffer.request_filter or False
            yield from self.start_request_stream()
            yield from self.client_state(layer.RequestData(self.stream_id, start))

    def _pass_large_reply(self) -> CommandGenerator[None]:
        start = bytes(self.response_body_buf)
        self.response_body_buf.clear()
        if self._on_large_reply:
            self._on_large_reply()
        yield from self.start_response_stream()
        yield from self.server_state(layer.ResponseData(self._attempt, start))

    def passthrough(self, event: events.Event) -> CommandGenerator[None]:
        self._channel.sends_messages = True
        if not isinstance(event, events.HookCompleted):
            yield from self._to_socket(event)
            return
        messages = self._channel.messages
        self._channel.messages = []
        # The jobs of a stream inside a CONNECT tunnel come this way too, and must reach it.
        is_job = isinstance(event.command, RelayJobHook) and self._has_started(event.command)
        if not is_job:
            yield from self._to_socket(event)
        for message in messages:
            yield from self._send_message(message)
        if is_job:
            yield from self._go_on_with(event.command.args()[0])
        while self._channel.commands:
            given = self._channel.commands.popleft()
            if isinstance(given, channel.ReadFrom):
                yield self._in_background(given.source)

    def _has_started(self, hook: RelayJobHook) -> bool:
        owner: Any = hook.blocking
        return owner is self

    def _go_on_with(self, job: Job) -> CommandGenerator[None]:
        if not (job.parts and self.flow.live):
            return
        if isinstance(job.parts[-1], str):
            yield from self._to_socket(layer.ResponseEndOfMessage(self.stream_id))
        else:
            yield self._in_background(job.work)

    def _to_socket(self, event: events.Event) -> CommandGenerator[None]:
        pongs = b""
        for command in super().passthrough(event):
            if not isinstance(command, layer.SendHttp):
                yield command
            elif command.connection is self.context.client:
                if not self._hides_cut(command.event):
                    yield command
            elif self._channel.has_upstream:
                yield command
            elif isinstance(command.event, layer.RequestData):
                pongs += self._pongs_for(command.event.data)
        if pongs:
            yield from self._to_socket(layer.ResponseData(self.stream_id, pongs))

    def _hides_cut(self, sent: events.Event) -> bool:
        """Whether this is the closing frame that mitmproxy makes up for a socket that broke."""
        socket = self.flow.websocket
        if socket is None or socket.close_code != CloseReason.ABNORMAL_CLOSURE:
            return False
        return self._channel.passes_cuts and isinstance(sent, layer.ResponseData)

    def _pongs_for(self, data: bytes) -> bytes:
        """A client closes a socket whose pings go unanswered."""
        upstream = self._absent_upstream or Connection(ConnectionType.SERVER)
        self._absent_upstream = upstream
        upstream.receive_data(data)
        pings = [event for event in upstream.events() if isinstance(event, Ping)]
        if upstream.state is not ConnectionState.OPEN:
            return b""
        return b"".join(upstream.send(ping.response()) for ping in pings)

    def _send_message(self, message: WebSocketMessage) -> CommandGenerator[None]:
        sockets: Any = self.child_layer
        socket = sockets.client_ws
        kind: Any = layer.ResponseData
        if message.from_client:
            socket = sockets.server_ws
            kind = layer.RequestData
        if socket.state is ConnectionState.OPEN:
            data = socket.send(TextMessage(message.text))
            yield layer.SendHttp(kind(self.stream_id, data), socket.conn)


def _event_for(part: StreamPart, attempt: int) -> events.Event:
    if isinstance(part, bytes):
        return layer.ResponseData(attempt, part)
    if isinstance(part, http.Response):
        return layer.ResponseHeaders(attempt, part)
    if isinstance(part, str):
        return layer.ResponseProtocolError(attempt, part, layer.ErrorCode.GENERIC_SERVER_ERROR)
    return layer.ResponseEndOfMessage(attempt)


def make_stream(parent: layer.HttpLayer, stream_id: int) -> CommandGenerator[None]:
    parent.streams[stream_id] = FilteredStream(parent, stream_id)
    yield from parent.event_to_child(parent.streams[stream_id], events.Start())

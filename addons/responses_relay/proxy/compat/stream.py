"""mitmproxy's HTTP stream, with a filter on its commands that obeys the flow's `Control`.

The stock stream still runs every hook and sends whatever `flow.request` and `flow.response` hold.
"""

import itertools
from dataclasses import dataclass, replace
from logging import INFO
from typing import Any

from mitmproxy import http
from mitmproxy.proxy import commands, events
from mitmproxy.proxy.layer import CommandGenerator
from mitmproxy.proxy.layers import http as layer
from mitmproxy.utils import human
from wsproto import ConnectionState
from wsproto.events import TextMessage

from responses_relay.proxy.control import CONTROL, Control, Part, Work

_attempt_ids = itertools.count(-1, -1)  # No client's stream has a negative id.


@dataclass
class Job:
    work: Work
    attempt: int
    parts: list[Part] | None = None

    async def run(self) -> None:
        self.parts = await self.work()


@dataclass
class RelayJobHook(commands.StartHook):
    job: Job


class FilteredStream(layer.HttpStream):
    def __init__(self, parent: layer.HttpLayer, stream_id: int) -> None:
        super().__init__(parent.context.fork(), stream_id)
        self._parent, self._control = parent, Control()
        self._attempt = stream_id  # The id under which the upstream's events arrive.
        self._upstream_open = self._head_sent = False
        self._held: layer.SendHttp | None = None

    def _handle_event(self, event: events.Event) -> CommandGenerator[None]:
        if isinstance(event, events.HookCompleted):
            return self._take_parts(event.command.args()[0])
        if (
            isinstance(event, layer.ResponseData)
            and self._paused_event_queue
            and self._control.limit
        ):
            event = self._with_queued(event)
        if isinstance(event, _FROM_UPSTREAM):
            empty = isinstance(event, layer.ResponseData) and not event.data  # It reads as the end.
            if empty or event.stream_id != self._attempt:
                return self.state_errored(event)
            self._upstream_open &= not isinstance(event, _UPSTREAM_ENDS)
        return self._filtered(super()._handle_event(event), event)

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
        control, reply = self._control, None
        while True:
            try:
                command = steps.send(reply)
            except StopIteration:
                command = None
            if control.wait:
                work, control.wait = control.wait, None
                yield RelayJobHook(Job(work, self._attempt))
            if control.start_over:
                return (yield from self._start_over(control.start_over))
            while control.outbox:
                yield from self._send(layer.ResponseData(self.stream_id, control.outbox.pop(0)))
            if command is None:
                break
            if again and isinstance(command, layer.HttpRequestHook):
                command = RelayJobHook(Job(again, self._attempt))
            reply = yield from self._carry_out(command, event)
        if control.later and not self._paused_event_queue:
            work, control.later = control.later, None
            yield self._in_background(work)

    def _carry_out(self, command: Any, event: events.Event | None) -> CommandGenerator[Any]:
        control = self._control
        if isinstance(command, layer.SendHttp) and control.limit:
            sent = command.event
            if command.connection is self.context.client:
                return (yield from self._send(sent))
            cancels = isinstance(sent, layer.RequestProtocolError)
            if control.source or (cancels and not self._upstream_open):
                return None
            self._upstream_open = not cancels
            command.event = replace(sent, stream_id=self._attempt)
        elif isinstance(command, layer.GetHttpConnection) and control.source:
            yield self._in_background(control.source)
            return self.context.server, None
        elif isinstance(command, layer.HttpRequestHeadersHook):
            CONTROL.set(self.flow, control)
        elif isinstance(command, layer.HttpErrorHook):
            seen = (event, *self._paused_event_queue)
            control.client_left = any(isinstance(e, layer.RequestProtocolError) for e in seen)
            if control.succeeded and control.client_left and self.flow.response:
                self.flow.error, command = None, layer.HttpResponseHook(self.flow)
        elif isinstance(command, commands.Log) and control.limit and command.level <= INFO:
            return None  # The exchange gets a line of its own.
        elif isinstance(command, layer.DropStream):
            self._parent.streams.pop(self._attempt, None)
        return (yield command)

    def _send(self, event: Any) -> CommandGenerator[None]:
        """To the client, which gets one head whatever the number of attempts."""
        event.stream_id = self.stream_id
        command = layer.SendHttp(event, self.context.client)
        is_head = isinstance(event, layer.ResponseHeaders) and event.response.status_code != 100
        if is_head and not self._head_sent:
            self._held = command
        if self._held and not (is_head and self._control.hold_head):
            held, self._held, self._head_sent = self._held, None, True
            yield held
        if not is_head and getattr(event, "data", True):
            yield command

    def _start_over(self, work: Work) -> CommandGenerator[None]:
        """HTTP/2 cannot use a stream id twice, and late events must not pass for the next's."""
        control, cancelled, self._attempt = self._control, self._attempt, next(_attempt_ids)
        if self._upstream_open:
            cancel = layer.RequestProtocolError(cancelled, "cancelled", layer.ErrorCode.CANCEL)
            yield layer.SendHttp(cancel, self.context.server)
        if cancelled != self.stream_id:
            del self._parent.streams[cancelled]
        self._parent.streams[self._attempt] = self
        self._upstream_open = control.hold_head = False
        self._held = control.start_over = control.source = control.later = None
        self.flow.response = self.flow.error = None
        self.response_body_buf.clear()
        self.server_state = self.state_wait_for_response_headers
        self.request_body_buf += self.flow.request.raw_content or b""
        end = layer.RequestEndOfMessage(self.stream_id)
        yield from self._filtered(self.state_consume_request_body(end), None, work)

    def _in_background(self, work: Work) -> Any:
        hook: Any = RelayJobHook(Job(work, self._attempt))
        hook.blocking = self  # Its completion is routed here, yet this layer does not pause.
        return hook

    def _take_parts(self, job: Job) -> CommandGenerator[None]:
        for part in job.parts or ():
            if self.flow.live:
                yield from self._handle_event(_event_for(part, job.attempt))
        if self.flow.live and job.attempt == self._attempt:
            yield from self._filtered(self.state_errored(None), None)
        if self.flow.live and job.attempt == self._attempt and job.parts and self._control.source:
            yield self._in_background(self._control.source)

    def check_body_size(self, request: bool) -> CommandGenerator[bool]:
        control, buffer = (
            self._control,
            self.request_body_buf if request else self.response_body_buf,
        )
        control.buffers = True
        hard_limit = human.parse_size(self.context.options.body_size_limit)
        if not (control.limit and buffer) or (hard_limit and len(buffer) > hard_limit):
            return bool((yield from super().check_body_size(request)))
        if len(buffer) > control.limit or (request and control.excess):
            start = bytes(buffer)
            buffer.clear()
            control.excess += len(start) if request else 0
            if request and not (control.drop_excess or self.flow.response):
                self.flow.request.stream = control.request_filter or False
                yield from self.start_request_stream()
                yield from self.client_state(layer.RequestData(self.stream_id, start))
            elif not request and control.on_large_reply:
                control.on_large_reply()
                yield from self.start_response_stream()
                yield from self.server_state(layer.ResponseData(self._attempt, start))
        return False

    def passthrough(self, event: events.Event) -> CommandGenerator[None]:
        control, messages = self._control, []
        control.sends_messages = True
        if isinstance(event, events.HookCompleted):
            messages, control.messages = control.messages, []
        yield from super().passthrough(event)
        for message in messages:
            socket = getattr(self.child_layer, "server_ws" if message.from_client else "client_ws")
            if socket.state is ConnectionState.OPEN:
                kind = layer.RequestData if message.from_client else layer.ResponseData
                data = socket.send(TextMessage(message.text))
                yield layer.SendHttp(kind(self.stream_id, data), socket.conn)


def _event_for(part: Part, attempt: int) -> events.Event:
    if isinstance(part, http.Response):
        return layer.ResponseHeaders(attempt, part)
    if isinstance(part, str):
        return layer.ResponseProtocolError(attempt, part, layer.ErrorCode.GENERIC_SERVER_ERROR)
    return (
        layer.ResponseEndOfMessage(attempt) if part is None else layer.ResponseData(attempt, part)
    )


def make_stream(parent: layer.HttpLayer, stream_id: int) -> CommandGenerator[None]:
    parent.streams[stream_id] = FilteredStream(parent, stream_id)
    yield from parent.event_to_child(parent.streams[stream_id], events.Start())


_UPSTREAM_ENDS = (layer.ResponseEndOfMessage, layer.ResponseProtocolError)
_FROM_UPSTREAM = (
    layer.ResponseHeaders,
    layer.ResponseData,
    layer.ResponseTrailers,
    *_UPSTREAM_ENDS,
)

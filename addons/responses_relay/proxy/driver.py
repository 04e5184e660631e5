"""One HTTP flow and its exchange: turns the flow into events, and carries out the commands."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING

from mitmproxy import http

from responses_relay.api import faults, flows, worker
from responses_relay.api.config import Transport
from responses_relay.api.errors import FAULT
from responses_relay.api.events import Ended, Head, Lost, Whole
from responses_relay.api.outcome import Cut
from responses_relay.exchange.commands import (
    MOST_HOLD,
    Command,
    Commands,
    Deliver,
    End,
    Hold,
    Resend,
    Save,
)
from responses_relay.exchange.exchange import Exchange
from responses_relay.exchange.stream import LateError, Stream, read_whole
from responses_relay.proxy import filters, messages, sinks, ui
from responses_relay.proxy.control import CONTROL, Control
from responses_relay.proxy.output import Output
from responses_relay.proxy.runtime import Runtime

if TYPE_CHECKING:
    from responses_relay.proxy.bridge.turn import BridgedTurn


class Driver:
    def __init__(self, runtime: Runtime, flow: http.HTTPFlow, exchange: Exchange) -> None:
        self.exchange = exchange
        self._runtime, self._flow, self._request = runtime, flow, flow.request
        self._can_wait = CONTROL.get(flow) is not None
        self._control = CONTROL.get(flow) or Control()
        self._bridge: BridgedTurn | None = None
        self._stream: Stream | LateError | None = None
        self._output: Output | None = None
        self._filter: filters.Filter | None = None
        self._body: list[bytes] = []  # What is delivered of a reply that is not streamed.
        self._holding = self._answered = self._read = False
        self._heard = time.monotonic()
        self._released = asyncio.Event()

    @property
    def starting_over(self) -> bool:
        """The flow's response or error is of an attempt that has been given up."""
        return self._control.start_over is not None

    # The request.

    async def send(self) -> None:
        """Set the flow's request to what goes upstream, or its response to the relay's answer."""
        exchange, runtime = self.exchange, self._runtime
        if error := await runtime.engine.admit(exchange, self._request.path):
            self._flow.response = flows.error_response(error)
            return
        if runtime.sockets and exchange.checkpoints_for_bridge:
            from responses_relay.proxy.bridge.turn import BridgedTurn

            self._bridge = BridgedTurn(runtime, self._flow, exchange, self._socket_lost)
        await self._attempt(again=False)

    async def _attempt(self, again: bool) -> None:
        exchange, flow, bridge = self.exchange, self._flow, self._bridge
        flow.request, self._stream, self._holding, self._read = self._request, None, False, False
        if bridge and (send := await (bridge.resend() if again else bridge.start())):
            self._control.source = bridge.next_parts
        else:
            step = partial(exchange.resend if again else exchange.start, Transport.HTTP)
            send = await worker.run(step, exchange.large)
        flow.request = messages.upstream_request(self._request, send, exchange)
        if flows.has_ui():
            with faults.contained():
                sinks.annotate(flow, self._runtime.reports.so_far(exchange))
                ui.sending(flow, self._request, exchange)

    async def _resend(self) -> None:
        try:
            await self._attempt(again=True)
        except Exception as error:
            faults.report(error)
            await self._answer(flows.error_response(FAULT))

    async def _answer(self, response: http.Response) -> None:
        self._flow.response, self._answered, self._read = response, True, False

    def _socket_lost(self) -> None:
        self._run_now(self.exchange.receive(Lost()))

    # Commands.

    def _take(self, command: Command) -> None:
        output = self._output
        match command:
            case Deliver(data) if output:
                output.deliver(data, encoded=not self._stream or self._stream.as_is)
            case Deliver(data):
                self._body.append(data)
            case Hold(data):
                self._holding = True
                if output:
                    output.hold(data)
            case Resend():
                self._control.start_over = self._resend
                self._output = output if output and output.begun else None
            case End(checkpoints):
                self._control.succeeded = self._stream is not None
                if self._bridge and checkpoints:
                    self._bridge.release(checkpoints)

    def _guarded(self, commands: Commands, chunk: bytes = b"") -> Iterator[Command]:
        """Up to any `Resend`. After a fault, the reply passes unread."""
        try:
            for command in commands:
                yield command
                if isinstance(command, Resend):
                    return
        except Exception as error:
            faults.report(error)
            with faults.contained():
                if self._stream:
                    yield from self._stream.give_up(chunk)
                else:
                    yield from self.exchange.receive(Ended(Cut.UNREADABLE, clean=True))

    async def _run(self, commands: Commands) -> None:
        await self._carry_out(self._guarded(commands))

    async def _carry_out(self, commands: Iterator[Command]) -> None:
        """A fault in saving must not keep the rest of the reply from the client."""
        for command in commands:
            with faults.contained():
                await self._runtime.engine.run([command], self._take)

    def _run_now(self, commands: Commands, chunk: bytes = b"") -> bool:
        """Where nothing can be awaited. False if the stream must wait for the state first."""
        commands = self._guarded(commands, chunk)
        for command in commands:
            if not isinstance(command, Save):
                self._take(command)
                continue
            work = worker.start(
                self._carry_out(chain([command], commands if self._can_wait else ()))
            )
            if self._can_wait and not work.done():
                self._control.wait = partial(self._flush_after, work, last=not chunk)
                return False
        return True

    async def _flush_after(self, work: asyncio.Task[None], last: bool) -> None:
        await work
        self._flush(last)

    def _flush(self, last: bool = False) -> None:
        if self._output and self._output.begun and not self._control.client_left:
            self._control.outbox += self._output.take(last and not self.starting_over) or [b""]

    # The reply.

    async def see_head(self) -> None:
        flow, self._heard = self._flow, time.monotonic()
        flow.request = self._request
        if flow.response and flow.response.raw_content is None:
            # The upstream's connection goes on reading the original's framing headers.
            response = flow.response = flows.twin(flow.response)
            streamed = flows.is_stream(response, self.exchange.streamed)
            begun = bool(self._bridge and self._bridge.head.begun)
            await self._run(self.exchange.receive(Head(response.status_code, streamed, begun)))

    def open_stream(self) -> None:
        """Install the stream callback, or have the reply buffered."""
        response, exchange = self._flow.response, self.exchange
        if not response or response.raw_content is not None:
            return
        self._stream = messages.stream_for(response, exchange, continues=bool(self._output))
        if not self._stream:
            self._filter = filters.of(response)
            response.stream, self._control.on_large_reply = False, self._pass_large_reply
            return
        self._install(response)
        if self._holding and not (self._bridge and self._bridge.head.overdue):
            self._control.hold_head, self._control.later = True, self._release_late
        elif self._output:
            self._output.deliver(b"")

    def _install(self, response: http.Response) -> None:
        if not self._output:
            messages.frame(response, self._request)
            limit = self.exchange.config.max_request if self._runtime.reports.wants_bodies else 0
            self._output = Output(self._flow, response, limit)
        self._flow.response = self._output.head
        self._output.head.stream = self._on_chunk

    def _on_chunk(self, chunk: bytes) -> list[bytes]:
        self._heard, self._read, stream = time.monotonic(), self._read or not chunk, self._stream
        if stream and self._output and self._output.is_plain and stream.skips(chunk):
            return [chunk]
        if not stream:
            self._take(Deliver(chunk))
        elif not self._run_now(stream.feed(chunk) if chunk else stream.end(), chunk):
            return []
        if self.starting_over or not (self._output and self._output.begun):
            return []
        if self._holding:
            self._holding, self._control.later = False, None
            self._released.set()
        return self._output.take(last=not chunk)

    async def _release_late(self) -> None:
        output = self._output
        with suppress(TimeoutError):
            await asyncio.wait_for(self._released.wait(), MOST_HOLD)
        if output and output is self._output and not (output.begun or self._released.is_set()):
            output.deliver(b"")
            self._flush()

    def _pass_large_reply(self) -> None:
        response = self._flow.response
        assert response
        if self.exchange.dialects:
            self._control.start_over = partial(self._answer, messages.too_large())
            return
        self._read = True
        self._run_now(self.exchange.receive(Whole(response.status_code, None)))
        if not self.starting_over:
            response.stream = self._filter or False
            self._install(response)

    async def see_reply(self) -> None:
        """Read a reply that was buffered, and edit it. A streamed one has been read already."""
        flow, exchange, read, self._read = self._flow, self.exchange, self._read, True
        if read or not flow.response:
            return
        if self._stream:  # The client has hung up, or there was no body for the callback.
            await self._run(self._stream.end(self._why_cut(), not self._control.client_left))
            self._flush(last=True)
            return
        if not self._answered:
            flow.response = messages.translated_reply(flow.response, exchange)
        response, self._body = flow.response, []
        body = flows.body_of(response, exchange.config.max_request)
        streamed = flows.is_stream(response, exchange.streamed)
        await self._run(read_whole(exchange, response.status_code, body, streamed))
        if body.data and self._body and (shown := b"".join(self._body)) != body.data:
            flows.set_body(response, body.encode(shown))
        if self._filter and not self.starting_over:
            filters.apply(self._filter, flow, response)

    async def see_error(self) -> None:
        flow, exchange = self._flow, self.exchange
        flow.request = self._request
        if self._can_wait and flow.killable and not (self._output or self._control.client_left):
            problem = flow.error.msg if flow.error else ""
            if answer := messages.no_reply(exchange, self._request, problem):
                self._control.start_over = partial(self._answer, answer)
                return
        await self._run(self._interrupted())
        self._flush()

    def _interrupted(self) -> Commands:
        cut = self._why_cut()
        if self._stream:
            return self._stream.end(cut, clean=False)
        return self.exchange.receive(Ended(cut or Cut.NO_REPLY))

    def _why_cut(self) -> Cut | None:
        if flows.timed_out(self._heard):
            return Cut.IDLE
        left = self._control.client_left or not self._flow.client_conn.connected
        return Cut.CLIENT_LEFT if left else None

    def stop(self) -> None:
        """mitmproxy is about to exit."""
        self._flow.request = self._request
        self._run_now(self.exchange.receive(Ended(Cut.RELAY_STOPPED)))

    def finish(self, report: bool = True) -> None:
        """Let go of everything, and report the exchange."""
        self._control.source = self._control.later = self._control.on_large_reply = None
        self._released.set()
        if self._bridge:
            self._bridge.release({})
        output, self._bridge = self._output, None
        copied = output and self._flow.response is output.head and output.close()
        if report:
            truncated = output.truncated if output and copied else None
            self._runtime.reports.add(self.exchange, self._flow, truncated)
            ui.reported(self._flow, self.exchange)

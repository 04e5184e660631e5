"""One HTTP flow and its driver: tells the driver what happens, and carries out its commands."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial

from mitmproxy import http

from responses_relay import flows
from responses_relay.api.errors import ApiError, unreadable_request
from responses_relay.api.events import Transport
from responses_relay.api.outcome import Cut, Result
from responses_relay.exchange import admission, keep_alive
from responses_relay.exchange.admission import Exchange
from responses_relay.exchange.commands import (
    MOST_HOLD,
    Command,
    Commands,
    Dispatch,
    Edit,
    End,
    Play,
    Postpone,
    Refuse,
    Send,
    StartOver,
    Supply,
    Translate,
    Wait,
    Write,
)
from responses_relay.exchange.driver import Driver, Streaming
from responses_relay.exchange.record import Decision
from responses_relay.exchange.sources import ReplyHead
from responses_relay.proxy import filters, messages, served_replies, ui
from responses_relay.proxy.compat import channel as stream
from responses_relay.proxy.compat.channel import CHANNEL, Channel
from responses_relay.proxy.log import tell_now
from responses_relay.proxy.runtime import Runtime
from responses_relay.proxy.stream_copy import StreamCopy
from responses_relay.replay import reply_script
from responses_relay.replay.injected_replies import injected_into
from responses_relay.support import faults, worker
from responses_relay.usage import background
from responses_relay.usage.conversations import CountedTurn


class HttpAdapter:
    def __init__(self, runtime: Runtime, flow: http.HTTPFlow, exchange: Exchange) -> None:
        self.driver = Driver(runtime.services, exchange)
        self._runtime = runtime
        self._flow = flow
        self._client_request = flow.request
        self._can_wait = CHANNEL.get(flow) is not None
        self._channel = CHANNEL.get(flow) or Channel()
        self._place = runtime.reports.tracker.place(exchange)
        self._turn: CountedTurn | None = None
        self._last_heard = time.monotonic()
        self._filter: filters.Filter | None = None
        self._is_streaming = False
        self._stream_head: http.Response | None = None
        self._copy: StreamCopy | None = None
        self._head_released: asyncio.Event | None = None
        self._starting_over: asyncio.Task[object] | None = None
        self._is_keeping_alive = False

    # The request.

    async def start(self, was_dropped: bool) -> None:
        """Choose who answers the request, and prepare the flow for that.

        `was_dropped` if the body was too large to keep, and must not go upstream unread.
        """
        flow = self._flow
        exchange = self.driver.exchange
        if flow.response and flow.is_replay == "response":
            self.driver.watch(Decision.REPLAYED)
            return
        if flow.response:
            self.driver.watch(Decision.OTHER_ADDON)
            return
        await self._runtime.reports.wait_for_costs()
        limit = self._runtime.reports.refusal(exchange, self._place)
        self._dispatch(self.driver.refuse(limit) if limit else await self._begin(was_dropped))

    async def _begin(self, was_dropped: bool = False) -> Dispatch:
        """Choose who answers: an injected fault, the recording or the upstream."""
        flow = self._flow
        exchange = self.driver.exchange
        injector = self._runtime.injector
        injected = injector.is_counting and injected_into(exchange, injector)
        if injected:
            self.driver.watch(Decision.INJECTED)
            return Play(injected)
        player = self._runtime.player
        recorded = await player.reply_to(flow.request, exchange.body.data) if player else None
        if isinstance(recorded, ApiError):
            return self.driver.refuse(recorded)
        if recorded:
            self.driver.watch(Decision.REPLAYED)
            return Play(recorded, is_recorded=True)
        if was_dropped:
            return await self._refuse_unread()
        bridge = self._runtime.bridge_for(flow)
        return await self.driver.start(self._place.conversation.cache_key, bridge)

    async def _refuse_unread(self) -> Refuse:
        exchange = self.driver.exchange
        admitted = await admission.admit(self._runtime.services, exchange)
        error = admitted.refusal or unreadable_request(f"This is {exchange.problem}.", True)
        return self.driver.refuse(error)

    def _dispatch(self, dispatch: Dispatch) -> None:
        flow = self._flow
        flow.request = self._client_request
        self._is_streaming = False
        self._release_head()
        match dispatch:
            case Refuse(error) if self.driver.has_sent_head:
                served_replies.serve(flow, reply_script.of_error(error))
                return
            case Refuse(error, closes):
                flow.response = flows.error_response(error)
                if closes and flow.request.is_http11:
                    flow.response.headers["connection"] = "close"
                return
            case Play(script, is_recorded=True):
                served_replies.replay(flow, script)
                return
            case Play(script):
                served_replies.serve(flow, script)
                return
            case Postpone(wait, notice):
                tell_now(notice)
                served_replies.read_from(flow, wait, self._wait_over)
                self._keep_alive_if_needed()
                return
            case Supply(source, message):
                served_replies.read_from(flow, source, self._socket_lost)
                flow.request = self._upstream_request(Send(message), Transport.BRIDGE)
            case Send():
                flow.request = self._upstream_request(dispatch, Transport.HTTP)
        self._channel.client_request = self._client_request
        if self._runtime.reports.has_ui:
            with faults.contained():
                ui.sending(flow, self._client_request, self.driver.attempt.record(), self._place)

    def _upstream_request(self, send: Send, transport: Transport) -> http.Request:
        client = self._client_request
        if not client.raw_content:  # There is no body, or mitmproxy has streamed it already.
            return client
        translated = send.translated
        if translated and not translated.target.startswith("/"):
            return messages.to_another_server(client, translated)
        request = flows.twin(client)
        if translated:
            request.path = translated.target
            request.headers["content-type"] = translated.content_type
        if translated or transport is Transport.BRIDGE:
            request.headers.pop("content-encoding", None)
        if send.body is not client.raw_content:
            flows.set_body(request, send.body)
        if self.driver.exchange.streamed:  # Compression makes some servers hold events back.
            request.headers["accept-encoding"] = "identity"
        return request

    def _socket_lost(self) -> None:
        self._emit(self._run_now(self.driver.see_lost_socket()))

    def _wait_over(self) -> None:
        self._run_now(self.driver.see_wait_over(self._begin))

    def _keep_alive_if_needed(self) -> None:
        if not self._is_keeping_alive and self.driver.needs_keepalive:
            self._is_keeping_alive = True
            self._channel.commands.append(stream.Beside(self._keep_alive))

    async def _keep_alive(self) -> None:
        await self._runtime.services.sleep(keep_alive.EVERY)
        self._is_keeping_alive = False
        await self._run(self.driver.keep_alive())
        self._keep_alive_if_needed()

    # The reply.

    async def see_head(self) -> None:
        flow = self._flow
        flow.request = self._client_request
        self._last_heard = time.monotonic()
        if flow.response and flow.response.raw_content is None:
            # The upstream's connection goes on reading the original's framing headers.
            flow.response = flows.twin(flow.response)
            await self._run(self.driver.see_head(_head_of(flow.response)))

    def open_reply(self) -> None:
        """Install the stream callback, or have the reply buffered."""
        response = self._flow.response
        if response is None or response.raw_content is not None:
            return
        streaming = self.driver.open(_head_of(response))
        if not (streaming and streaming.continues):
            self._filter = filters.of(response)
            self._stream_head = None
        if streaming is None:
            # mitmproxy would answer 502 in place of a buffered reply that is cut on purpose.
            response.stream = served_replies.breaks_off(self._flow)
            self._channel.commands.append(stream.OnLargeReply(self._see_large_reply))
            return
        _fit_headers(response, streaming)
        self._stream(response)
        if streaming.held:
            self._head_released = asyncio.Event()
            self._channel.commands.append(stream.HoldHead(partial(self._hold, self._head_released)))
        self._keep_alive_if_needed()

    def _stream(self, response: http.Response) -> None:
        if self._stream_head is None:
            self._stream_head = response
            flows.frame(response, self._client_request)
            if self._runtime.reports.wants_bodies:
                limit = self.driver.exchange.config.max_request
                self._copy = StreamCopy(self._flow, response, limit)
        self._is_streaming = True
        self._flow.response = self._stream_head
        self._stream_head.stream = self._see_chunk
        if not (self._filter or self._copy):
            self._channel.commands.append(stream.Shortcut(self._see_chunk, self._skips))

    def _skips(self, chunk: bytes) -> bool:
        self._last_heard = time.monotonic()
        return self.driver.skips(chunk)

    def _see_chunk(self, chunk: bytes) -> list[bytes]:
        self._last_heard = time.monotonic()
        if not chunk:
            return self._without_empty(self._run_now(self.driver.see_end()))
        return self._without_empty(self._run_now(self.driver.see_chunk(chunk)))

    def _without_empty(self, chunks: list[bytes]) -> list[bytes]:
        """The chunks that have bytes.

        An empty chunk would end an HTTP/1 body. It can only be asking for the head.
        """
        if chunks == [b""] and self._head_released:
            self._emit(chunks)
        return [chunk for chunk in chunks if chunk]

    async def _hold(self, released: asyncio.Event) -> None:
        try:
            await asyncio.wait_for(released.wait(), MOST_HOLD)
        except TimeoutError:
            await self._run(self.driver.stop_holding())
            self._keep_alive_if_needed()

    def _release_head(self) -> None:
        if self._head_released:
            self._head_released.set()

    def _see_large_reply(self) -> None:
        response = self._flow.response
        assert response
        self._run_now(self.driver.see_large_body(_head_of(response)))
        if not self.driver.starting_over:
            self._stream(response)

    async def see_reply(self) -> None:
        """Read a reply that was buffered, and edit it. A streamed one has been read already."""
        flow = self._flow
        if flow.response is None:
            return
        if self._is_streaming:  # The client may have hung up, or there was no body.
            clean = not self._channel.client_left
            await self._run(self.driver.see_end(self._why_cut(), clean))
            return
        body = flows.body_of(flow.response, self.driver.exchange.config.max_request)
        await self._run(self.driver.see_body(_head_of(flow.response), body))
        if self._filter and not self.driver.starting_over:
            filters.apply(self._filter, flow, flow.response)

    async def see_error(self) -> None:
        flow = self._flow
        flow.request = self._client_request
        if self._can_wait and flow.killable and flow.error and not self._channel.client_left:
            await self._run(self.driver.see_no_reply(flow.error.msg))
        if not self.driver.starting_over:
            await self._run(self.driver.see_end(self._why_cut(), clean=False))

    def _why_cut(self) -> Cut | None:
        if not (self._flow.error or self._channel.client_left):
            return None
        if flows.timed_out(time.monotonic() - self._last_heard):
            return Cut.IDLE
        if self._channel.client_left or not self._flow.client_conn.connected:
            return Cut.CLIENT_LEFT
        return None

    def stop(self) -> None:
        """End the exchange as mitmproxy exits, and keep its request from still being sent."""
        if self._starting_over:
            self._starting_over.cancel()
        if CHANNEL.get(self._flow):
            self._channel.has_stopped = True
            self._flow.request = self._client_request
        self._can_wait = False
        self._run_now(self.driver.see_end(Cut.RELAY_STOPPED, clean=False))

    def finish(self, report: bool) -> None:
        """Let go of everything, and report the exchange."""
        self._channel.commands.append(stream.Forget())
        self._release_head()
        record = self.driver.finish()
        truncated = None
        if self._stream_head:
            self._stream_head.stream = True
        if self._copy and self._flow.response is self._stream_head:
            truncated = self._copy.close()
        reports = self._runtime.reports
        if report and self._turn is None and background.runs_on(record):
            reports.add_background(record, self._place, self._flow, truncated)
        elif report:
            turn = self._turn or reports.tracker.count(self._place, record)
            reports.add(record, reports.tracker.amend(turn, record), self._flow, truncated)
            if reports.has_ui:
                ui.reported(self._flow, record)

    # The driver's commands.

    async def _run(self, commands: Commands) -> None:
        for command in commands:
            if isinstance(command, Wait):
                await command.work()
            else:
                self._emit(self._take(command))

    def _run_now(self, commands: Commands) -> list[bytes]:
        """Carry out commands where nothing can be awaited. Returns the chunks for the client."""
        chunks: list[bytes] = []
        for command in commands:
            if not isinstance(command, Wait):
                chunks += self._take(command)
                continue
            work = worker.start(command.work())
            if self._can_wait and not work.done():
                self._channel.commands.append(stream.Block(partial(self._resume, work, commands)))
                break
        return chunks

    async def _resume(self, work: Awaitable[None], commands: Commands) -> None:
        await work
        await self._run(commands)

    def _emit(self, chunks: list[bytes]) -> None:
        if not self._channel.client_left:
            for chunk in chunks:
                self._channel.commands.append(stream.Emit(chunk))

    def _take(self, command: Command) -> list[bytes]:
        flow = self._flow
        match command:
            case Write(data, last):
                return self._write(data, last)
            case End(record):
                is_complete = record.outcome and record.outcome.result is Result.COMPLETED
                if is_complete or not background.runs_on(record):
                    self._turn = self._runtime.reports.count(self._place, record)
                if self._is_streaming:
                    self._channel.commands.append(stream.AllowHangUp())
            case Edit(body) if flow.response:
                flows.set_body(flow.response, body)
            case Translate(reply) if flow.response:
                flow.response = messages.translated_reply(flow.response, reply)
            case StartOver(dispatch):
                self._channel.commands.append(stream.Restart(partial(self._start_over, dispatch)))
        return []

    async def _start_over(self, dispatch: Callable[[], Awaitable[Dispatch]]) -> None:
        self._starting_over = asyncio.current_task()
        self._dispatch(await dispatch())
        self._channel.put_back_request(self._flow)
        self._starting_over = None

    def _write(self, data: bytes, last: bool) -> list[bytes]:
        self._release_head()
        chunks = [data]
        if self._filter:
            chunks = filters.passed_through(self._filter, data, last) or [b""]
        if self._copy:
            self._copy.add(b"".join(chunks))
        return chunks


def _head_of(response: http.Response) -> ReplyHead:
    return ReplyHead(response.status_code, response.headers)


def _fit_headers(response: http.Response, streaming: Streaming) -> None:
    if not streaming.as_is:
        response.headers.pop("content-length", None)
    if streaming.translated:
        response.headers.pop("content-encoding", None)
        response.headers["content-type"] = "text/event-stream; charset=utf-8"

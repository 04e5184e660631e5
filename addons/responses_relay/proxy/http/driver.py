"""One HTTP request's way through the relay: translates between its flow and its exchange."""

import time
from collections.abc import Callable

from mitmproxy import ctx, hooks, http

from responses_relay.core.config import Transport
from responses_relay.core.exchange import Exchange
from responses_relay.core.reply.outcome import Cut
from responses_relay.core.reply.stream import Stream
from responses_relay.engine.engine import Engine
from responses_relay.proxy import bugs, flows, tasks
from responses_relay.proxy.addon import Runtime
from responses_relay.proxy.compat.stream import Part
from responses_relay.proxy.report import sinks as journal

_UI_REFRESH = 0.5


async def observe_whole(engine: Engine, exchange: Exchange, response: http.Response) -> bytes:
    """Observe a reply that has all arrived. Returns its body as the client is to get it."""
    raw = response.raw_content or b""
    if flows.is_stream(response, exchange.streamed):
        stream = Stream(exchange, flows.content_coding(response))
        shown = stream.feed(raw)
        while exchange.unsaved and not exchange.refused:
            await engine.save(exchange)
            shown += stream.resume()
        shown += stream.end()
        await engine.save(exchange)
        return shown
    body = flows.body_of(response, exchange.config.max_request)
    reply = exchange.see_reply(response.status_code, body.data)
    await engine.save(exchange)
    return raw if body.data is None else body.encode(exchange.show_reply(body.data, reply))


class Passage:
    def __init__(self, runtime: Runtime, flow: http.HTTPFlow, exchange: Exchange) -> None:
        self.outgoing: http.Request | None = None
        """What to send upstream. None if the reply comes from `next_part` instead."""
        self.exchange = exchange
        self._runtime, self._flow = runtime, flow
        self._stream: Stream | None = None
        self._streaming = self._read = self._left = self._truncated = False
        self._copy: bytearray | None = None
        self._heard = time.monotonic()
        self._next_refresh = float("inf")

    async def prepare(self) -> None:
        """Set either `outgoing` or the flow's response."""
        if error := await self._runtime.engine.admit(self.exchange):
            self._flow.response = flows.error_response(error)
            return
        await self._plan()
        if flows.has_ui():
            journal.annotate(self._flow, self.exchange.report())
            self._next_refresh = 0

    async def _plan(self) -> None:
        self.exchange.plan()
        self._address()

    def _address(self) -> None:
        request = self.outgoing = flows.twin(self._flow.request)
        body = self.exchange.outgoing()
        if body is not self._flow.request.raw_content and body:
            flows.set_body(request, body)
        if self.exchange.streamed:  # Compression makes some servers hold events back.
            request.headers["accept-encoding"] = "identity"

    @property
    def refused(self) -> bool:
        """This attempt is void: `restart`, then send `outgoing` again."""
        return self.exchange.refused

    @property
    def holding(self) -> bool:
        """Not even the reply's headers may go to the client yet."""
        return self.exchange.holding

    @property
    def unsaved(self) -> bool:
        """`save`, then `resume`."""
        return self.exchange.unsaved

    @property
    def settled(self) -> bool:
        """The client has had the event that decides the outcome."""
        return self.exchange.observer.outcome is not None

    async def save(self) -> None:
        with bugs.contained():
            await self._runtime.engine.save(self.exchange)

    async def restart(self) -> None:
        self._stream, self._copy, self._streaming, self._read = None, None, False, False
        await self.save()
        await self._replan()

    async def _replan(self) -> None:
        self.exchange.restart(Transport.HTTP)
        self._address()

    async def next_part(self) -> Part:
        """The next part of a reply that has no HTTP upstream: its headers, some bytes, its end."""
        return None

    def substitute(self, problem: str) -> http.Response | None:
        """A reply in place of mitmproxy's error page, for an upstream that gave none."""
        return None

    def client_left(self) -> None:
        self._left = True

    def see_headers(self, response: http.Response) -> None:
        self._heard = time.monotonic()
        self.exchange.see_status(response.status_code)

    def wants_stream(self) -> bool:
        response = self._flow.response
        return bool(response and flows.is_stream(response, self.exchange.streamed))

    def open_stream(self, oversized: bool = False) -> bool:
        """Begin to stream the reply, unless it is one to buffer and not `oversized`."""
        response, exchange = self._flow.response, self.exchange
        assert response
        if self.wants_stream():
            self._stream = Stream(exchange, flows.content_coding(response))
            if exchange.edits_reply:
                response.headers.pop("content-length", None)
        elif oversized:
            exchange.refuse("its reply is over relay_max_request")
            exchange.see_reply(response.status_code, None)
        else:
            return False
        # Without framing, an HTTP/1 client could not tell a cut from the end.
        if self._flow.request.is_http11 and "content-length" not in response.headers:
            response.headers.setdefault("transfer-encoding", "chunked")
            if response.is_http10:
                response.http_version = "HTTP/1.1"
        self._streaming = True
        self._copy = bytearray() if self._runtime.journal.wants_bodies else None
        return True

    def feed(self, chunk: bytes) -> bytes:
        """What to send the client now."""
        self._heard = time.monotonic()
        return self._through(Stream.feed, chunk) if self._stream else self._sent(chunk)

    def resume(self) -> bytes:
        return self._through(Stream.resume) if self._stream else b""

    def end_stream(self, clean: bool) -> bytes:
        cut = None if clean else self._why_cut()
        return self._through(Stream.end, cut, clean) if self._stream else b""

    def _through(self, step: Callable[..., bytes], *arguments: object) -> bytes:
        assert self._stream
        try:
            data = step(self._stream, *arguments)
        except Exception as error:
            bugs.report(error)
            data = self._stream.give_up()
        return self._sent(data)

    def _sent(self, data: bytes) -> bytes:
        if self._copy is not None and not self._truncated:
            room = self.exchange.config.max_request - len(self._copy)
            self._copy += data[:room]
            self._truncated = len(data) > room
            if data and self._heard >= self._next_refresh and self._flow.response:
                # Less often as it grows, since the UI renders all of it each time.
                self._next_refresh = self._heard + _UI_REFRESH * (1 + len(self._copy) / 500_000)
                self._flow.response.raw_content = bytes(self._copy)
                ctx.master.addons.trigger(hooks.UpdateHook([self._flow]))
        return data

    def stream_callback(self, chunk: bytes) -> list[bytes]:
        """For `response.stream`, when mitmproxy's internals are not at hand to wait for a save."""
        data = self.feed(chunk) if chunk else self.end_stream(clean=True)
        while self.unsaved:
            tasks.start(self.save())
            data += self.resume()
        return [data] if data else []  # An empty chunk would end an HTTP/1 body.

    async def read_whole(self) -> None:
        """Observe and edit a buffered reply, once."""
        response = self._flow.response
        if self._read or self._streaming or self.settled or response is None:
            return
        self._read = True
        with bugs.contained():
            body = await observe_whole(self._runtime.engine, self.exchange, response)
            if self.exchange.edits_reply and body != response.raw_content:
                flows.set_body(response, body)
        self.exchange.refuse("its reply could not be read")

    def _why_cut(self) -> Cut | None:
        if flows.timed_out(self._heard):
            return Cut.IDLE
        return Cut.CLIENT_LEFT if self._left or not self._flow.client_conn.connected else None

    async def finish(self) -> None:
        """Account for the exchange, whichever way its flow has ended."""
        flow, exchange = self._flow, self.exchange
        if not flow.error:
            await self.read_whole()
        self.end_stream(clean=False)
        exchange.end(self._why_cut() or Cut.NO_REPLY)
        await self.save()
        journal.annotate(flow, self._runtime.journal.enter(exchange))
        if self._copy is not None and flow.response:
            flow.response.raw_content = bytes(self._copy)
            flow.metadata["relay"]["truncated"] = self._truncated
        if recorder := self._runtime.journal.recorder:
            recorder.add(flow, exchange.config.max_request)

"""One HTTP request on a socket of the bridge's. Its reply goes on as if it came over HTTP."""

import asyncio
import codecs
from collections.abc import Callable
from functools import partial

from mitmproxy import http
from websockets.exceptions import ConnectionClosed

from responses_relay.api import faults, flows, worker
from responses_relay.api.config import Transport
from responses_relay.delta.plan import Socket
from responses_relay.exchange.commands import Send
from responses_relay.exchange.exchange import Exchange
from responses_relay.exchange.socket_reply import LOST, ReplyHead, SocketLost, SocketReply
from responses_relay.proxy.bridge import dial
from responses_relay.proxy.bridge.link import Link
from responses_relay.proxy.compat import master
from responses_relay.proxy.control import Part
from responses_relay.proxy.runtime import Runtime
from responses_relay.storage.notes import Notes

_DETAILS_WAIT = 0.5
_NO_HEAD = ReplyHead(0, {})


class BridgedTurn:
    def __init__(
        self, runtime: Runtime, flow: http.HTTPFlow, exchange: Exchange, lost: Callable[[], None]
    ) -> None:
        """`lost` is called if a socket closes before the upstream has begun the turn."""
        assert runtime.sockets
        self.head = _NO_HEAD
        """Of the current attempt's reply."""
        self._engine, self._sockets = runtime.engine, runtime.sockets
        self._flow, self._exchange, self._lost = flow, exchange, lost
        self._link: Link | None = None
        self._new_sockets_lost = 0
        self._unsent: bytes | None = None
        self._reply = SocketReply(False, 0, {})

    async def start(self) -> Send | None:
        """The first attempt, or None if it is to use HTTP."""
        exchange, checkpoints = self._exchange, self._exchange.checkpoints_for_bridge
        if not (checkpoints and (server := await dial.server_for(self._flow))):
            return None
        self._link = await self._sockets.claim(checkpoints)
        if not self._link and self._fits():
            self._link = await self._sockets.open(self._flow, server, exchange)
        if not self._link:
            return None
        socket = Socket(checkpoints=self._link.place.checkpoints)
        await self._engine.await_evidence(exchange, socket)
        send = await worker.run(partial(exchange.start, Transport.BRIDGE, socket), exchange.large)
        if self._fits(send.body):
            return self._prepare(self._link, send)
        self.release({})
        return None

    async def resend(self) -> Send | None:
        """The second attempt gets a new socket. If that is lost as well, the third uses HTTP."""
        exchange, self.head = self._exchange, _NO_HEAD
        self.release({})
        if self._new_sockets_lost == 2:  # Or every turn would be uploaded three times.
            self._sockets.use_http(exchange.caller.digest, "two closed at their first message")
        bridged = exchange.transport is Transport.BRIDGE and len(exchange.sent) == 1
        if bridged and self._fits() and (server := await dial.server_for(self._flow)):
            self._link = await self._sockets.open(self._flow, server, exchange)
        if not (link := self._link):
            return None
        step = partial(exchange.resend, Transport.BRIDGE)
        return self._prepare(link, await worker.run(step, exchange.large))

    def _fits(self, message: bytes | None = None) -> bool:
        """Whether the upstream takes a message of this size, or else of the whole request's."""
        request = self._exchange.request
        size = len(message or (request.document.data if request else b""))
        return size <= self._sockets.largest_message(self._exchange.caller.digest)

    def _prepare(self, link: Link, send: Send) -> Send:
        self._unsent, exchange = send.body.removeprefix(codecs.BOM_UTF8), self._exchange
        self._reply = SocketReply(exchange.streamed, exchange.config.max_request, link.headers())
        return send

    async def next_parts(self) -> list[Part]:
        """None at all if the attempt is over, or was lost."""
        link, reply = self._link, self._reply
        try:
            parts = await self._receive(link, reply) if link else []
        except SocketLost:
            if link and link is self._link:
                self._new_sockets_lost += not link.place.checkpoints
                self._lost()
            return []
        except Exception as error:
            faults.report(error)
            parts = reply.cut()
        if link is not self._link:
            return []
        return [self._head(p) if isinstance(p, ReplyHead) else p for p in parts] or [LOST.message]

    async def _receive(self, link: Link, reply: SocketReply) -> list[ReplyHead | bytes | None]:
        try:
            if message := self._unsent:
                self._unsent = None
                # mitmproxy's own timeout is off while a stream waits for us.
                await link.send(message, flows.idle_limit())
            await master.drain(self._flow)
            while True:
                async with asyncio.timeout(_DETAILS_WAIT if reply.awaits_details else None):
                    if parts := reply.feed(await link.receive(), link.waited):
                        return parts
        except TimeoutError:
            return reply.cut()
        except ConnectionClosed as closed:
            self._sockets.learn_from(closed, link, self._exchange.caller.digest)
            return reply.cut() if link.timed_out else reply.lost()

    def _head(self, head: ReplyHead) -> http.Response:
        self.head = head
        response = http.Response.make(head.status, b"", dict(head.headers))
        response.raw_content = None
        del response.headers["content-length"]
        return response

    def release(self, checkpoints: Notes) -> None:
        """Without a checkpoint the socket is closed, which stops the upstream's work."""
        if link := self._link:
            self._link = None
            self._sockets.release(link, checkpoints)

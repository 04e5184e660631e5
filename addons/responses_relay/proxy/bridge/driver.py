"""An HTTP request that is carried over an upstream WebSocket (`relay_bridge`)."""

import asyncio
import codecs
from collections import deque

from mitmproxy import http
from websockets.exceptions import ConnectionClosed

from responses_relay.core.config import Transport
from responses_relay.core.delta.misses import Cause, Miss
from responses_relay.core.exchange import Exchange
from responses_relay.core.reply.from_socket import LOST, Head, Translation
from responses_relay.proxy import bugs, flows
from responses_relay.proxy.addon import Runtime
from responses_relay.proxy.bridge.pool import Link, Pool
from responses_relay.proxy.compat import stream as internals
from responses_relay.proxy.compat.stream import Broken, Part
from responses_relay.proxy.http.driver import Passage

_DETAILS_WAIT = 0.5


class BridgedPassage(Passage):
    def __init__(
        self, runtime: Runtime, flow: http.HTTPFlow, exchange: Exchange, pool: Pool
    ) -> None:
        super().__init__(runtime, flow, exchange)
        self._pool = pool
        self._link: Link | None = None
        self._unsent: bytes | None = None
        self._translation = Translation(exchange)
        self._parts: deque[Head | bytes] = deque()
        self._lost = False
        self._attempts = 1
        self._idle_limit = flows.idle_limit()

    async def _plan(self) -> None:
        if (candidates := self.exchange.bridge_candidates()) is not None:
            self._link = await self._pool.claim(candidates) or await self._dial()
        self.exchange.transport = Transport.BRIDGE if self._link else Transport.HTTP
        self.exchange.plan(self._link.checkpoints if self._link else None)
        self._address()

    async def _dial(self) -> Link | None:
        config = self.exchange.config
        largest = max(config.max_event, config.max_request)
        return await self._pool.open(self._flow, self.exchange.caller.digest, largest)

    def _address(self) -> None:
        if self._link is None:
            super()._address()
            return
        self.outgoing = None
        self._unsent = self.exchange.outgoing().removeprefix(codecs.BOM_UTF8)
        self._translation = Translation(self.exchange)
        self._parts.clear()

    @property
    def refused(self) -> bool:
        return self._lost or self.exchange.refused

    async def _replan(self) -> None:
        """The second attempt gets a new socket. If that is lost as well, the third uses HTTP."""
        miss = Miss.of(Cause.SOCKET_LOST, "resent") if self._lost else None
        self._let_go()
        self._lost, self._attempts = False, self._attempts + 1
        if self.exchange.transport is Transport.BRIDGE and self._attempts == 2 and not self._left:
            self._link = await self._dial()
        self.exchange.restart(Transport.BRIDGE if self._link else Transport.HTTP, miss)
        self._address()

    async def next_part(self) -> Part:
        translation = self._translation
        try:
            while self._link and not (self._parts or translation.ended or self.refused):
                self._parts += translation.feed(await self._receive(self._link))
        except ConnectionClosed:
            self._lost = not (translation.accepted or translation.begun)
        except TimeoutError:
            pass
        except Exception as error:
            bugs.report(error)
        if self.refused:
            return None
        if not translation.begun:
            self._parts += translation.whole(LOST.status, LOST.body())
        elif not (self._parts or translation.ended or translation.errored):
            return Broken(LOST.message)
        part = self._parts.popleft() if self._parts else None
        return _response(part) if isinstance(part, Head) else part

    async def _receive(self, link: Link) -> bytes:
        # mitmproxy's own timeout is off while a stream waits for us.
        async with asyncio.timeout(
            _DETAILS_WAIT if self._translation.errored else self._idle_limit
        ):
            if self._unsent is not None:
                message, self._unsent = self._unsent, None
                await link.socket.send(message, text=True)
            await internals.drain(self._flow)
            return await link.socket.recv(decode=False)

    def client_left(self) -> None:
        super().client_left()
        self._let_go()

    def end_stream(self, clean: bool) -> bytes:
        rest = super().end_stream(clean)
        self._let_go()
        return rest

    async def finish(self) -> None:
        self._let_go()
        await super().finish()

    def _let_go(self) -> None:
        """Without a checkpoint the socket is closed, which stops the upstream's work."""
        continuation = self.exchange.continuation
        if self._link and continuation:
            self._pool.release(self._link, continuation.socket_notes)
            self._link = None


def _response(head: Head) -> http.Response:
    kind = "text/event-stream; charset=utf-8" if head.streamed else "application/json"
    response = http.Response.make(head.status, b"", {"content-type": kind})
    response.raw_content = None
    del response.headers["content-length"]
    return response

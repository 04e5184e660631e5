"""The bridge's sockets: opening them, watching the idle ones, and what each upstream allows."""

import asyncio
import logging
import math
import time
from contextlib import suppress

from mitmproxy import connection, http
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.frames import CloseCode
from websockets.protocol import State

from responses_relay.api import worker
from responses_relay.api.events import Event
from responses_relay.api.lru import Lru
from responses_relay.delta.checkpoints import Checkpoints
from responses_relay.delta.pool import Pool, PooledSocket
from responses_relay.exchange.exchange import Exchange
from responses_relay.proxy.bridge.dial import dial
from responses_relay.proxy.bridge.link import Link
from responses_relay.storage.notes import Notes

logger = logging.getLogger(__name__)

REFUSAL_MEMORY = 300
# For an upstream that is busy or unreachable, rather than without sockets.
TROUBLE_MEMORY = 15
_LIMIT_HEADER = "x-codex-websocket-max-message-bytes"


class Sockets:
    def __init__(self) -> None:
        self.pool = Pool(time.monotonic, self._close)
        self._links: dict[PooledSocket, Link] = {}
        self._watchers: dict[PooledSocket, asyncio.Task[None]] = {}
        self._http_until: Lru[bytes, float] = Lru(4096)
        self._largest: Lru[bytes, int] = Lru(4096)
        self._closed = False

    async def claim(self, checkpoints: Checkpoints) -> Link | None:
        """Take the idle socket that a request continues on."""
        await worker.attempt(lambda: self.pool.find(checkpoints))
        if not (place := self.pool.claim(checkpoints)):
            return None
        link, watcher = self._links[place], self._watchers.pop(place)
        watcher.cancel()
        await asyncio.wait([watcher])  # Only one task may read a socket.
        if link.socket.state is State.OPEN:
            return link
        self.pool.discard(place)
        return None

    async def open(
        self, flow: http.HTTPFlow, server: connection.Server, exchange: Exchange
    ) -> Link | None:
        """A new socket, or None if the request should use plain HTTP."""
        caller, config = exchange.caller.digest, exchange.config
        if self._closed or self._uses_http(caller):
            return None
        if not (place := self.pool.add(exchange.is_first_turn)):
            return None
        try:
            socket = await dial(flow, server, max(config.max_event, config.max_request))
            link = self._links[place] = Link(socket, place)
        except (OSError, ValueError, WebSocketException) as error:
            status = error.response.status_code if isinstance(error, InvalidStatus) else 0
            pause = REFUSAL_MEMORY if 0 < status < 500 and status != 429 else TROUBLE_MEMORY
            # Not the error's own text, which may quote the URL and its keys.
            self.use_http(caller, f"HTTP {status}" if status else type(error).__name__, pause)
            return None
        finally:
            if place not in self._links:
                self.pool.discard(place)
        if (limit := link.headers().get(_LIMIT_HEADER, "")).isdecimal():
            self._largest.put(caller, int(limit[:15]))
        return link

    def _uses_http(self, caller: bytes) -> bool:
        return (self._http_until.get(caller) or 0) > time.monotonic()

    def use_http(self, caller: bytes, cause: str, pause: int = REFUSAL_MEMORY) -> None:
        if not self._uses_http(caller):
            logger.warning(f"relay: the bridge got no socket ({cause}); using HTTP for {pause} s.")
        self._http_until.put(caller, time.monotonic() + pause)

    def largest_message(self, caller: bytes) -> float:
        return self._largest.get(caller) or math.inf

    def learn_from(self, closed: ConnectionClosed, link: Link, caller: bytes) -> None:
        if closed.rcvd and closed.rcvd.code == CloseCode.MESSAGE_TOO_BIG and not _we_began(closed):
            # The true limit may be lower still, and a history only grows.
            self._largest.put(caller, int(min(self.largest_message(caller), link.last_size * 0.9)))

    def release(self, link: Link, checkpoints: Notes) -> None:
        """Keep a socket for the turn that continues from these checkpoints, or else close it."""
        link.rest()
        if life := self.pool.release(link.place, {} if self._closed else checkpoints):
            self._watchers[link.place] = asyncio.get_running_loop().create_task(
                self._watch(link, life)
            )

    async def _watch(self, link: Link, life: float) -> None:
        await asyncio.sleep(0)  # So that it is among the watchers before it can end.
        with suppress(TimeoutError, ConnectionClosed):
            async with asyncio.timeout(life):
                while Event.read(await link.receive()).kind != "error":
                    pass
        del self._watchers[link.place]
        self.pool.discard(link.place)

    def _close(self, place: PooledSocket) -> None:
        if watcher := self._watchers.pop(place, None):
            watcher.cancel()
        if link := self._links.pop(place, None):
            worker.start(link.socket.close())

    def close(self) -> None:
        """Close the idle sockets now, and the others as their turns end."""
        self._closed = True
        self.pool.discard_idle()


def _we_began(closed: ConnectionClosed) -> bool:
    return closed.rcvd_then_sent is False

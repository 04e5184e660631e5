"""One upstream socket, and the watch for its going silent."""

import asyncio
import re
import time
from collections.abc import AsyncIterator
from contextlib import suppress

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from responses_relay.api import worker
from responses_relay.delta.pool import PooledSocket

# A connection can die without a word while it is idle, as when a NAT forgets it. A slow model
# says nothing either, so it is an unanswered ping that decides.
PING_AFTER, PONG_WITHIN = 2.0, 5.0
_FRAGMENT = 256 * 1024
_OF_ONE_MOMENT = re.compile(
    r"date|set-cookie|x-codex-(turn-state|credits-.*)|x-ratelimit-.*|x-.*-(primary|secondary)-.*"
)


class Link:
    def __init__(self, socket: ClientConnection, place: PooledSocket) -> None:
        self.socket, self.place = socket, place
        self.last_size = 0
        self.timed_out = False
        self._turns = 0
        self._sent = self._heard = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def headers(self) -> dict[str, str]:
        """Of the reply to the upgrade. After the first turn, only those that stay true."""
        given = self.socket.response.headers.raw_items() if self.socket.response else ()
        pairs = ((name.lower(), value) for name, value in given)
        return {k: v for k, v in pairs if not (self._turns and _OF_ONE_MOMENT.fullmatch(k))}

    @property
    def waited(self) -> float:
        """From the turn's request to the latest message."""
        return self._heard - self._sent

    async def send(self, message: bytes, idle_limit: float) -> None:
        self.last_size = len(message)
        self._sent = self._heard = time.monotonic()
        self._watch(min(PING_AFTER, idle_limit) if self._turns else idle_limit, idle_limit)
        self._turns += 1
        large = len(message) > 4 * _FRAGMENT
        await self.socket.send(_fragments(message) if large else message, text=True)

    async def receive(self) -> bytes:
        data = await self.socket.recv(decode=False)
        self._heard = time.monotonic()
        return data

    def rest(self) -> None:
        """The turn is over."""
        if self._timer:
            self._timer.cancel()

    def _watch(self, delay: float, idle_limit: float) -> None:
        def look() -> None:
            if (silence := time.monotonic() - self._heard) >= idle_limit:
                self.timed_out = True
                self.socket.transport.abort()
                return
            # A ping would wait behind a large message on a slow line.
            if not self.waited and self.last_size <= 4 * _FRAGMENT:
                worker.start(self._ping(self._sent))
            self._watch(idle_limit - silence, idle_limit)

        self._timer = asyncio.get_running_loop().call_later(delay, look)

    async def _ping(self, sent: float) -> None:
        with suppress(TimeoutError, ConnectionClosed):
            async with asyncio.timeout(PONG_WITHIN):
                await (await self.socket.ping())
                return
        if self._heard == sent:
            self.socket.transport.abort()


async def _fragments(message: bytes) -> AsyncIterator[bytes]:
    """Compressing and masking it in one piece would hold up every other stream."""
    for start in range(0, len(message), _FRAGMENT):
        yield message[start : start + _FRAGMENT]
        await asyncio.sleep(0)

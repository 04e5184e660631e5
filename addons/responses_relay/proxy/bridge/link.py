"""One upstream socket: its messages, and the watches for its going silent or closing while idle."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode
from websockets.protocol import State

from responses_relay import flows
from responses_relay.api.events import Event
from responses_relay.exchange.bridge import SocketClosed
from responses_relay.support import worker

# A connection can die without a word while it is idle, as when a NAT forgets it. A slow model
# says nothing either, so it is an unanswered ping that decides.
PING_AFTER = 2.0
PONG_WITHIN = 5.0
_FRAGMENT = 256 * 1024
_LARGE_MESSAGE = 4 * _FRAGMENT
_OF_ONE_MOMENT = re.compile(
    r"date|set-cookie|x-codex-(turn-state|credits-.*)|x-ratelimit-.*|x-.*-(primary|secondary)-.*"
)


class WebSocketLink:
    def __init__(self, socket: ClientConnection) -> None:
        self._socket = socket
        self._turns = 0
        self._has_rested = False
        self._last_size = 0
        self._sent_at = 0.0
        self._heard_at = 0.0
        self._timed_out = False
        self._timer: asyncio.TimerHandle | None = None
        self._resting: asyncio.Task[None] | None = None

    @property
    def waited(self) -> float:
        return self._heard_at - self._sent_at

    def headers(self) -> dict[str, str]:
        assert self._socket.response
        headers = {name.lower(): value for name, value in self._socket.response.headers.raw_items()}
        if not self._turns:
            return headers
        return {name: headers[name] for name in headers if not _OF_ONE_MOMENT.fullmatch(name)}

    def cookies_set(self) -> set[str]:
        assert self._socket.response
        cookies = self._socket.response.headers.get_all("set-cookie")
        return {cookie.partition("=")[0].strip() for cookie in cookies}

    async def send(self, message: bytes) -> None:
        self._last_size = len(message)
        self._sent_at = time.monotonic()
        self._heard_at = self._sent_at
        # mitmproxy's own timeout is off while a stream waits for us.
        limit = flows.idle_limit()
        if self._has_rested:
            self._watch(min(PING_AFTER, limit), limit)
        else:
            self._watch(limit, limit)
        self._turns += 1
        try:
            if len(message) > _LARGE_MESSAGE:
                await self._socket.send(_fragments(message), text=True)
            else:
                await self._socket.send(message, text=True)
        except ConnectionClosed as closed:
            raise self._why(closed) from None

    async def receive(self, within: float | None) -> bytes:
        if within is not None:
            return await asyncio.wait_for(self.receive(None), within)
        try:
            data = await self._socket.recv(decode=False)
        except ConnectionClosed as closed:
            raise self._why(closed) from None
        self._heard_at = time.monotonic()
        return data

    def _why(self, closed: ConnectionClosed) -> SocketClosed:
        we_began = closed.rcvd_then_sent is False
        too_large = closed.rcvd is not None and closed.rcvd.code == CloseCode.MESSAGE_TOO_BIG
        return SocketClosed(self._timed_out, too_large and not we_began)

    def _watch(self, delay: float, limit: float) -> None:
        self._timer = asyncio.get_running_loop().call_later(delay, self._look, limit)

    def _look(self, limit: float) -> None:
        silent_for = time.monotonic() - self._heard_at
        if silent_for >= limit:
            self._timed_out = True
            self._socket.transport.abort()
            return
        # A ping would wait behind a large message on a slow line.
        if not self.waited and self._last_size <= _LARGE_MESSAGE:
            worker.start(self._ping(self._sent_at))
        self._watch(limit - silent_for, limit)

    async def _ping(self, sent_at: float) -> None:
        with suppress(TimeoutError, ConnectionClosed):
            async with asyncio.timeout(PONG_WITHIN):
                await (await self._socket.ping())
                return
        if self._heard_at == sent_at:
            self._socket.transport.abort()

    def rest(self, seconds: float, ended: Callable[[], None]) -> None:
        self._stop_watching()
        self._has_rested = True
        self._resting = asyncio.get_running_loop().create_task(self._rest(seconds, ended))

    async def _rest(self, seconds: float, ended: Callable[[], None]) -> None:
        await asyncio.sleep(0)  # The turn's own reader may still be waking up.
        with suppress(TimeoutError, SocketClosed):
            async with asyncio.timeout(seconds):
                while Event.read(await self.receive(None)).kind != "error":
                    pass
        self._resting = None
        ended()

    async def wake(self) -> bool:
        resting = self._resting
        self._stop_watching()
        if resting:
            await asyncio.wait([resting])  # Only one task may read a socket.
        return self._socket.state is State.OPEN

    def _stop_watching(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._resting:
            self._resting.cancel()
        self._timer = None
        self._resting = None

    def close(self) -> None:
        self._stop_watching()
        worker.start(self._socket.close())


async def _fragments(message: bytes) -> AsyncIterator[bytes]:
    """Compressing and masking it in one piece would hold up every other stream."""
    for start in range(0, len(message), _FRAGMENT):
        yield message[start : start + _FRAGMENT]
        await asyncio.sleep(0)

"""The bridge's upstream sockets: one for each live conversation, found by its checkpoint.

Checkpoint keys start with the caller, so a socket is never offered to another one.
"""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from mitmproxy import http
from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.protocol import State

from responses_relay.core.lru import Lru
from responses_relay.core.notes import Notes
from responses_relay.core.reply.observer import type_of
from responses_relay.core.wire import jsontext
from responses_relay.proxy import tasks
from responses_relay.proxy.bridge.dial import dial

logger = logging.getLogger(__name__)

MOST_SOCKETS = 256
# Upstreams close a socket after 60 minutes, and a turn that starts on it needs time to end.
RETIRE_AFTER = 45 * 60
REFUSAL_MEMORY = 300
# For an upstream that is busy or unreachable, rather than without sockets.
TROUBLE_MEMORY = 15


@dataclass(eq=False)
class Link:
    socket: ClientConnection
    opened: float = field(default_factory=time.monotonic)
    checkpoints: Notes = field(default_factory=dict)
    watcher: asyncio.Task[None] | None = None


class Pool:
    def __init__(self) -> None:
        self.idle_seconds = 300
        self._open: set[Link] = set()
        self._dialing = 0
        self._idle: dict[bytes, Link] = {}  # Longest idle first.
        self._http_until: Lru[bytes, float] = Lru(4096)
        self._closed = False

    async def claim(self, keys: Sequence[bytes]) -> Link | None:
        """Take the idle socket that holds the first of these checkpoints."""
        link = next((self._idle[key] for key in keys if key in self._idle), None)
        if link is None:
            return None
        if watcher := self._wake(link):
            await asyncio.wait([watcher])  # Only one task may read a socket.
        if link.socket.state is State.OPEN:
            return link
        self.discard(link)
        return None

    async def open(self, flow: http.HTTPFlow, caller: bytes, largest: int) -> Link | None:
        """A new socket, or None if the request should use plain HTTP."""
        if self._closed or (self._http_until.get(caller) or 0) > time.monotonic():
            return None
        if len(self._open) + self._dialing >= MOST_SOCKETS:
            if not self._idle:
                return None
            self.discard(next(iter(self._idle.values())))
        self._dialing += 1
        try:
            link = Link(await dial(flow, largest))
        except (OSError, ValueError, WebSocketException) as error:
            status = error.response.status_code if isinstance(error, InvalidStatus) else 0
            pause = REFUSAL_MEMORY if 0 < status < 500 and status != 429 else TROUBLE_MEMORY
            if (self._http_until.get(caller) or 0) <= time.monotonic():
                # Not the error's own text, which may quote the URL and its keys.
                cause = f"HTTP {status}" if status else type(error).__name__
                logger.warning(
                    f"relay: the bridge got no socket ({cause}); using HTTP for {pause} s."
                )
            self._http_until.put(caller, time.monotonic() + pause)
            return None
        finally:
            self._dialing -= 1
        self._open.add(link)
        return link

    def release(self, link: Link, checkpoints: Notes) -> None:
        """Keep a socket for the turn that continues from one of these checkpoints."""
        life = min(self.idle_seconds, link.opened + RETIRE_AFTER - time.monotonic())
        if self._closed or not checkpoints or life <= 0 or link not in self._open:
            self.discard(link)
            return
        for twin in {self._idle[key] for key in checkpoints if key in self._idle}:
            self.discard(twin)
        link.checkpoints = checkpoints
        self._idle |= dict.fromkeys(checkpoints, link)
        link.watcher = asyncio.create_task(self._watch(link, life))

    async def _watch(self, link: Link, life: float) -> None:
        with suppress(TimeoutError, ConnectionClosed):
            async with asyncio.timeout(life):
                while (
                    type_of(jsontext.load_object(await link.socket.recv(decode=False)) or {})
                    != "error"
                ):
                    pass
        link.watcher = None
        self.discard(link)

    def _wake(self, link: Link) -> asyncio.Task[None] | None:
        for key in link.checkpoints:
            if self._idle.get(key) is link:
                del self._idle[key]
        watcher, link.watcher = link.watcher, None
        if watcher:
            watcher.cancel()
        return watcher

    def discard(self, link: Link) -> None:
        """Close a socket, which also stops whatever the upstream is doing on it."""
        self._wake(link)
        if link in self._open:
            self._open.remove(link)
            tasks.start(link.socket.close())

    def close(self) -> None:
        """Close the idle sockets now, and the others as their turns end."""
        self._closed = True
        for link in set(self._idle.values()):
            self.discard(link)

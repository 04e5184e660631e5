"""Carrying HTTP requests over upstream WebSockets (`relay_bridge`): which socket, and when none."""

import codecs
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Protocol

from responses_relay.api import worker
from responses_relay.api.config import Transport
from responses_relay.api.events import Lost
from responses_relay.api.lru import Lru
from responses_relay.delta.checkpoints import Checkpoints
from responses_relay.delta.plan import Plan, Socket
from responses_relay.delta.pool import Pool, PooledSocket
from responses_relay.exchange.admission import Admitted
from responses_relay.exchange.attempt import Attempt, first_attempt
from responses_relay.exchange.commands import Send, Supply
from responses_relay.exchange.services import Services
from responses_relay.exchange.socket_reply import LOST, SocketLost, SocketReply
from responses_relay.exchange.sources import BrokenOff, ReplyPart
from responses_relay.storage.notes import Notes

REFUSAL_MEMORY = 300
TROUBLE_MEMORY = 15
"""For an upstream that is busy or unreachable, rather than without sockets."""
_LIMIT_HEADER = "x-codex-websocket-max-message-bytes"
_DETAILS_WAIT = 0.5
_MOST_CALLERS = 4096


class NoSocket(Exception):
    """`cause` never quotes the URL, which may hold a key. `status` is 0 if no reply came."""

    def __init__(self, cause: str, status: int = 0) -> None:
        self.cause = cause
        self.status = status


class SocketClosed(Exception):
    def __init__(self, timed_out: bool = False, message_too_large: bool = False) -> None:
        self.timed_out = timed_out
        self.message_too_large = message_too_large


class Link(Protocol):
    """One upstream socket."""

    @property
    def waited(self) -> float:
        """Seconds from the turn's request to the latest message."""

    def headers(self) -> Mapping[str, str]:
        """Of the reply to the upgrade, as far as they hold for the next turn."""

    async def send(self, message: bytes) -> None:
        """Raises `SocketClosed`."""

    async def receive(self, within: float | None) -> bytes:
        """Raises `SocketClosed`, or `TimeoutError`."""

    def rest(self, seconds: float, ended: Callable[[], None]) -> None:
        """Wait for another turn. `ended` is called after so long, or if the socket fails first."""

    async def wake(self) -> bool:
        """End the rest. False if the socket has closed."""

    def close(self) -> None: ...


class Dialer(Protocol):
    """Reaches one request's upstream."""

    async def is_allowed(self) -> bool: ...

    async def dial(self, largest_event: int) -> Link:
        """Raises `NoSocket`."""


class Bridge:
    """The sockets of one relay, and what it has learnt of each caller's upstream."""

    def __init__(self, clock: Callable[[], float], warn: Callable[[str], None]) -> None:
        self.pool = Pool(clock, self._close)
        self.links: dict[PooledSocket, Link] = {}
        self._clock = clock
        self._warn = warn
        self._http_until: Lru[bytes, float] = Lru(_MOST_CALLERS)
        self._largest: Lru[bytes, int] = Lru(_MOST_CALLERS)
        self._unsaid: Lru[bytes, str] = Lru(_MOST_CALLERS)
        self._is_closed = False

    async def claim(self, checkpoints: Checkpoints) -> PooledSocket | None:
        """Take the idle socket that a request continues on."""
        await worker.attempt(partial(self.pool.find, checkpoints))
        place = self.pool.claim(checkpoints)
        if place is None or await self.links[place].wake():
            return place
        self.pool.discard(place)
        return None

    async def open(self, dialer: Dialer, admitted: Admitted) -> PooledSocket | None:
        """A new socket, or None if the request should use plain HTTP."""
        caller = admitted.exchange.caller.digest
        config = admitted.exchange.config
        if self._is_closed or self._uses_http(caller):
            return None
        is_first_turn = not (admitted.request and admitted.request.history.latest_reply())
        place = self.pool.add(is_first_turn)
        if place is None:
            return None
        try:
            self.links[place] = await dialer.dial(max(config.max_event, config.max_request))
        except NoSocket as refusal:
            pause = TROUBLE_MEMORY
            if 0 < refusal.status < 500 and refusal.status != 429:
                pause = REFUSAL_MEMORY
            self.use_http(caller, refusal.cause, pause, warns_later=config.chat_fallback)
            return None
        finally:
            if place not in self.links:
                self.pool.discard(place)
        limit = self.links[place].headers().get(_LIMIT_HEADER, "")
        if limit.isdecimal():
            self._largest.put(caller, int(limit[:15]))
        return place

    def _uses_http(self, caller: bytes) -> bool:
        until = self._http_until.get(caller)
        return until is not None and until > self._clock()

    def use_http(self, caller: bytes, cause: str, pause: int, warns_later: bool = False) -> None:
        if not self._uses_http(caller):
            self._unsaid.put(
                caller, f"the bridge got no socket ({cause}); using HTTP for {pause} s."
            )
        self._http_until.put(caller, self._clock() + pause)
        if not warns_later:
            self.settle_warning(caller, as_chat=False)

    def settle_warning(self, caller: bytes, as_chat: bool) -> None:
        """A server that turns out to have no `/responses` was never going to have a socket."""
        warning = self._unsaid.pop(caller)
        if warning and not as_chat:
            self._warn(warning)

    def largest_message(self, caller: bytes) -> float:
        return self._largest.get(caller) or math.inf

    def was_too_large(self, caller: bytes, size: int) -> None:
        """The true limit may be lower still, and a history only grows."""
        self._largest.put(caller, int(min(self.largest_message(caller), size * 0.9)))

    def release(self, place: PooledSocket, checkpoints: Notes) -> None:
        """Keep a socket for the turn that continues from these checkpoints, or else close it."""
        if self._is_closed:
            checkpoints = {}
        life = self.pool.release(place, checkpoints)
        if life:
            self.links[place].rest(life, partial(self.pool.discard, place))

    def _close(self, place: PooledSocket) -> None:
        link = self.links.pop(place, None)
        if link:
            link.close()

    def close(self) -> None:
        """Close the idle sockets now, and the others as their turns end."""
        self._is_closed = True
        self.pool.discard_idle()


class BridgedRequest:
    """One HTTP request on the bridge, and the source of its reply."""

    def __init__(
        self, services: Services, admitted: Admitted, plan: Plan, bridge: Bridge, dialer: Dialer
    ) -> None:
        self._services = services
        self._admitted = admitted
        self._plan = plan
        self._bridge = bridge
        self._dialer = dialer
        self._caller = admitted.exchange.caller.digest
        self._place: PooledSocket | None = None
        self._reply: SocketReply | None = None
        self._unsent: bytes | None = None
        self._size = 0
        self._new_sockets_lost = 0

    @property
    def has_begun(self) -> bool:
        """Whether the upstream may have started the turn, whatever the head's status."""
        return self._reply is not None and self._reply.head_follows_start

    @property
    def is_overdue(self) -> bool:
        """Whether the head could wait no longer for the turn's first event."""
        return self._reply is not None and self._reply.head_is_overdue

    async def first_attempt(self) -> tuple[Attempt, Supply] | None:
        """None if it is to use HTTP."""
        if not await self._dialer.is_allowed():
            return None
        self._place = await self._bridge.claim(self._plan.checkpoints)
        if self._place is None and self._whole_request_fits():
            self._place = await self._bridge.open(self._dialer, self._admitted)
        place = self._place
        if place is None:
            return None
        socket = Socket(checkpoints=place.checkpoints)
        if self._plan.awaits_echo(socket):
            await self._services.await_echo(self._plan, socket)
        begin = partial(first_attempt, self._services, self._admitted, Transport.BRIDGE, socket)
        attempt, send = await worker.run(begin, self._admitted.large)
        if len(send.body) <= self._bridge.largest_message(self._caller):
            return attempt, self._supply(place, send)
        attempt.withdraw()
        self.release({})
        return None

    async def next_attempt(self, replaced: Attempt) -> tuple[Attempt, Supply] | None:
        """The second attempt gets a new socket. If that is lost as well, the third uses HTTP."""
        self.leave()
        if self._new_sockets_lost == 2:  # Or every turn would be uploaded three times.
            cause = "two closed at their first message"
            self._bridge.use_http(self._caller, cause, REFUSAL_MEMORY)
        is_second = replaced.transport is Transport.BRIDGE and not replaced.earlier
        if is_second and self._whole_request_fits() and await self._dialer.is_allowed():
            self._place = await self._bridge.open(self._dialer, self._admitted)
        place = self._place
        if place is None:
            return None
        again = partial(replaced.again, Transport.BRIDGE)
        attempt, send = await worker.run(again, self._admitted.large)
        return attempt, self._supply(place, send)

    def _whole_request_fits(self) -> bool:
        assert self._admitted.request
        size = len(self._admitted.request.document.data)
        return size <= self._bridge.largest_message(self._caller)

    def _supply(self, place: PooledSocket, send: Send) -> Supply:
        exchange = self._admitted.exchange
        link = self._bridge.links[place]
        self._unsent = send.body.removeprefix(codecs.BOM_UTF8)
        self._size = len(self._unsent)
        self._reply = SocketReply(exchange.streamed, exchange.config.max_request, link.headers())
        return Supply(self, send.body)

    async def next_parts(self) -> Sequence[ReplyPart]:
        place = self._place
        reply = self._reply
        if place is None or reply is None:
            return []
        parts: Sequence[ReplyPart]
        try:
            parts = await self._receive(self._bridge.links[place], reply)
        except SocketLost:
            if not place.checkpoints:
                self._new_sockets_lost += 1
            parts = [Lost()]
        except Exception as error:
            self._services.report_fault(error)
            parts = reply.cut()
        if place is not self._place:  # The attempt was given up meanwhile.
            return []
        return parts or [BrokenOff(LOST.message)]

    async def _receive(self, link: Link, reply: SocketReply) -> list[ReplyPart]:
        try:
            if self._unsent:
                message = self._unsent
                self._unsent = None
                await link.send(message)
            parts: list[ReplyPart] = []
            while not parts:
                within = None
                if reply.awaits_details:
                    within = _DETAILS_WAIT
                parts = reply.feed(await link.receive(within), link.waited)
            return parts
        except TimeoutError:
            return reply.cut()
        except SocketClosed as closed:
            if closed.message_too_large:
                self._bridge.was_too_large(self._caller, self._size)
            if closed.timed_out:
                return reply.cut()
            return reply.lost()

    def leave(self) -> None:
        """The attempt has been given up."""
        self.release({})
        self._reply = None

    def finish(self, as_chat: bool) -> None:
        self.release({})
        self._bridge.settle_warning(self._caller, as_chat)

    def release(self, checkpoints: Notes) -> None:
        """Without a checkpoint the socket is closed, which stops the upstream's work."""
        place = self._place
        self._place = None
        if place:
            self._bridge.release(place, checkpoints)

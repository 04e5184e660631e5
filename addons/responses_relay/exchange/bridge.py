"""Carrying HTTP requests over upstream WebSockets (`relay_bridge`): which socket, and when none."""

import codecs
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Protocol

from responses_relay.api.credentials import Headers
from responses_relay.api.events import Lost, Transport
from responses_relay.delta.bridge_choice import is_new_to_bridge, is_worth_a_socket
from responses_relay.delta.plan import Plan, Socket
from responses_relay.delta.pool import Pool, PooledSocket, spare_key
from responses_relay.exchange import socket_headers
from responses_relay.exchange.admission import Admitted, Exchange
from responses_relay.exchange.attempt import Attempt, first_attempt
from responses_relay.exchange.commands import Send, Supply
from responses_relay.exchange.services import Services
from responses_relay.exchange.socket_pauses import AFTER_REFUSAL, AFTER_TROUBLE
from responses_relay.exchange.socket_reply import LOST, SocketLost, SocketReply
from responses_relay.exchange.sources import BrokenOff, ReplyPart
from responses_relay.storage.state.interface import Notes
from responses_relay.support import worker
from responses_relay.support.lru import Lru
from responses_relay.support.text import some_of

MOST_WAIT = 0.9
"""The seconds that one turn may spend in opening sockets, which leaves it under a second late."""
_LIMIT_HEADER = "x-codex-websocket-max-message-bytes"
_DETAILS_WAIT = 0.5
_MOST_CALLERS = 4096


class NoSocket(Exception):
    """The upstream gave no socket. `cause` never quotes the URL, which may hold a key.

    `for_good` if the upstream seems to have no sockets, rather than passing trouble.
    """

    def __init__(self, cause: str, for_good: bool = False, timed_out: bool = False) -> None:
        self.cause = cause
        self.pause = AFTER_REFUSAL if for_good else AFTER_TROUBLE
        self.timed_out = timed_out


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

    def cookies_set(self) -> Collection[str]:
        """The names of the cookies that the reply to the upgrade set."""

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

    async def dial(self, largest_event: int, within: float, late: Callable[[Link], None]) -> Link:
        """Open a socket within so many seconds, or raise `NoSocket`.

        If it opens after that, `late` gets it.
        """


class Bridge:
    """The sockets of one relay, and what it has learnt of each caller's upstream."""

    def __init__(self, services: Services, warn: Callable[[str], None]) -> None:
        self.pool = Pool(services.clock, self._close)
        self.links: dict[PooledSocket, Link] = {}
        self._pauses = services.socket_pauses
        self._warn = warn
        self._largest: Lru[bytes, int] = Lru(_MOST_CALLERS)
        self._unsaid: Lru[bytes, str] = Lru(_MOST_CALLERS)
        self._is_closed = False

    async def claim(self, place: PooledSocket) -> bool:
        """Take an idle socket for a turn. False if it has closed."""
        if self.pool.claim(place) and await self.links[place].wake():
            return True
        self.pool.discard(place)
        return False

    def differing(self, place: PooledSocket, headers: Headers) -> list[str]:
        """The names of those of a request's headers that keep it off this socket."""
        if place.headers == headers:
            return []
        return socket_headers.differing(place.headers, headers, self.links[place].cookies_set())

    async def open(
        self, dialer: Dialer, exchange: Exchange, headers: Headers, is_new: bool, within: float
    ) -> PooledSocket | None:
        """A new socket, or None if the request should use plain HTTP.

        `is_new` if the conversation has had no socket before.
        """
        caller = exchange.caller.digest
        config = exchange.config
        if self._is_closed or self._pauses.running(caller):
            return None
        spare = self.pool.spare(caller)
        if spare and not self.differing(spare, headers) and await self.claim(spare):
            return spare
        place = self.pool.add(is_new)
        if place is None:
            return None
        largest = max(config.max_event, config.max_request)
        try:
            link = await dialer.dial(largest, within, partial(self._keep_spare, caller, headers))
            self._opened(place, link, caller, headers)
        except NoSocket as refusal:
            self.use_http(caller, refusal, warns_later=config.chat_fallback)
            return None
        finally:
            if place not in self.links:
                self.pool.discard(place)
        return place

    def _opened(self, place: PooledSocket, link: Link, caller: bytes, headers: Headers) -> None:
        self.links[place] = link
        place.headers = headers
        self._pauses.socket_opened(caller)
        limit = link.headers().get(_LIMIT_HEADER, "")
        if limit.isdecimal():
            self._largest.put(caller, int(limit[:15]))

    def _keep_spare(self, caller: bytes, headers: Headers, link: Link) -> None:
        """Keep a socket that opened too late for its turn, for the caller's next."""
        place = self.pool.add(first_turn=False)
        if place is None:
            link.close()
            return
        self._opened(place, link, caller, headers)
        self.release(place, {spare_key(caller): b""})

    def use_http(self, caller: bytes, why: NoSocket, warns_later: bool = False) -> None:
        pause = self._pauses.begin(caller, why.pause, why.timed_out)
        if pause:
            warning = f"the bridge got no socket ({why.cause}); using HTTP for {pause.seconds} s."
            self._unsaid.put(caller, warning)
        if not warns_later:
            self.settle_warning(caller, as_chat=False)

    def settle_warning(self, caller: bytes, as_chat: bool) -> None:
        """Give the warning that waits for this caller, unless its request went by chat.

        A server that turns out to have no `/responses` was never going to have a socket.
        """
        warning = self._unsaid.pop(caller)
        if warning and not as_chat:
            self._warn(warning)

    def largest_message(self, caller: bytes) -> float:
        return self._largest.get(caller) or math.inf

    def was_too_large(self, caller: bytes, size: int) -> None:
        """Lower the caller's largest message to well under this size.

        The true limit may be lower still, and a history only grows.
        """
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
        self._wait_left = MOST_WAIT
        assert admitted.request
        self._headers = socket_headers.for_upgrade(
            admitted.exchange.caller.headers, admitted.request
        )
        self.obstacle = ""
        """Why the request's headers keep it off the bridge, if they do."""

    @property
    def has_begun(self) -> bool:
        """Whether the upstream may have started the turn, whatever the head's status."""
        return self._reply is not None and self._reply.head_follows_start

    @property
    def has_output(self) -> bool:
        return self._reply is not None and self._reply.has_output

    @property
    def is_overdue(self) -> bool:
        """Whether the head could wait no longer for the turn's first event."""
        return self._reply is not None and self._reply.head_is_overdue

    async def first_attempt(self) -> tuple[Attempt, Supply] | None:
        """The request's first attempt on a socket, or None if it is to use HTTP."""
        if self._headers is None:
            self.obstacle = "a socket cannot carry a header that is about one request alone"
            return None
        if not await self._dialer.is_allowed():
            return None
        await self._find_socket(self._headers)
        place = self._place
        if place is None:
            return None
        socket = Socket(place.checkpoints)
        begin = partial(first_attempt, self._services, self._admitted, Transport.BRIDGE, socket)
        attempt, send = await worker.run(begin, self._admitted.large)
        if len(send.body) <= self._bridge.largest_message(self._caller):
            return attempt, self._supply(place, send)
        self.release({})
        return None

    async def _find_socket(self, headers: Headers) -> None:
        """Take the socket that the request continues on, or else open one if that is worth it."""
        bridge = self._bridge
        find = partial(bridge.pool.find, self._plan.checkpoints)
        idle = await worker.attempt(find) and find()  # Another turn may have taken it meanwhile.
        if idle:
            changed = bridge.differing(idle, headers)
            if changed:
                self.obstacle = f"a socket cannot carry the change in {some_of(changed, 3)}"
                return
            if await bridge.claim(idle):
                self._place = idle
                return
        is_worth_it = partial(is_worth_a_socket, self._plan)
        if self._whole_request_fits() and await worker.attempt(is_worth_it):
            await self._open()

    async def _open(self) -> None:
        exchange = self._admitted.exchange
        started = self._services.clock()
        self._place = await self._bridge.open(
            self._dialer,
            exchange,
            self._headers or (),
            is_new_to_bridge(self._plan),
            self._wait_left,
        )
        self._wait_left -= self._services.clock() - started

    async def next_attempt(self, replaced: Attempt) -> tuple[Attempt, Supply] | None:
        """The attempt that follows on a new socket, or None if it is to use HTTP.

        Only the second gets one, since a server that loses two sockets, or is busy on two, may
        still serve HTTP.
        """
        self.leave()
        if self._new_sockets_lost == 2:  # Or every turn would be uploaded three times.
            why = NoSocket("two closed at their first message", for_good=True)
            self._bridge.use_http(self._caller, why)
        is_second = replaced.transport is Transport.BRIDGE and not replaced.earlier
        if is_second and self._whole_request_fits() and await self._dialer.is_allowed():
            await self._open()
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
                within = _DETAILS_WAIT if reply.awaits_details else None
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

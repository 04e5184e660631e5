"""The turns on a client's socket that the relay answers itself: replayed ones and injected faults.

They are served beside the hooks, so that a stalled one holds up neither pings nor other lanes.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from functools import partial

from responses_relay.api.errors import ApiError
from responses_relay.api.events import Ended, Event, Received, Transport
from responses_relay.api.outcome import Cut
from responses_relay.exchange import admission, keep_alive, socket_frames
from responses_relay.exchange.admission import Exchange
from responses_relay.exchange.attempt import Attempt
from responses_relay.exchange.commands import End, Resend
from responses_relay.exchange.lane import Answer, Step
from responses_relay.exchange.record import Decision
from responses_relay.exchange.services import Services
from responses_relay.exchange.sources import (
    BrokenOff,
    ReplyEnd,
    ReplyHead,
    ReplyScript,
    ScriptedReply,
)
from responses_relay.exchange.waits import BusyWait
from responses_relay.proxy.compat.channel import Channel, ReadFrom, StreamPart
from responses_relay.proxy.log import tell_now
from responses_relay.support import faults

type Forward = Callable[[], Awaitable[None]]
"""Sends a turn upstream that came after a served one on its lane."""

TOO_MANY_TURNS = ApiError(
    429, "Too many turns are waiting on this socket.", "rate_limit_exceeded", "rate_limit_error"
)
_MOST_WAITING = 128
_GOES_ON = b""
_BREAKS_OFF = "cut"


class ServedTurn:
    def __init__(
        self, services: Services, exchange: Exchange, decision: Decision, script: ReplyScript
    ) -> None:
        self.is_over = False
        self.breaks_socket = False
        """A socket has no other way to end a turn that has no last event."""
        self.exchange = exchange
        self._services = services
        self._wait: BusyWait | None = None
        self._attempt = Attempt(services, admission.watched(exchange, decision), Transport.SOCKET)
        self._reply = ScriptedReply.for_client(script)
        self._status = 200
        self._end: End | None = None

    @property
    def has_waited(self) -> bool:
        """Whether its fault was a busy server's, and the request is now due again."""
        return self._wait is not None and self._wait.is_over and not self.is_over

    async def next_steps(self) -> list[Step]:
        if self._wait:
            return await self._keep_alive(self._wait)
        steps: list[Step] = []
        for part in await self._reply.next_parts():
            match part:
                case ReplyHead(status):
                    self._status = status
                case bytes():
                    steps += self._answers(part)
                    if self._wait:
                        return []
                case ReplyEnd() | BrokenOff():
                    self.breaks_socket = self._end is None
                    steps += self.end(Cut.BETWEEN_EVENTS)
        return steps

    async def _keep_alive(self, wait: BusyWait) -> list[Step]:
        await wait.step()
        frame = keep_alive.on_socket(self.exchange, self._services.clock())
        if frame is None or wait.is_over or self.is_over:
            return []
        return [(self.exchange, Answer(frame))]

    def _answers(self, body: bytes) -> Iterable[Step]:
        for data in socket_frames.messages_of(self._status, body, self.exchange.lane):
            self._see(Event.read(data))
            yield self.exchange, Answer(data)

    def _see(self, received: Received) -> None:
        if self._end:
            return
        for command in self._attempt.receive(received):
            if isinstance(command, End):
                self._end = command
            elif isinstance(command, Resend) and command.first:
                tell_now(command.first.notice)
                self._wait = command.first.wait

    def end(self, cut: Cut) -> list[Step]:
        """`cut` says why, in case the reply has had no last event."""
        if self.is_over:
            return []
        self.is_over = True
        self._reply.give_up()
        self._see(Ended(cut))
        assert self._end
        return [(self.exchange, self._end)]


class ServedLanes:
    """Each lane's replies reach the client in the order that it asked, whoever gives them."""

    def __init__(
        self,
        channel: Channel,
        take: Callable[[Step], None],
        awaits_upstream: Callable[[str | None], bool],
        ask_again: Callable[[Exchange], Awaitable[ServedTurn | Forward]],
    ) -> None:
        """`ask_again` says who answers a turn that has waited out an injected fault."""
        self._ask_again = ask_again
        self._channel = channel
        self._take = take
        self._awaits_upstream = awaits_upstream
        self._queues: dict[str | None, deque[ServedTurn | Forward]] = {}
        self._turn_ended = asyncio.Event()

    def __len__(self) -> int:
        return sum(map(len, self._queues.values()))

    @property
    def is_full(self) -> bool:
        return len(self) >= _MOST_WAITING

    def is_busy(self, lane: str | None) -> bool:
        return lane in self._queues

    def add(self, lane: str | None, turn: ServedTurn | Forward) -> None:
        if lane not in self._queues:
            self._queues[lane] = deque()
            self._channel.commands.append(ReadFrom(partial(self._go_on, lane)))
        self._queues[lane].append(turn)

    def see_turn_end(self) -> None:
        self._turn_ended.set()

    async def _go_on(self, lane: str | None) -> list[StreamPart]:
        """Take the lane's next step. A fault breaks the socket, or the lane's turns would hang."""
        try:
            return await self._step(lane)
        except Exception as error:
            faults.report(error)
            return [_BREAKS_OFF]

    async def _step(self, lane: str | None) -> list[StreamPart]:
        queue = self._queues.get(lane)
        if not queue:  # The socket has closed.
            return []
        turn = queue[0]
        if not isinstance(turn, ServedTurn):
            await turn()
        elif self._awaits_upstream(lane):
            self._turn_ended.clear()
            await self._turn_ended.wait()
            return [_GOES_ON]
        elif turn.has_waited:
            queue[0] = await self._ask_again(turn.exchange)
            return [_GOES_ON]
        else:
            for step in await turn.next_steps():
                self._take(step)
            if not turn.is_over:
                return [_GOES_ON]
            if turn.breaks_socket:
                return [_BREAKS_OFF]
        queue.popleft()
        if queue:
            return [_GOES_ON]
        self._queues.pop(lane, None)
        return []

    def end(self, cut: Cut) -> None:
        """The socket has closed."""
        turns = [turn for queue in self._queues.values() for turn in queue]
        self._queues = {}
        self._turn_ended.set()
        for turn in turns:
            if isinstance(turn, ServedTurn):
                for step in turn.end(cut):
                    self._take(step)

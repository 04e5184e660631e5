"""One client's Responses WebSocket: which message belongs to which exchange.

Each lane (`stream_id`; most clients use only the unnamed one) runs its exchanges in order, and
remembers its latest response. Invariants:
- A delta is sent only on an idle lane, and nothing follows it there until it has been accepted
  or resent. Nor does anything follow a compaction until it has ended. So replies reach the client
  in the order that it asked.
- After a message that is not understood, the session has *lost track*: it makes no deltas,
  remembers no failures and keeps no turns, but still enforces the store policy.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial

from responses_relay.api.caller import Caller
from responses_relay.api.coding import Body
from responses_relay.api.errors import ApiError
from responses_relay.api.events import (
    INTERRUPT,
    Ended,
    Event,
    Received,
    Transport,
    Unread,
    Whole,
    looks_final,
)
from responses_relay.api.items import History
from responses_relay.api.jsontext import string_at
from responses_relay.api.observers import ResponsesObserver
from responses_relay.api.outcome import Cut
from responses_relay.api.request import Request
from responses_relay.config.values import Config
from responses_relay.delta.plan import Recorded, Socket
from responses_relay.exchange import admission
from responses_relay.exchange.admission import Admitted, Exchange
from responses_relay.exchange.attempt import Attempt, first_attempt, save
from responses_relay.exchange.commands import Deliver, End, Hold, Resend, Save, Send, Wait
from responses_relay.exchange.latest_items import LatestItems
from responses_relay.exchange.services import Services
from responses_relay.exchange.states import Stage
from responses_relay.storage.state.interface import Notes
from responses_relay.support import worker
from responses_relay.support.lru import Lru

_MOST_OPEN = 128
_MOST_IDLE_LANES = 128
_MOST_KNOWN = 32
_UNDECIDED = (Stage.CHECKING, Stage.DISCARDING)
_BUSY = ApiError(
    429, "Too many turns are open on this socket.", "rate_limit_exceeded", "rate_limit_error"
)
_UNASKED = "a response that the upstream started by itself"


@dataclass(frozen=True)
class Answer:
    """Send the client this error, or other message, of the relay's own."""

    frame: bytes


type Step = tuple[Exchange | None, Send | Deliver | Answer | End]
"""A command, and whose it is. A message that gets no `Send` or `Deliver` is dropped."""
type _Steps = Iterator[Step | Save | Wait]


@dataclass
class _Lane:
    name: str | None
    running: deque[Attempt] = field(default_factory=deque)
    waiting: deque[Admitted] = field(default_factory=deque)
    latest: Notes = field(default_factory=dict)
    response_id: str | None = None
    """Of the first running attempt."""
    over: Attempt | None = None
    """The attempt that ended last, for which one more event may come."""
    held_end: Step | None = None
    """The `End` of `over`, while a `response.failed` with its token counts may still come."""
    withheld: list[bytes] = field(default_factory=list)
    """Events of a compaction, whose end will show whether the client is to get them."""
    withheld_size: int = 0

    @property
    def stage(self) -> Stage | None:
        if not self.running:
            return None
        return self.running[0].machine.stage

    @property
    def is_idle(self) -> bool:
        return not (self.running or self.waiting or self.held_end)

    def withhold(self, data: bytes, limit: int) -> None:
        """Beyond the limit, only the latest event is kept."""
        if self.withheld_size > limit:
            self.withheld.pop()
        self.withheld.append(data)
        self.withheld_size += len(data)

    def take_end(self) -> list[Step]:
        held = self.held_end
        self.held_end = None
        if held is None:
            return []
        return [held]

    def take_withheld(self) -> list[bytes]:
        withheld = self.withheld
        self.withheld = []
        self.withheld_size = 0
        return withheld


class Session:
    def __init__(
        self,
        services: Services,
        caller: Caller,
        recorded: Recorded | None = None,
        awaits_counts: bool = False,
    ) -> None:
        """With `awaits_counts`, an `End` at an error waits for the next event or `release_ends`."""
        self._awaits_counts = awaits_counts
        self._services = services
        self._caller = caller
        self._recorded = recorded
        self._lanes: dict[str | None, _Lane] = {}
        self._known: Lru[str, History] = Lru(_MOST_KNOWN)
        """The conversation behind each of the latest responses on this socket."""
        self._latest_items = LatestItems()
        self._config = Config()
        self._has_lost_track = False
        self._missed_an_echo = False

    @property
    def open_exchanges(self) -> int:
        return sum(len(lane.running) + len(lane.waiting) for lane in self._lanes.values())

    def lose_track(self) -> None:
        self._has_lost_track = True
        for lane in self._lanes.values():
            for attempt in lane.running:
                attempt.lose_track()

    # From the client.

    async def read(self, message: bytes, config: Config) -> Exchange | None:
        """The exchange that a message starts. If there is none, it is to pass as it is."""
        self._config = config
        body = Body.read(message, "", config.max_request)
        exchange = await admission.read(self._services, self._arrived(body))
        if _starts_a_turn(exchange.request, config):
            return exchange
        if not (exchange.request and exchange.request.fields.get("type") == INTERRUPT):
            self.lose_track()
        return None

    def _arrived(self, body: Body) -> Exchange:
        return Exchange(
            self._caller,
            self._config,
            body,
            transport=Transport.SOCKET,
            recorded=self._recorded,
            started=self._services.clock(),
            problem=body.problem,
        )

    async def start(
        self, exchange: Exchange, cache_key: str | None = None, refusal: ApiError | None = None
    ) -> list[Step]:
        if refusal:
            admitted = admission.refused(exchange, refusal)
        else:
            items = self._latest_items.before(exchange.request)
            admitted = await admission.admit(
                self._services, exchange, cache_key, self._known, items
            )
        lane = self._lane(exchange.lane)
        if self.open_exchanges >= _MOST_OPEN:
            if not admitted.refusal:
                admitted = admission.refused(exchange, _BUSY)
            return await self._save(self._answer(admitted, lane))
        lane.waiting.append(admitted)
        advance = partial(list[Step | Save | Wait], self._advance(lane))
        return await self._save(await worker.run(advance, admitted.large))

    def _lane(self, name: str | None) -> _Lane:
        if name not in self._lanes:
            idle = [key for key, lane in self._lanes.items() if lane.is_idle]
            for key in idle[:-_MOST_IDLE_LANES]:
                del self._lanes[key]
        lane = self._lanes.pop(name, None) or _Lane(name)
        self._lanes[name] = lane  # Now the last to be forgotten.
        return lane

    def _socket_for(self, lane: _Lane) -> Socket:
        obstacle = None
        if self._has_lost_track:
            obstacle = "it carried a message that the relay does not follow"
        elif lane.running:
            obstacle = "an earlier turn is still running"
        return Socket(lane.latest, obstacle)

    def _advance(self, lane: _Lane) -> _Steps:
        """Start the waiting exchanges that may start."""
        while lane.waiting and self._may_start(lane.waiting[0], lane):
            admitted = lane.waiting.popleft()
            if admitted.refusal:
                yield from self._answer(admitted, lane)
                continue
            socket = self._socket_for(lane)
            attempt, send = first_attempt(self._services, admitted, Transport.SOCKET, socket)
            if self._has_lost_track:
                attempt.lose_track()
            lane.running.append(attempt)
            lane.latest = {}
            yield admitted.exchange, send

    def _may_start(self, admitted: Admitted, lane: _Lane) -> bool:
        if admitted.refusal:
            return not lane.running
        if lane.stage in _UNDECIDED:
            return False
        # One that has other forms may be sent again.
        return not any(attempt.admitted.forms for attempt in lane.running)

    def _answer(self, admitted: Admitted, lane: _Lane) -> _Steps:
        error = admitted.refusal
        assert error
        yield admitted.exchange, Answer(error.frame(lane.name))
        yield from self._end(self._unsent(admitted), Whole(error.status, error.body()))

    def _unsent(self, admitted: Admitted) -> Attempt:
        return Attempt(self._services, admitted, Transport.SOCKET)

    # From the upstream.

    async def from_server(self, data: bytes) -> list[Step]:
        return await self._save(self._from_server(data))

    def _from_server(self, data: bytes) -> _Steps:
        if len(data) > self._config.max_event:
            yield from self._unread(data, oversized=True)
            return
        event = Event.read(data)
        if event.fields is None:
            yield from self._unread(data, oversized=False)
            return
        lane = self._lane(string_at(event.fields, "stream_id"))
        if event.of_response or event.kind == "error":
            yield from self._from_turn(lane, event)
        elif lane.running and not event.answers_interrupt:
            yield lane.running[0].admitted.exchange, Deliver(data)
        else:
            yield None, Deliver(data)

    @property
    def holds_ends(self) -> bool:
        return any(lane.held_end for lane in self._lanes.values())

    def release_ends(self) -> list[Step]:
        """Wait no longer for the details of any error. Call this before a client's message."""
        return [step for lane in self._lanes.values() for step in lane.take_end()]

    def _from_turn(self, lane: _Lane, event: Event) -> _Steps:
        over = lane.over
        lane.over = None
        if over and over.machine.is_detailed_by(event):
            for command in over.receive(event):
                if isinstance(command, Save):
                    yield command
                elif isinstance(command, Deliver):
                    yield over.admitted.exchange, command
            if lane.take_end():
                yield over.admitted.exchange, End(over.record(), {}, None)
            return
        yield from lane.take_end()
        if event.kind == "response.created" and lane.response_id:  # Its last event was not read.
            yield from self._receive(lane, Unread(oversized=False, is_last=True), shown=False)
        if event.of_response and not lane.running:
            lane.running.append(self._unasked())
        if lane.running:
            lane.response_id = lane.response_id or event.response_id
            events = [event]
            if lane.running[0].admitted.dialects:
                events = lane.running[0].admitted.dialects.message(event)
            for each in events:
                yield from self._receive(lane, each)
            return
        # This is an error about the socket, which now remembers nothing.
        for other in self._lanes.values():
            other.latest = {}
        yield None, Deliver(event.data)

    def _receive(self, lane: _Lane, received: Received, shown: bool = True) -> _Steps:
        attempt = lane.running[0]
        exchange = attempt.admitted.exchange
        withholds = attempt.admitted.needs_whole_reply
        for command in attempt.receive(received):
            match command:
                case Save() | Wait():
                    yield command
                case Deliver(data) if shown and withholds:
                    lane.withhold(data, exchange.config.max_request)
                case Deliver(data) | Hold(data) if shown:
                    yield exchange, Deliver(data)
                case Resend():
                    lane.take_withheld()
                    lane.over = attempt
                    lane.response_id = None
                    lane.running[0], send = attempt.again(Transport.SOCKET)
                    yield exchange, send
                case End():
                    for data in lane.take_withheld():
                        yield exchange, Deliver(data)
                    has_begun = lane.response_id is not None
                    self._finish(lane, command)
                    if self._awaits_counts and has_begun and lane.over:
                        lane.held_end = (exchange, command)
                    else:
                        yield exchange, command
        yield from self._advance(lane)

    def _finish(self, lane: _Lane, end: End) -> None:
        attempt = lane.running.popleft()
        if end.conversation is not None and lane.response_id and not self._has_lost_track:
            self._known.put(lane.response_id, end.conversation)
            self._latest_items.add(end.record)
            lane.latest = end.checkpoints
            if self._rests_on_doubt(attempt):
                lane.latest = {}
        lane.response_id = None
        lane.over = None
        if attempt.machine.stage is Stage.ERRORED:
            lane.over = attempt

    def _rests_on_doubt(self, attempt: Attempt) -> bool:
        """Whether this turn's history came by the client's own id, which may have been ignored."""
        request = attempt.admitted.request
        if request is None or not isinstance(attempt.observer, ResponsesObserver):
            return False
        parent = string_at(request.fields, "previous_response_id")
        if parent and attempt.observer.response.get("previous_response_id") != parent:
            self._missed_an_echo = True
        return bool(parent) and self._missed_an_echo

    def _unread(self, data: bytes, oversized: bool) -> _Steps:
        """A message that was not parsed names no lane, so it counts against every running turn."""
        lanes = [lane for lane in self._lanes.values() if lane.running]
        if len(lanes) == 1:
            yield from self._receive(lanes[0], Unread(oversized, data, looks_final(data)))
            return
        for lane in lanes:
            yield from self._receive(lane, Unread(oversized, data), shown=False)
        if not lanes or any(lane.stage not in _UNDECIDED for lane in lanes):
            yield None, Deliver(data)

    def _unasked(self) -> Attempt:
        """For a response that no `response.create` started, as after `response.steer`."""
        self.lose_track()
        exchange = self._arrived(Body(b"", 0, problem=_UNASKED))
        return self._unsent(admission.unasked(exchange))

    # The end.

    async def interrupt(self, cut: Cut) -> list[Step]:
        """End every open exchange."""
        steps = self.release_ends()
        attempts: list[Attempt] = []
        for name, lane in self._lanes.items():
            attempts += lane.running
            attempts += map(self._unsent, lane.waiting)
            self._lanes[name] = _Lane(name, latest=lane.latest)
        for attempt in attempts:
            steps += await self._save(self._end(attempt, Ended(cut)))
        return steps

    def _end(self, attempt: Attempt, received: Received) -> _Steps:
        for command in attempt.receive(received):
            if isinstance(command, Save):
                yield command
            elif isinstance(command, End):
                yield attempt.admitted.exchange, command

    async def _save(self, steps: Iterable[Step | Save | Wait]) -> list[Step]:
        """Carry out each `Save` and `Wait` in its place, and return the other steps."""
        others = []
        for step in steps:
            if isinstance(step, Save):
                await save(self._services, step)
            elif isinstance(step, Wait):
                await step.work()
            else:
                others.append(step)
        return others


def _starts_a_turn(request: Request | None, config: Config) -> bool:
    """Some servers start a turn for a message of any type, or none. The policy must hold there."""
    if request is None:
        return config.store.fails_closed
    kinds = [member.value for member in request.document.members if member.key == "type"]
    if "response.create" in kinds:
        return True
    looks_like_one = not any(kinds) or any(map(request.names, ("model", "store", "response")))
    return looks_like_one and config.store.fails_closed

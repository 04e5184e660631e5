"""One client's Responses WebSocket: which message belongs to which exchange.

Each lane (`stream_id`; most clients use only the unnamed one) runs its exchanges in order, and
remembers its latest response. Invariants:
- A delta is sent only on an idle lane, and nothing follows it there until it has been accepted
  or resent. Nor does anything follow a compaction until it has ended, or a turn that may still wait
  for a busy server. So replies reach the client in the order that it asked.
- After a message that is not understood, the session has *lost track*: it makes no deltas,
  remembers no failures and keeps no turns, but still enforces the store policy.
"""

from collections.abc import Iterable, Iterator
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
from responses_relay.exchange import admission, keep_alive
from responses_relay.exchange.admission import Admitted, Exchange
from responses_relay.exchange.attempt import Attempt, first_attempt, save
from responses_relay.exchange.commands import Deliver, End, Hold, Resend, Save, Wait, Withhold
from responses_relay.exchange.lane import Answer, Lane, Step
from responses_relay.exchange.latest_items import LatestItems
from responses_relay.exchange.services import Services
from responses_relay.exchange.states import Stage
from responses_relay.exchange.waits import STOPPING
from responses_relay.support import worker
from responses_relay.support.lru import Lru
from responses_relay.support.pacing import LARGE

_MOST_OPEN = 128
_MOST_IDLE_LANES = 128
_MOST_KNOWN = 32
_UNDECIDED = (Stage.CHECKING, Stage.DISCARDING)
_BUSY = ApiError(
    429, "Too many turns are open on this socket.", "rate_limit_exceeded", "rate_limit_error"
)
_UNASKED = "a response that the upstream started by itself"

type _Steps = Iterator[Step | Save | Wait]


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
        self._lanes: dict[str | None, Lane] = {}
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

    def _adopted(self, attempt: Attempt) -> Attempt:
        """A new attempt, which has lost track too if the session has."""
        if self._has_lost_track:
            attempt.lose_track()
        return attempt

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
            items = self._latest_items.before(exchange.lane, exchange.request)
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

    def _lane(self, name: str | None) -> Lane:
        if name not in self._lanes:
            idle = [key for key, lane in self._lanes.items() if lane.is_idle]
            for key in idle[:-_MOST_IDLE_LANES]:
                del self._lanes[key]
                self._latest_items.forget(key)
        lane = self._lanes.pop(name, None) or Lane(name)
        self._lanes[name] = lane  # Now the last to be forgotten.
        return lane

    def _socket_for(self, lane: Lane) -> Socket:
        obstacle = None
        if self._has_lost_track:
            obstacle = "it carried a message that the relay does not follow"
        elif lane.running:
            obstacle = "an earlier turn is still running"
        return Socket(lane.latest, obstacle)

    def _advance(self, lane: Lane) -> _Steps:
        """Start the waiting exchanges that may start."""
        while lane.waiting and self._may_start(lane.waiting[0], lane):
            admitted = lane.waiting.popleft()
            if admitted.refusal:
                yield from self._answer(admitted, lane)
                continue
            socket = self._socket_for(lane)
            attempt, send = first_attempt(self._services, admitted, Transport.SOCKET, socket)
            lane.running.append(self._adopted(attempt))
            lane.latest = {}
            yield admitted.exchange, send

    def _may_start(self, admitted: Admitted, lane: Lane) -> bool:
        if admitted.refusal:
            return not lane.running
        if lane.stage in _UNDECIDED:
            return False
        # One that has other forms may be sent again.
        return not any(each.admitted.forms or each.machine.may_wait for each in lane.running)

    def _answer(self, admitted: Admitted, lane: Lane) -> _Steps:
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
        elif lane.stage is Stage.OPENING and not event.answers_interrupt:
            lane.withhold(data, self._config.max_request)  # It may be numbered after those events.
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

    def _from_turn(self, lane: Lane, event: Event) -> _Steps:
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

    def _receive(self, lane: Lane, received: Received, shown: bool = True) -> _Steps:
        attempt = lane.running[0]
        exchange = attempt.admitted.exchange
        withholds = attempt.admitted.needs_whole_reply
        for command in attempt.receive(received):
            match command:
                case Save() | Wait():
                    yield command
                case Withhold(data):
                    lane.withhold(data, exchange.config.max_request)
                case Deliver(data) if shown and withholds:
                    lane.withhold(data, exchange.config.max_request)
                case Deliver(data) if not withholds:
                    yield from lane.release_withheld(exchange)
                    if shown:
                        yield exchange, Deliver(data)
                case Hold(data) if shown:
                    yield exchange, Deliver(data)
                case Resend(first):
                    lane.take_withheld()
                    lane.over = attempt
                    lane.response_id = None
                    if first:
                        yield exchange, first
                    else:
                        following, send = attempt.again(Transport.SOCKET)
                        lane.running[0] = self._adopted(following)
                        yield exchange, send
                case End():
                    yield from lane.release_withheld(exchange)
                    has_begun = lane.response_id is not None
                    self._finish(lane, command)
                    if self._awaits_counts and has_begun and lane.over:
                        lane.held_end = (exchange, command)
                    else:
                        yield exchange, command
        yield from self._advance(lane)

    def _finish(self, lane: Lane, end: End) -> None:
        attempt = lane.running.popleft()
        if end.conversation is not None and lane.response_id and not self._has_lost_track:
            self._known.put(lane.response_id, end.conversation)
            self._latest_items.add(lane.name, end.record)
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
        if attempt.earlier and attempt.admitted.earlier_items:  # It was resent without that id.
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

    # A pause for a busy server.

    async def resume(self, exchange: Exchange) -> list[Step]:
        """Send a turn again, now that the wait of its `Postpone` is over."""
        lane = self._lane(exchange.lane)
        if not (lane.running and lane.running[0].admitted.exchange is exchange):
            return []  # The socket has closed.
        attempt = lane.running[0]
        if attempt.machine.response_id is None:  # A `response.failed` would now be the next one's.
            lane.over = None
        lane.response_id = None
        if self._services.is_stopping:
            lane.running.popleft()
            lane.waiting.appendleft(admission.refused(exchange, STOPPING))
            return await self._save(self._advance(lane))
        held = attempt.admitted.earlier_items
        is_large = attempt.admitted.large or (held is not None and held.size > LARGE)
        following, send = await worker.run(partial(attempt.again, Transport.SOCKET), is_large)
        if not attempt.is_waiting:
            return []
        lane.running[0] = self._adopted(following)
        return [(exchange, send)]

    @property
    def needs_keepalive(self) -> bool:
        return any(lane.needs_keepalive for lane in self._lanes.values())

    async def keep_alive(self) -> list[Step]:
        """Call this once a second, for as long as the session `needs_keepalive`."""
        return await self._save(self._keep_alive())

    def _keep_alive(self) -> _Steps:
        for lane in [lane for lane in self._lanes.values() if lane.needs_keepalive]:
            attempt = lane.running[0]
            exchange = attempt.admitted.exchange
            if attempt.accept_if_late() and not attempt.admitted.needs_whole_reply:
                yield from lane.release_withheld(exchange)
                yield from self._advance(lane)
                continue
            frame = keep_alive.on_socket(exchange, self._services.clock())
            if frame:
                yield exchange, Answer(frame)

    # The end.

    async def interrupt(self, cut: Cut) -> list[Step]:
        """End every open exchange."""
        steps = self.release_ends()
        attempts: list[Attempt] = []
        for name, lane in self._lanes.items():
            attempts += lane.running
            attempts += map(self._unsent, lane.waiting)
            self._lanes[name] = Lane(name, latest=lane.latest)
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
    """Whether a client's message is to be taken for a turn.

    Some servers start a turn for a message of any type, or none. The policy must hold there.
    """
    if request is None:
        return config.store.fails_closed
    kinds = [member.value for member in request.document.members if member.key == "type"]
    if "response.create" in kinds:
        return True
    looks_like_one = not any(kinds) or any(map(request.names, ("model", "store", "response")))
    return looks_like_one and config.store.fails_closed

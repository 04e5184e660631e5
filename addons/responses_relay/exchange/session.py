"""One client's Responses WebSocket: which message belongs to which exchange.

Each lane (`stream_id`; most clients use only the unnamed one) runs its exchanges in order, and
remembers its latest response. Invariants:
- A delta is sent only on an idle lane, and nothing follows it there until it has been accepted
  or resent. So replies reach the client in the order that it asked.
- After a message that is not understood, the session has *lost track*: it makes no deltas,
  remembers no failures and keeps no turns, but still enforces the store policy.
"""

import re
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from responses_relay.api.caller import Caller
from responses_relay.api.coding import Body
from responses_relay.api.config import Config, Transport
from responses_relay.api.errors import ApiError
from responses_relay.api.events import Ended, Event, Received, Unread
from responses_relay.api.items import History
from responses_relay.api.jsontext import string_at
from responses_relay.api.observer import ResponsesObserver
from responses_relay.api.outcome import Cut
from responses_relay.api.request import Request
from responses_relay.delta.plan import Recorded, Socket
from responses_relay.exchange.attempt import Attempt, State
from responses_relay.exchange.commands import Deliver, End, Hold, Resend, Save, Send
from responses_relay.exchange.context import Context
from responses_relay.exchange.exchange import Exchange
from responses_relay.storage.notes import Notes

_MOST_OPEN = 128
_MOST_IDLE_LANES = 128
_MOST_KNOWN = 32
_LOOKS_FINAL = re.compile(rb'\{\s*"type"\s*:\s*"response\.(completed|incomplete|failed)"')
_UNDECIDED = (State.CHECKING, State.DISCARDING)
_BUSY = ApiError(
    429, "Too many turns are open on this socket.", "rate_limit_exceeded", "rate_limit_error"
)


@dataclass(frozen=True)
class Answer:
    """Send the client this error of the relay's own."""

    frame: bytes


type Step = tuple[Exchange | None, Send | Deliver | Answer | End]
"""A command, and whose it is. A message that gets no `Send` or `Deliver` is dropped."""
type Steps = Iterator[Step | Save]


@dataclass
class _Lane:
    name: str | None
    running: deque[Exchange] = field(default_factory=deque)
    waiting: deque[tuple[Exchange, ApiError | None]] = field(default_factory=deque)
    latest: Notes = field(default_factory=dict)
    response_id: str | None = None
    """Of the first running exchange."""
    over: tuple[Exchange, Attempt] | None = None
    """The attempt that ended last, for which one more event may come."""


class Session:
    def __init__(self, context: Context, caller: Caller, recorded: Recorded | None = None) -> None:
        self._context, self._caller, self._recorded = context, caller, recorded
        self._lanes: dict[str | None, _Lane] = {}
        self._known: dict[str, History] = {}
        self._config = Config()
        self._lost_track = self._unechoed = False
        self._identity = object()

    @property
    def known(self) -> Mapping[str, History]:
        """The conversation behind each of the latest responses on this socket."""
        return self._known

    def lose_track(self) -> None:
        self._lost_track = True
        for exchange in self._open():
            exchange.lose_track()

    def _open(self) -> list[Exchange]:
        lanes = self._lanes.values()
        return [e for lane in lanes for e in (*lane.running, *(e for e, _ in lane.waiting))]

    def exchange_for(self, body: Body, config: Config) -> Exchange:
        """Whatever the message is. This touches nothing of the session's."""
        context, caller, transport = self._context, self._caller, Transport.SOCKET
        return Exchange(context, caller, config, body, transport=transport, recorded=self._recorded)

    def takes(self, exchange: Exchange) -> bool:
        """Whether a client's message starts a turn. If not, it is to pass as it is."""
        self._config = exchange.config
        if _creates(exchange.request, exchange.config):
            return True
        self.lose_track()
        return False

    def socket_for(self, exchange: Exchange) -> Socket:
        lane, obstacle = self._lane(_lane_of(exchange)), None
        if self._lost_track:
            obstacle = "it carried a message that the relay does not follow"
        elif lane.running:
            obstacle = "an earlier turn is still running"
        return Socket(self._identity, lane.latest, obstacle)

    def from_client(self, exchange: Exchange, error: ApiError | None) -> Steps:
        """`error` is the relay's own answer, if the exchange was not admitted."""
        lane = self._lane(_lane_of(exchange))
        if len(self._open()) >= _MOST_OPEN:
            yield from _answer(exchange, error or exchange.answer(_BUSY), lane)
        else:
            lane.waiting.append((exchange, error))
            yield from self._advance(lane)

    def _lane(self, name: str | None) -> _Lane:
        if name not in self._lanes:
            idle = [key for key, lane in self._lanes.items() if not (lane.running or lane.waiting)]
            for key in idle[:-_MOST_IDLE_LANES]:
                del self._lanes[key]
        lane = self._lanes.pop(name, None) or _Lane(name)
        self._lanes[name] = lane  # Now the last to be forgotten.
        return lane

    def _advance(self, lane: _Lane) -> Steps:
        """Start the waiting exchanges that may start."""
        while lane.waiting:
            exchange, error = lane.waiting[0]
            if lane.running and (error or lane.running[0].attempt.state in _UNDECIDED):
                return
            if not error and self._awaits_evidence(exchange, lane):
                return
            lane.waiting.popleft()
            if error:
                yield from _answer(exchange, error, lane)
                continue
            send = exchange.start(Transport.SOCKET, self.socket_for(exchange))
            if self._lost_track:
                exchange.lose_track()
            lane.running.append(exchange)
            lane.latest = {}
            yield exchange, send

    def _awaits_evidence(self, exchange: Exchange, lane: _Lane) -> bool:
        """Whether another lane's first event is about to show if this upstream takes deltas."""
        firsts = (other.running[0].attempt for other in self._lanes.values() if other.running)
        checking = any(attempt.state is State.CHECKING for attempt in firsts)
        return checking and exchange.awaits_evidence(Socket(checkpoints=lane.latest))

    def from_server(self, data: bytes) -> Steps:
        oversized = len(data) > self._config.max_event
        if oversized or (event := Event.read(data)).fields is None:
            yield from self._unread(data, oversized)
            return
        lane = self._lane(string_at(event.fields, "stream_id"))
        if not (event.of_response or event.kind == "error"):
            yield (lane.running[0] if lane.running else None), Deliver(data)
            return
        over, lane.over = lane.over, None
        if over and over[1].is_detailed_by(event):
            for command in over[1].receive(event, over[0]):
                if isinstance(command, Save | Deliver):
                    yield command if isinstance(command, Save) else (over[0], command)
            return
        if event.kind == "response.created" and lane.response_id:  # Its last event was not read.
            yield from self._receive(lane, Unread(oversized=False, is_last=True), shown=False)
        if event.of_response and not lane.running:
            lane.running.append(self._unasked())
        if lane.running:
            lane.response_id = lane.response_id or event.response_id
            yield from self._receive(lane, event)
        else:  # An error about the socket, which now remembers nothing.
            for other in self._lanes.values():
                other.latest = {}
            yield None, Deliver(data)

    def _receive(self, lane: _Lane, received: Received, shown: bool = True) -> Steps:
        exchange = lane.running[0]
        awaited = exchange.attempt.state is State.CHECKING
        for command in exchange.receive(received):
            match command:
                case Save():
                    yield command
                case Deliver(data) | Hold(data) if shown:
                    yield exchange, Deliver(data)
                case Resend():
                    lane.over, lane.response_id = (exchange, exchange.attempt), None
                    yield exchange, exchange.resend(Transport.SOCKET)
                case End():
                    self._finish(lane, command)
                    yield exchange, command
        for each in list(self._lanes.values()) if awaited else (lane,):
            yield from self._advance(each)

    def _finish(self, lane: _Lane, end: End) -> None:
        exchange = lane.running.popleft()
        if end.conversation is not None and lane.response_id and not self._lost_track:
            self._known[lane.response_id] = end.conversation
            lane.latest = {} if self._rests_on_doubt(exchange) else end.checkpoints
            if len(self._known) > _MOST_KNOWN:
                del self._known[next(iter(self._known))]
        errored = exchange.attempt.state is State.ERRORED
        lane.over, lane.response_id = ((exchange, exchange.attempt) if errored else None), None

    def _rests_on_doubt(self, exchange: Exchange) -> bool:
        """Whether this turn's history came by the client's own id, which may have been ignored."""
        observer, field = exchange.observer, "previous_response_id"
        parent = string_at(exchange.request and exchange.request.fields, field)
        if parent and isinstance(observer, ResponsesObserver):
            self._unechoed |= observer.response.get(field) != parent
        return bool(parent) and self._unechoed

    def _unread(self, data: bytes, oversized: bool) -> Steps:
        """A message that was not parsed names no lane, so it counts against every running turn."""
        lanes = [lane for lane in self._lanes.values() if lane.running]
        if len(lanes) == 1:
            is_last = bool(_LOOKS_FINAL.match(data))
            yield from self._receive(lanes[0], Unread(oversized, data, is_last))
            return
        for lane in lanes:
            yield from self._receive(lane, Unread(oversized, data), shown=False)
        if not lanes or any(lane.running[0].attempt.state not in _UNDECIDED for lane in lanes):
            yield None, Deliver(data)

    def _unasked(self) -> Exchange:
        """For a response that no `response.create` started, as after `response.steer`."""
        self.lose_track()
        body = Body(b"", 0, problem="a response that the upstream started by itself")
        return self.exchange_for(body, self._config)

    def interrupt(self, cut: Cut) -> Steps:
        """End every open exchange."""
        exchanges = self._open()
        self._lanes = {name: _Lane(name, latest=lane.latest) for name, lane in self._lanes.items()}
        for exchange in exchanges:
            yield from (c for c in exchange.receive(Ended(cut)) if isinstance(c, Save))
            yield exchange, End()


def _creates(request: Request | None, config: Config) -> bool:
    """Some servers start a turn for a message of any type, or none. The policy must hold there."""
    if request is None:
        return config.store.fails_closed
    kinds = [member.value for member in request.document.members if member.key == "type"]
    if "response.create" in kinds:
        return True
    like_one = not any(kinds) or any(map(request.names, ("model", "store", "response")))
    return like_one and config.store.fails_closed


def _lane_of(exchange: Exchange) -> str | None:
    return string_at(exchange.request and exchange.request.fields, "stream_id")


def _answer(exchange: Exchange, error: ApiError, lane: _Lane) -> Steps:
    yield exchange, Answer(error.frame(lane.name))
    yield exchange, End()

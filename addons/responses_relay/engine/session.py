"""One client's Responses WebSocket: which message belongs to which exchange.

Each lane (`stream_id`; most clients use only the unnamed one) runs its turns in order, and
remembers its latest response. Invariants:
- A delta is sent only on an idle lane, and nothing follows it there until it has been accepted
  or resent. So replies reach the client in the order that it asked.
- After a message that is not understood, the session is *lost*: it makes no deltas, remembers no
  failures and keeps no turns, but still enforces the store policy.
"""

import re
from collections import deque
from dataclasses import dataclass, field

from responses_relay.core.caller import Caller
from responses_relay.core.config import Config, Policy, Transport
from responses_relay.core.delta.misses import Cause, Miss
from responses_relay.core.delta.plan import Rehearsal
from responses_relay.core.errors import ApiError
from responses_relay.core.exchange import Exchange
from responses_relay.core.notes import Notes
from responses_relay.core.reply.observer import FINAL_EVENTS, type_of
from responses_relay.core.reply.outcome import Cut
from responses_relay.core.storage.kept import Keeping
from responses_relay.core.wire import jsontext
from responses_relay.core.wire.coding import Body
from responses_relay.core.wire.items import History
from responses_relay.core.wire.jsontext import Object, object_at, string_at
from responses_relay.engine.engine import Engine

_MOST_OPEN_TURNS = 128
_MOST_IDLE_LANES = 128
_MOST_KNOWN = 32
_LOOKS_FINAL = re.compile(rb'\{\s*"type"\s*:\s*"response\.(completed|incomplete|failed)"')
_BUSY = ApiError(
    429, "Too many turns are open on this socket.", "rate_limit_exceeded", "rate_limit_error"
)


@dataclass(eq=False)
class Turn:
    exchange: Exchange
    lane: str | None
    error: ApiError | None = None
    """The relay's own answer."""
    response_id: str | None = None


@dataclass
class _Lane:
    running: deque[Turn] = field(default_factory=deque)
    waiting: deque[Turn] = field(default_factory=deque)
    latest: Notes = field(default_factory=dict)
    after_error: "_Errored | None" = None


@dataclass(frozen=True)
class _Errored:
    """A turn that an `error` ended. A `response.failed` may still come for it."""

    turn: Turn
    refused: bool


@dataclass
class Step:
    """What to do about one message. Any other messages go after it."""

    message: bytes | None
    """The message as it is to go on; None to drop it."""
    turn: Turn | None = None
    to_upstream: list[bytes] = field(default_factory=list)
    answered: list[Turn] = field(default_factory=list)
    """Turns whose `error` is to go to the client."""
    finished: list[Turn] = field(default_factory=list)


class Session:
    def __init__(self, engine: Engine, caller: Caller, rehearsal: Rehearsal | None = None) -> None:
        self._engine, self._caller, self._rehearsal = engine, caller, rehearsal
        self._lanes: dict[str | None, _Lane] = {}
        self._known: dict[str, History] = {}
        self._config = Config()
        self._lost = False

    def lose_track(self) -> None:
        self._lost = True
        for turn in self._open_turns():
            turn.exchange.distrust()

    def _open_turns(self) -> list[Turn]:
        return [turn for lane in self._lanes.values() for turn in (*lane.running, *lane.waiting)]

    async def from_client(self, data: bytes, config: Config) -> Step:
        body = Body.read(data, "", config.max_request)
        exchange = Exchange(
            self._engine.context, self._caller, config, body, transport=Transport.SOCKET
        )
        request, self._config = exchange.request, config
        members = request.document.members if request else ()
        creates = any(m.key == "type" and m.value == "response.create" for m in members)
        if not creates and (request or not config.store.fails_closed):
            self.lose_track()
            return Step(data)

        turn = Turn(exchange, string_at(request and request.fields, "stream_id"))
        step = Step(None, turn)
        if len(self._open_turns()) >= _MOST_OPEN_TURNS:
            turn.error = exchange.answer(_BUSY)
            step.answered.append(turn)
            return step
        turn.error = await self._engine.admit(exchange, self._known)
        lane = self._lane(turn.lane)
        lane.waiting.append(turn)
        self._advance(lane, step)
        if not lane.waiting and step.to_upstream:
            step.message = step.to_upstream.pop()
        return step

    def _lane(self, name: str | None) -> _Lane:
        lane = self._lanes.pop(name, None) or _Lane()
        idle = [key for key, other in self._lanes.items() if not (other.running or other.waiting)]
        for key in idle[:-_MOST_IDLE_LANES]:
            del self._lanes[key]
        self._lanes[name] = lane
        return lane

    def _advance(self, lane: _Lane, step: Step) -> None:
        """Start the waiting turns that may start."""
        while lane.waiting:
            turn, ahead = lane.waiting[0], lane.running[0].exchange if lane.running else None
            if ahead and (turn.error or ahead.holding or ahead.refused):
                return
            lane.waiting.popleft()
            if turn.error:
                step.answered.append(turn)
                continue
            obstacle = None
            if self._lost:
                obstacle = Miss.of(
                    Cause.SOCKET, "it carried a message that the relay does not follow"
                )
            elif ahead:
                obstacle = Miss.of(Cause.SOCKET, "an earlier turn is still running")
            turn.exchange.plan(lane.latest, obstacle, self._rehearsal)
            if self._lost:
                turn.exchange.distrust()
            step.to_upstream.append(turn.exchange.outgoing())
            lane.running.append(turn)
            lane.latest = {}

    async def from_server(self, data: bytes) -> Step:
        oversized = len(data) > self._config.max_event
        event = None if oversized else jsontext.load_object(data)
        if event is None:
            return self._unread(data, oversized)
        kind, name = type_of(event), string_at(event, "stream_id")
        lane = self._lanes.get(name) or self._lane(name)
        ours = kind.startswith("response.") and not kind.startswith("response.steer")
        response_id = string_at(object_at(event, "response"), "id")

        errored = lane.after_error
        if ours or kind == "error":
            lane.after_error = None
        if (
            errored
            and kind == "response.failed"
            and errored.turn.response_id in (None, response_id)
        ):
            if errored.refused:
                return Step(None)
            return Step(await self._show(errored.turn, data, event), errored.turn)

        step = Step(data)
        if kind == "response.created" and lane.running and lane.running[0].response_id:
            self._finish(lane, step)  # Its last event was one that was not read.
        if ours and not lane.running:
            lane.running.append(self._unasked(name))
        if not lane.running:
            if kind == "error":  # It is about the socket, which now remembers nothing.
                for other in self._lanes.values():
                    other.latest = {}
            return step

        turn = step.turn = lane.running[0]
        if not (ours or kind == "error"):
            return step
        exchange = turn.exchange
        turn.response_id = turn.response_id or response_id
        step.message = None if exchange.refused else await self._show(turn, data, event)
        if kind == "error" and (turn.response_id or "status" not in event):
            lane.after_error = _Errored(
                Turn(exchange, name, None, turn.response_id), exchange.refused
            )
        if kind == "error" or kind in FINAL_EVENTS:
            self._end_attempt(lane, step)
        else:
            self._advance(lane, step)
        return step

    def _end_attempt(self, lane: _Lane, step: Step) -> None:
        turn = lane.running[0]
        if turn.exchange.refused:
            # A socket cannot cancel a response, so one that ignored its parent has run to its end.
            turn.exchange.restart(Transport.SOCKET)
            turn.response_id = None
            step.to_upstream.append(turn.exchange.outgoing())
        else:
            self._finish(lane, step)
        self._advance(lane, step)

    async def _show(self, turn: Turn, data: bytes, event: Object) -> bytes | None:
        exchange = turn.exchange
        exchange.see_event(data, event=event)
        if exchange.refused:
            return None
        if exchange.unsaved:
            await self._engine.save(exchange)
        return exchange.show_event(data, event)

    def _unread(self, data: bytes, oversized: bool) -> Step:
        """A message that was not parsed names no lane, so it counts against every running turn."""
        running = [lane.running[0] for lane in self._lanes.values() if lane.running]
        for turn in running:
            if oversized:
                turn.exchange.see_oversized()
            else:
                turn.exchange.observer.see_malformed(data)
        step = Step(None if running and all(t.exchange.refused for t in running) else data)
        if len(running) == 1:
            step.turn = running[0]
            if _LOOKS_FINAL.match(data):
                self._end_attempt(self._lanes[step.turn.lane], step)
        return step

    def _unasked(self, lane: str | None) -> Turn:
        """A turn for a response that no `response.create` started, as after `response.steer`."""
        self.lose_track()
        body = Body(b"", 0, problem="a response that the upstream started by itself")
        context = self._engine.context
        exchange = Exchange(context, self._caller, self._config, body, transport=Transport.SOCKET)
        if exchange.policy is Policy.LOCAL:
            exchange.keeping = Keeping(None, kept=False)
        return Turn(exchange, lane)

    def _finish(self, lane: _Lane, step: Step) -> None:
        turn = lane.running.popleft()
        turn.exchange.end(Cut.UNREADABLE)
        step.finished.append(turn)
        continuation = turn.exchange.continuation
        if continuation and continuation.ended is not None and turn.response_id and not self._lost:
            lane.latest = continuation.socket_notes
            self._known[turn.response_id] = continuation.ended
            if len(self._known) > _MOST_KNOWN:
                del self._known[next(iter(self._known))]

    def interrupt(self, cut: Cut) -> list[Turn]:
        """End every open turn."""
        turns = self._open_turns()
        for lane in self._lanes.values():
            lane.running.clear()
            lane.waiting.clear()
        for turn in turns:
            turn.exchange.end(cut)
        return turns

"""Waste that shows while a conversation runs: loops, polling, and a prompt that is never cached."""

from collections import deque
from dataclasses import dataclass, field, replace
from enum import StrEnum

from responses_relay.api.caller import MAX_NAME, shown
from responses_relay.api.endpoints import Api
from responses_relay.exchange.record import Record
from responses_relay.support.lru import Lru
from responses_relay.usage import breaks
from responses_relay.usage.breaks import BreakCause, Change
from responses_relay.usage.conversations import CountedTurn
from responses_relay.usage.loops import LONGEST_CYCLE, Loops, Round, Streak
from responses_relay.usage.paid_calls import Billed, PaidCall
from responses_relay.usage.prices import Prices
from responses_relay.usage.tally import Charge, Tally

LOOP_REPEATS = 3
"""A call that is tried three times is a retry. The fourth makes it a loop."""
_LEAST_POLLS = 3
_LEAST_MISSES = 2
_BUDGET = 4096
"""In charges, each of about 400 bytes."""
_MOST_TRIES = 8
_MOST_KEPT = 100
_NOT_THE_CLIENTS = (BreakCause.IDLE, BreakCause.UPSTREAM, BreakCause.COMPACTION)


class FindingKind(StrEnum):
    LOOP = "loop"
    POLLING = "polling"
    UNUSED_TOOLS = "unused_tools"
    NEVER_CACHED = "never_cached"


@dataclass(frozen=True, slots=True)
class Finding:
    """It names tools, but holds no conversation text."""

    conversation: Tally
    kind: FindingKind
    turn: int
    """Where it began. This stays the same as the finding grows."""
    reason: str
    paid: tuple[Charge, ...]
    due: tuple[Charge, ...] = ()
    """What the same turns would have cost without the waste, had they been needed at all."""
    calls: tuple[bytes, ...] = ()
    change: Change | None = None
    """By these two, a reader of the traffic can find the text."""
    is_new: bool = True

    @property
    def key(self) -> tuple[Tally, FindingKind, int]:
        return self.conversation, self.kind, self.turn

    @property
    def stands(self) -> bool:
        """Once a conversation has had a cache hit, its misses are cache breaks."""
        return self.kind is not FindingKind.NEVER_CACHED or not self.conversation.tokens.cached

    def cost(self, prices: Prices) -> float | None:
        paid = prices.cost(self.paid).total
        if paid is None:
            return None
        return max(0.0, paid - prices.cost(self.due).priced)

    def __str__(self) -> str:
        return f"{self.kind} from turn {self.turn}: {self.reason}"


@dataclass
class _Waste:
    """The turns of one finding so far."""

    turn: int
    turns: int = 0
    paid: Tally = field(default_factory=Tally)
    due: Tally = field(default_factory=Tally)
    is_named: bool = False

    def add(self, charges: tuple[Charge, ...]) -> None:
        self.turns += 1
        for charge in charges:
            self.paid.add_charge(charge)

    def finding(self, turn: CountedTurn, kind: FindingKind, reason: str) -> Finding:
        is_new = not self.is_named
        self.is_named = True
        paid = tuple(self.paid.charges)
        due = tuple(self.due.charges)
        tally = turn.place.conversation.tally
        return Finding(tally, kind, self.turn, reason, paid, due, is_new=is_new)


@dataclass
class _Suspicions:
    repeating: deque[tuple[int, tuple[Charge, ...]]] = field(
        default_factory=lambda: deque(maxlen=LOOP_REPEATS * LONGEST_CYCLE)
    )
    """The number and charges of each turn that may prove to be part of a loop."""
    loop: _Waste | None = None
    polling: _Waste | None = None
    misses: _Waste | None = None
    streak: Streak | None = None
    """Of the last turn in `repeating`."""

    def weight(self) -> int:
        wastes = filter(None, (self.loop, self.polling, self.misses))
        return len(self.repeating) + sum(4 + len(w.paid.bill) + len(w.due.bill) for w in wastes)


class Finder:
    def __init__(self) -> None:
        self.loops = Loops()
        self._suspicions: Lru[int, _Suspicions] = Lru(_BUDGET)
        self._found: Lru[tuple[Tally, FindingKind, int], Finding] = Lru(_MOST_KEPT)

    def findings(self) -> list[Finding]:
        """Those that grew last."""
        return [one for one in self._found.values() if one.stands]

    def add(self, turn: CountedTurn, record: Billed) -> tuple[Finding, ...]:
        """The findings that this turn begins or adds to. A paid call has none."""
        if isinstance(record, PaidCall):
            return ()
        streak = self.loops.see_turn(turn.place, record)
        number = turn.place.conversation.number
        suspicions = self._suspicions.get(number) or _Suspicions()
        found = [_never_cached(suspicions, turn, record)]
        if streak.poll:
            found.append(_polling(suspicions, turn, streak.poll))
        else:
            found.append(_loop(suspicions, turn, streak))
        if suspicions.weight():
            self._suspicions.put(number, suspicions, suspicions.weight())
        else:
            self._suspicions.pop(number)
        findings = tuple(filter(None, found))
        for one in findings:
            self._found.put(one.key, one)
        return findings


def _loop(suspicions: _Suspicions, turn: CountedTurn, streak: Streak) -> Finding | None:
    """Its cost is that of the turns which brought the model a result that it had already."""
    repeating = suspicions.repeating
    if streak.repeats < LOOP_REPEATS:
        suspicions.loop = None
    if not any(streak.matched):
        repeating.clear()
        return None
    if repeating and streak is suspicions.streak:  # The request was sent again.
        number, earlier = repeating.pop()
        repeating.append((number, (*earlier, *turn.charges)[-_MOST_TRIES:]))
    else:
        repeating.append((turn.number, turn.charges))
    suspicions.streak = streak
    if streak.repeats < LOOP_REPEATS:
        return None
    cycle = streak.cycle
    turns = list(repeating)[-streak.matched[len(cycle) - 1] :]
    repeating.clear()
    # The first repeat was asked for in the turn before the one that brought its result.
    loop = suspicions.loop or _Waste(max(1, turns[0][0] - 1))
    suspicions.loop = loop
    for _, charges in turns:
        loop.add(charges)
    finding = loop.finding(turn, FindingKind.LOOP, streak.describe())
    return replace(finding, calls=tuple(call.digest for one in cycle for call in one.calls))


def _polling(suspicions: _Suspicions, turn: CountedTurn, poll: Round) -> Finding | None:
    if not turn.charges:  # It will be sent again, if at all.
        return None
    polling = suspicions.polling or _Waste(max(1, turn.number - 1))
    suspicions.polling = polling
    polling.add(turn.charges)
    if polling.turns < _LEAST_POLLS:
        return None
    reason = f"{polling.turns:,} turns only waited or polled, the last with {poll.calls[0].tool}"
    return polling.finding(turn, FindingKind.POLLING, reason)


def _never_cached(suspicions: _Suspicions, turn: CountedTurn, record: Record) -> Finding | None:
    """Many servers with no cache report 0 too, so it takes a change to the prompt to blame."""
    place = turn.place
    if place.conversation.tally.tokens.cached or record.api is Api.COMPACT:
        return None
    if not (place.before and place.request and place.request.comparable):
        return None
    lost = breaks.lost_tokens(place.before, record.usage)
    if not lost:
        return None
    change = breaks.explain(place.before, place.prompt, place.request, place.started)
    if change.cause in _NOT_THE_CLIENTS:
        return None
    misses = suspicions.misses or _Waste(turn.number)
    suspicions.misses = misses
    tokens = turn.reply_tokens
    misses.add((Charge(turn.rate, tokens),))
    misses.due.add_charge(Charge(turn.rate, tokens.with_intact_cache(lost)))
    if misses.turns < _LEAST_MISSES:
        return None
    cause = shown(place.caller, change.reason, 4 * MAX_NAME)
    reason = f"nothing came from the cache, and {misses.turns:,} turns changed the prompt: {cause}"
    return replace(misses.finding(turn, FindingKind.NEVER_CACHED, reason), change=change)

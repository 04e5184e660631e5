"""The limits that a user sets on a run. Once one is reached, nothing that can be billed passes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

from responses_relay.api.caller import MAX_NAME, Caller
from responses_relay.api.errors import ApiError
from responses_relay.api.jsontext import load_object, object_at, string_at
from responses_relay.api.outcome import Usage
from responses_relay.exchange.admission import Exchange
from responses_relay.exchange.record import FORWARDED, Record
from responses_relay.support.lru import Lru
from responses_relay.support.text import counted, dollars
from responses_relay.usage.charges import charges_of, rate_of
from responses_relay.usage.conversations import CountedTurn, Place
from responses_relay.usage.loops import Loops
from responses_relay.usage.paid_calls import Billed, PaidCall
from responses_relay.usage.prices import Cost, Lack, LeftOut, Prices, worded
from responses_relay.usage.tally import Charge, Rate

_MOST_NAMES = 256
_ROUNDING = 1e-12
_CODE = "limit_reached"
_STOPPED = "The relay stopped this run:"


@dataclass(frozen=True)
class Limits:
    cost: float | None = None
    turns: int | None = None
    repeats: int | None = None


class Limiter:
    def __init__(self, loops: Loops, warn: Callable[[str], None]) -> None:
        self.reached: str | None = None
        self.is_on = False
        self.turns = 0
        self._limits = Limits()
        self._prices = Prices({})
        self._loops = loops
        self._warn = warn
        self._said: Lru[object, bool] = Lru(_MOST_NAMES)
        self._hosts: Lru[str, bool] = Lru(_MOST_NAMES)
        self._spent = 0.0
        self._estimates = 0
        self._is_stopped_by_cost = False
        self._has_overrun = False
        self._charged: WeakKeyDictionary[Place, Cost] = WeakKeyDictionary()
        """What a turn has added to `_spent`, for as long as its counts can change."""
        self._in_flight: WeakKeyDictionary[object, float | None] = WeakKeyDictionary()
        """What each turn or paid call is expected to cost. None until that is needed."""
        self._latest: Lru[str | None, float] = Lru(_MOST_NAMES)
        """The cost of the latest reply of each model, and of each endpoint of a paid call."""

    def use(self, limits: Limits, prices: Prices) -> None:
        """What has been used so far still counts against other limits."""
        if (limits, prices) != (self._limits, self._prices):
            self.reached = None
            self._is_stopped_by_cost = False
            self._in_flight.clear()
        self.is_on = limits != Limits()
        self._limits = limits
        self._prices = prices
        if limits.cost is not None:
            prices.warm()

    # Before a request.

    @property
    def may_be_reached_in_flight(self) -> bool:
        """Whether the cost is below its limit, but the requests in flight will likely reach it."""
        most = self._limits.cost
        if most is None or self.reached or not self._in_flight or self._is_spent:
            return False
        for key, expected in list(self._in_flight.items()):
            if expected is None and isinstance(key, Place):
                self._in_flight[key] = self._expected_of(key)
        return self._spent + sum(filter(None, self._in_flight.values())) + _ROUNDING >= most

    def _expected_of(self, place: Place) -> float:
        model = string_at(place.request.fields, "model") if place.request else None
        charge = Charge(Rate(model, upstream=place.caller.upstream), place.estimated_prompt())
        return max(self._prices.cost([charge]).priced, self._latest.get(model) or 0)

    def refusal(self, exchange: Exchange, place: Place) -> ApiError | None:
        """A turn counts as it is let through, so that turns side by side cannot pass the limit."""
        self._hosts.put(urlsplit(place.caller.upstream).netloc, True)
        self._stop_if_spent()
        if exchange.is_turn and not self.reached:
            self._stop(self._limit_for(place))
        if exchange.is_turn and not self.reached:
            self.turns += 1
            if self._limits.cost is not None:
                self._in_flight[place] = None
        return self.refusal_of_others()

    def refusal_of_others(self) -> ApiError | None:
        """The error for anything else that can be billed. That is no turn for `--max-turns`."""
        self._stop_if_spent()
        if not self.reached:
            return None
        return ApiError(400, f"{_STOPPED} {self.reached}", _CODE)

    def is_upstream(self, caller: Caller) -> bool:
        """Whether a model has been asked at this caller's host."""
        return urlsplit(caller.upstream).netloc in self._hosts

    def begin_call(self, key: object, name: str) -> None:
        """A paid call to this endpoint is in flight, until `end_call` is given the same key."""
        if self._limits.cost is not None:
            self._in_flight[key] = self._latest.get(name) or 0

    def end_call(self, key: object) -> None:
        self._in_flight.pop(key, None)

    def _limit_for(self, place: Place) -> str | None:
        limits = self._limits
        if limits.turns is not None and self.turns >= limits.turns:
            return f"its {counted(self.turns, 'turn')} reached --max-turns {limits.turns}."
        if limits.repeats is not None:
            streak = self._loops.streak_of(place)
            if streak.repeats >= limits.repeats:
                return f"{streak.describe()}, which reached --max-repeats {limits.repeats}."
        return None

    # After its reply.

    def see(self, turn: CountedTurn, record: Billed) -> None:
        """Call this before the client can send its next request, and again if the counts grow."""
        self._in_flight.pop(turn.place, None)
        if self._limits.repeats is not None and isinstance(record, Record):
            self._loops.see_turn(turn.place, record)
        if self._limits.cost is not None and not turn.replayed:
            self._charge(turn.place, turn.charges, record)

    def see_background(self, place: Place, record: Record) -> None:
        """Charge an estimate for a response that runs on. `see` replaces it."""
        self._in_flight.pop(place, None)
        if self._limits.cost is not None and record.decision in FORWARDED:
            unfinished = replace(record, usage=Usage())
            charges = charges_of(unfinished, rate_of(record), place.estimated_prompt)
            self._charge(place, charges, record)

    def _charge(self, place: Place, charges: Sequence[Charge], record: Billed) -> None:
        cost = self._prices.cost(charges)
        earlier = self._charged.get(place, Cost())
        self._charged[place] = cost
        if cost != earlier:
            self._has_overrun |= self._is_spent and cost.priced > earlier.priced
            self._spent += cost.priced - earlier.priced
            self._estimates += cost.estimated_replies - earlier.estimated_replies
            name = record.name if isinstance(record, PaidCall) else record.model
            self._latest.put(name and name[:MAX_NAME], cost.priced)
            self._tell_of(cost, names_no_model=record.served_by is None and _was_cut(record))
        if self._is_stopped_by_cost and not self._is_spent:
            self.reached = None
            self._is_stopped_by_cost = False
            self._warn(f"the run goes on: with real counts, its cost is only {self._amount}.")
        if self._has_overrun and not self._in_flight:
            self._has_overrun = False
            self._warn(
                f"requests that were already in flight have taken the cost to {self._amount}, "
                f"past {self._option}."
            )

    def _tell_of(self, cost: Cost, names_no_model: bool) -> None:
        """Tokens with no price stop the run. Anything else that is not exact is said once."""
        if cost.estimated_replies and self._is_news("estimate"):
            self._warn(
                "--max-cost charges an estimate, from its size, for a reply with no token counts: "
                f"{dollars(cost.estimated)} for this one."
            )
        for one in cost.left_out:
            is_news = self._is_news((one.why, one.call or one.model))
            # The next reply may show that the request's name for the model stands for a known one.
            may_go_on = one.why is Lack.PRICE and names_no_model and is_news
            if one.why not in (Lack.COUNTS, Lack.FEE) and not may_go_on:
                self._stop(_cannot_be_kept(one))
            elif is_news:
                self._warn(f"--max-cost leaves out {one}, and any more like it.")

    def _is_news(self, what: object) -> bool:
        is_news = what not in self._said
        self._said.put(what, True)
        return is_news

    @property
    def _is_spent(self) -> bool:
        most = self._limits.cost
        return most is not None and self._spent + _ROUNDING >= most

    @property
    def _amount(self) -> str:
        return worded(max(0, self._spent), has_estimate=self._estimates > 0)

    @property
    def _option(self) -> str:
        return f"--max-cost {self._limits.cost:.10g}"

    def _stop_if_spent(self) -> None:
        if self._is_spent and not self.reached:
            reason = f"its cost of {self._amount} has reached {self._option}."
            if self._estimates:
                turns = counted(self._estimates, "turn")
                reason += f" That includes an estimate for {turns} with no counts."
            self._stop(reason)
            self._is_stopped_by_cost = True

    def _stop(self, reason: str | None) -> None:
        if reason and not self.reached:
            self.reached = reason
            self._warn(f"the run is stopped: {reason}")


def is_refusal(body: bytes) -> bool:
    """Whether this error's body, or its frame on a socket, is one that a `Limiter` gave."""
    error = object_at(load_object(body), "error")
    return error.get("code") == _CODE and (string_at(error, "message") or "").startswith(_STOPPED)


def _was_cut(record: Billed) -> bool:
    outcome = record.outcome if isinstance(record, Record) else None
    return outcome is not None and not outcome.answered


def _cannot_be_kept(left_out: LeftOut) -> str:
    first = "Install it, or give" if left_out.why is Lack.PRICE_LIST else "Give"
    return (
        f"--max-cost cannot count {left_out}. "
        f"{first} the model a price with --set relay_prices=FILE, or use --max-turns."
    )

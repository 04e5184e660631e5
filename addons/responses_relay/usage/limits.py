"""The limits that a user sets on a run. Once one is reached, every later turn is refused."""

from collections.abc import Callable
from dataclasses import dataclass

from responses_relay.api.errors import ApiError
from responses_relay.api.jsontext import load_object, object_at, string_at
from responses_relay.api.outcome import Result
from responses_relay.exchange.admission import Exchange
from responses_relay.exchange.record import Record
from responses_relay.support.lru import Lru
from responses_relay.support.text import counted, dollars
from responses_relay.usage.conversations import CountedTurn, Place
from responses_relay.usage.loops import Loops
from responses_relay.usage.paid_calls import Billed, PaidCall
from responses_relay.usage.prices import Lack, LeftOut, Prices

_MOST_OPEN = 1024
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
        self._spent = 0.0
        self._charged: Lru[tuple[int, int], float] = Lru(_MOST_OPEN)

    def use(self, limits: Limits, prices: Prices) -> None:
        """What has been used so far still counts against other limits."""
        if (limits, prices) != (self._limits, self._prices):
            self.reached = None
        self.is_on = limits != Limits()
        self._limits = limits
        self._prices = prices
        if limits.cost is not None:
            prices.warm()

    def refusal(self, exchange: Exchange, place: Place) -> ApiError | None:
        """A turn counts as it is let through, so that turns side by side cannot pass the limit."""
        if exchange.is_turn and not self.reached:
            self._stop(self._limit_on_cost() or self._limit_for(place))
            if not self.reached:
                self.turns += 1
        return self._error()

    def refusal_of_paid_call(self) -> ApiError | None:
        """The error for a paid call once a limit is reached. It is no turn for `--max-turns`."""
        self._stop(self._limit_on_cost())
        return self._error()

    def _error(self) -> ApiError | None:
        if not self.reached:
            return None
        return ApiError(400, f"{_STOPPED} {self.reached}", _CODE)

    def _limit_on_cost(self) -> str | None:
        most = self._limits.cost
        if most is None or self._spent + _ROUNDING < most:
            return None
        return f"its cost of {dollars(self._spent)} has reached --max-cost {most:.10g}."

    def _limit_for(self, place: Place) -> str | None:
        limits = self._limits
        if limits.turns is not None and self.turns >= limits.turns:
            return f"its {counted(self.turns, 'turn')} reached --max-turns {limits.turns}."
        if limits.repeats is not None:
            streak = self._loops.streak_of(place)
            if streak.repeats >= limits.repeats:
                return f"{streak.describe()}, which reached --max-repeats {limits.repeats}."
        return None

    def see(self, turn: CountedTurn, record: Billed) -> None:
        """Call this before the client can send its next request, and again if the counts grow."""
        if self._limits.repeats is not None and isinstance(record, Record):
            self._loops.see_turn(turn.place, record)
        if self._limits.cost is None or turn.replayed:
            return
        cost = self._prices.cost(turn.charges)
        key = (turn.place.conversation.number, turn.number)
        self._spent += cost.priced - (self._charged.get(key) or 0)
        self._charged.put(key, cost.priced)
        for left_out in cost.left_out:
            if left_out.why is not Lack.COUNTS or _should_have_counts(record):
                self._stop(_cannot_be_kept(left_out))

    def _stop(self, reason: str | None) -> None:
        if reason and not self.reached:
            self.reached = reason
            self._warn(f"the run is stopped: {reason}")


def is_refusal(body: bytes) -> bool:
    """Whether this error's body, or its frame on a socket, is one that a `Limiter` gave."""
    error = object_at(load_object(body), "error")
    return error.get("code") == _CODE and (string_at(error, "message") or "").startswith(_STOPPED)


def _should_have_counts(record: Billed) -> bool:
    if isinstance(record, PaidCall):
        return True
    if record.request and record.request.fields.get("generate") is False:
        return False
    return record.outcome is not None and record.outcome.result is Result.COMPLETED


def _cannot_be_kept(left_out: LeftOut) -> str:
    remedy = "Give the model a price with --set relay_prices=FILE, or use --max-turns."
    if left_out.why is Lack.COUNTS:
        remedy = (
            "A chat stream has them only with stream_options.include_usage. Or use --max-turns."
        )
    return f"--max-cost cannot count {left_out}. {remedy}"

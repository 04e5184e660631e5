"""What a part of a run cost, and the one rule by which such parts are ranked and lists are cut."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from responses_relay.support.text import dollars
from responses_relay.usage.prices import Prices, worded
from responses_relay.usage.tally import Charge


@dataclass(frozen=True, slots=True)
class Spend:
    """Tokens and their cost. As text, it says if the cost is an estimate or leaves anything out."""

    tokens: int = 0
    cost: float | None = None
    """Of the part that has a price. None if no part has."""
    unpriced: int = 0
    """The part of `tokens` that has no price."""
    has_estimate: bool = False
    leaves_out: bool = False

    @classmethod
    def of(cls, charges: Iterable[Charge], prices: Prices) -> "Spend":
        return sum((cls._of_one(charge, prices) for charge in charges), cls())

    @classmethod
    def _of_one(cls, charge: Charge, prices: Prices) -> "Spend":
        cost = prices.cost([charge])
        billed = charge.tokens + charge.estimate
        tokens = billed.input + billed.output
        return cls(
            tokens=tokens,
            cost=cost.priced if cost.priced_replies or cost.fees else None,
            unpriced=tokens if cost.lacks_price else 0,
            has_estimate=bool(cost.estimated_replies),
            leaves_out=bool(cost.left_out),
        )

    @classmethod
    def on(cls, tokens: int, cost: float | None, leaves_out: bool = False) -> "Spend":
        """Tokens that have this cost, or else no price."""
        if cost is None:
            return cls(tokens, unpriced=tokens, leaves_out=True)
        return cls(tokens, cost, leaves_out=leaves_out)

    def __add__(self, other: "Spend") -> "Spend":
        costs = [cost for cost in (self.cost, other.cost) if cost is not None]
        return Spend(
            self.tokens + other.tokens,
            sum(costs) if costs else None,
            self.unpriced + other.unpriced,
            self.has_estimate or other.has_estimate,
            self.leaves_out or other.leaves_out,
        )

    def __str__(self) -> str:
        if self.cost is None:
            return dollars(None)
        return worded(self.cost, has_estimate=self.has_estimate, leaves_out=self.leaves_out)


class Spender(Protocol):
    @property
    def spend(self) -> Spend: ...


def weights(spends: Sequence[Spend]) -> list[float]:
    """Each one's cost, with its unpriced tokens at the others' average price. It is never shown."""
    whole = sum(spends, Spend())
    priced = whole.tokens - whole.unpriced
    if not (whole.cost and priced):
        return [one.tokens for one in spends]
    return [(one.cost or 0) + one.unpriced * whole.cost / priced for one in spends]


def ranked[T: Spender](things: Iterable[T]) -> list[T]:
    """The dearest comes first. What has no price is placed by its tokens."""
    listed = list(things)
    pairs = zip(weights([one.spend for one in listed]), listed, strict=True)
    return [one for _, one in sorted(pairs, key=lambda pair: (-pair[0], -pair[1].spend.tokens))]


def leading[T: Spender](things: Iterable[T], most: int) -> list[T]:
    """The first `most` by rank, and in any case the dearest and the one with the most tokens."""
    listed = ranked(things)
    if not listed[most:]:
        return listed
    dearest = max(listed, key=lambda one: one.spend.cost or 0)
    largest = max(listed, key=lambda one: one.spend.tokens)
    return [*listed[:most], *(one for one in listed[most:] if one is dearest or one is largest)]

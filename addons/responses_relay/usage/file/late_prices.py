"""What the usage file keeps of whatever had no price, and what that costs once it has one."""

import functools
import json
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from responses_relay.usage.prices import Lack, LeftOut, Prices
from responses_relay.usage.tally import Charge, Rate, Tokens

_NOT_OF_TOKENS = (Lack.COUNTS, Lack.FEE)


class TurnGroup(NamedTuple):
    """The sum of turns whose costs leave out the same. Each field is a column of `daily_sums`."""

    unpriced_model: str
    unpriced_served_by: str
    left_out: str
    turns: int
    input_tokens: int
    cached_tokens: int
    cache_write_tokens: int
    output_tokens: int
    reasoning_tokens: int
    long_write_tokens: int
    estimated_replies: int
    estimated_input: int
    estimated_cached: int
    estimated_output: int
    priced_cost: float
    estimated_cost: float
    output_cost: float
    fees: float

    @property
    def lacks(self) -> tuple[LeftOut, ...]:
        """What the cost of each of its turns leaves out."""
        return _left_out_in(self.left_out, self.unpriced_model)

    @property
    def lacks_price(self) -> bool:
        return any(one.why not in _NOT_OF_TOKENS for one in self.lacks)

    def priced_at(self, prices: Prices) -> "TurnGroup":
        """With what the user's own prices add. What had a price keeps it."""
        rate = _own_rate(self.unpriced_model, self.unpriced_served_by, prices)
        if rate is None:
            return self
        calls = tuple((one.call, one.replies * self.turns) for one in self.lacks if one.call)
        counted = estimate = Tokens()
        if self.lacks_price:
            counted = Tokens(
                self.input_tokens,
                self.cached_tokens,
                self.cache_write_tokens,
                self.output_tokens,
                replies=self.turns,
                long_write=self.long_write_tokens,
            )
            estimate = Tokens(
                self.estimated_input,
                self.estimated_cached,
                output=self.estimated_output,
                replies=self.estimated_replies,
            )
        cost = prices.cost([Charge(rate, counted, estimate=estimate, calls=calls)])
        unknown = {one.call for one in cost.left_out if one.call}
        lacks = [one for one in self.lacks if one.why is Lack.COUNTS or one.call in unknown]
        return self._replace(
            left_out=left_out_text(lacks),
            priced_cost=self.priced_cost + cost.priced,
            estimated_cost=self.estimated_cost + cost.estimated,
            output_cost=self.output_cost + cost.output,
            fees=self.fees + cost.fees,
        )


GROUP_NAMES = ", ".join(TurnGroup._fields[:3])
GROUP_COLUMNS = ", ".join(TurnGroup._fields)
GROUP_SUMS = ", ".join([GROUP_NAMES, *(f"sum({name})" for name in TurnGroup._fields[3:])])
"""A query that selects these, and groups by `GROUP_NAMES`, gives the fields of a `TurnGroup`."""


def left_out_text(left_out: Sequence[LeftOut]) -> str:
    if not left_out:
        return ""
    return json.dumps([[x.why, x.model, x.service_tier, x.replies, x.call] for x in left_out])


@functools.lru_cache(1024)
def _left_out_in(text: str, model: str) -> tuple[LeftOut, ...]:
    if text in Lack:  # An earlier release noted the turn.
        return (LeftOut(Lack(text), model, None, 1),)
    return tuple(LeftOut(Lack(why), *rest) for why, *rest in json.loads(text or "[]"))


def extra_cost(
    paid: Sequence[Charge], due: Sequence[Charge], prices: Prices
) -> tuple[float | None, str]:
    """What was paid beyond what was due, or with no price, None and a text for `late_cost`."""
    known = 0.0
    unpriced = []
    for sign, charges in ((1, paid), (-1, due)):
        for charge in charges:
            cost = prices.cost([charge])
            known += sign * cost.priced
            if cost.lacks_price:
                tokens = charge.tokens + charge.estimate
                counts = [tokens.input, tokens.cached, tokens.cache_write, tokens.output]
                rate = charge.rate
                unpriced.append([sign, rate.name, rate.served_by, tokens.long_write, *counts])
    if unpriced:
        return None, json.dumps([known, unpriced])
    has_tokens = any(charge.tokens.replies or charge.estimate.replies for charge in paid)
    return max(0.0, known) if has_tokens else None, ""


def late_cost(unpriced: str, prices: Prices) -> float | None:
    """The cost that `extra_cost` could not give, if the user's own prices now cover all of it."""
    if not (unpriced and prices.own):
        return None
    cost, parts = json.loads(unpriced)
    for sign, model, served_by, long_write, *counts in parts:
        part = own_cost(model, served_by, replace(Tokens(*counts), long_write=long_write), prices)
        if part is None:
            return None
        cost += sign * part
    return max(0.0, float(cost))


def own_cost(model: str, served_by: str, tokens: Tokens, prices: Prices) -> float | None:
    rate = _own_rate(model, served_by, prices)
    return prices.of_turns(rate, tokens + Tokens(replies=1)) if rate else None


def _own_rate(model: str, served_by: str, prices: Prices) -> Rate | None:
    """None unless the user has a price for it. A list price would be today's, and of any seller."""
    if (model and model in prices.own) or (served_by and served_by in prices.own):
        return Rate(model, served_by)
    return None

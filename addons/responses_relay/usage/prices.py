"""What charges cost: at the user's own prices, or else at the upstream's list prices."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum

from responses_relay.support.text import dollars
from responses_relay.usage import list_prices
from responses_relay.usage.list_prices import Dollars, NoTierPrice
from responses_relay.usage.tally import Charge, Rate, Tokens

_MOST_NAMED = 3
_NO_NAME = "an unknown model"


@dataclass(frozen=True)
class Price:
    """Dollars for a million tokens, under the names that genai-prices gives them."""

    input_mtok: float
    output_mtok: float
    cache_read_mtok: float
    cache_write_mtok: float

    def of(self, tokens: Tokens) -> Dollars:
        plain = max(0, tokens.uncached - tokens.cache_write)
        of_input = (
            (plain + 2 * tokens.long_write) * self.input_mtok
            + tokens.cached * self.cache_read_mtok
            + (tokens.cache_write - tokens.long_write) * self.cache_write_mtok
        )
        return Dollars(of_input / 1e6, tokens.output * self.output_mtok / 1e6)


class Lack(StrEnum):
    PRICE = "no_price"
    TIER_PRICE = "no_tier_price"
    COUNTS = "no_counts"


@dataclass(frozen=True, slots=True)
class LeftOut:
    """Replies that a cost does not include."""

    why: Lack
    model: str | None
    service_tier: str | None
    """Only if it is the tier that has no price."""
    replies: int

    def __str__(self) -> str:
        replies = f"{self.replies:,} replies"
        if self.replies == 1:
            replies = "1 reply"
        why = {
            Lack.PRICE: "no price",
            Lack.TIER_PRICE: f"no price for the tier {self.service_tier}",
            Lack.COUNTS: "no token counts",
        }
        return f"{replies} of {self.model or _NO_NAME} ({why[self.why]})"

    def plain(self) -> dict[str, str | int | None]:
        return {
            "why": str(self.why),
            "model": self.model,
            "service_tier": self.service_tier,
            "replies": self.replies,
        }


@dataclass(frozen=True, slots=True)
class Cost:
    priced: float = 0.0
    """Dollars for the part that has a price."""
    input: float = 0.0
    """The part of `priced` that is for input, cached or not."""
    priced_replies: int = 0
    left_out: tuple[LeftOut, ...] = ()

    @property
    def lacks_price(self) -> bool:
        return any(one.why is not Lack.COUNTS for one in self.left_out)

    @property
    def total(self) -> float | None:
        """None unless there are counts, and all of them have a price."""
        if self.lacks_price or not self.priced_replies:
            return None
        return self.priced

    def __str__(self) -> str:
        named = ", ".join(map(str, self.left_out[:_MOST_NAMED]))
        others = sum(one.replies for one in self.left_out[_MOST_NAMED:])
        if others:
            named += f" and {others:,} more"
        if not named:
            return dollars(self.priced)
        if not self.priced_replies:
            return f"unknown: {named}"
        return f"{dollars(self.priced)}, leaving out {named}"


@dataclass(frozen=True)
class Prices:
    own: Mapping[str, Price]
    at: datetime | None = None
    """The time whose list prices apply to a charge that has none, if not the present."""

    def warm(self) -> None:
        """Load the list prices now, so that the first cost does not wait a second for them."""
        list_prices.load()

    def cost(self, charges: Iterable[Charge]) -> Cost:
        parts: list[Dollars] = []
        priced_replies = 0
        lacking: Counter[tuple[Lack, str | None, str | None]] = Counter()
        for charge in charges:
            rate = charge.rate
            replies = charge.tokens.replies
            if charge.uncounted:
                lacking[Lack.COUNTS, rate.name, None] += charge.uncounted
            if not replies:
                continue
            try:
                part = self._dollars(rate, charge.tokens)
            except NoTierPrice:
                lacking[Lack.TIER_PRICE, rate.name, rate.service_tier] += replies
                continue
            if part is None:
                lacking[Lack.PRICE, rate.served_by or rate.model, None] += replies
            else:
                parts.append(part)
                priced_replies += replies
        of_input = math.fsum(part.input for part in parts)
        priced = of_input + math.fsum(part.output for part in parts)
        left_out = tuple(LeftOut(*what, replies) for what, replies in lacking.most_common())
        return Cost(priced, of_input, priced_replies, left_out)

    def by_model(self, charges: Iterable[Charge]) -> dict[str, Cost]:
        """The dearest comes first."""
        grouped: dict[str, list[Charge]] = {}
        for charge in charges:
            grouped.setdefault(charge.rate.name or "unknown", []).append(charge)
        costs = [(model, self.cost(group)) for model, group in grouped.items()]
        return dict(sorted(costs, key=lambda pair: -pair[1].priced))

    def of_turns(self, rate: Rate, tokens: Tokens) -> float | None:
        """Dollars, or None if the model has no known price or the replies gave no tokens."""
        return self.cost([Charge(rate, tokens)]).total

    def _dollars(self, rate: Rate, tokens: Tokens) -> Dollars | None:
        for model in (rate.served_by, rate.model):
            if model and model in self.own:
                return self.own[model].of(tokens)
        at = self.at or datetime.now(UTC)
        if rate.at is not None:
            at = datetime.fromtimestamp(rate.at, UTC)
        return list_prices.listed(rate, tokens, at)

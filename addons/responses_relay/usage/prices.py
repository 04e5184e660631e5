"""What charges cost: at the user's own prices, or else at the upstream's list prices."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from typing import NamedTuple

from responses_relay.api.item_types import FILE_SEARCH, WEB_SEARCH
from responses_relay.support.text import counted, dollars
from responses_relay.usage import list_prices
from responses_relay.usage.list_prices import Dollars, NoTierPrice
from responses_relay.usage.tally import Charge, Rate, Tokens

_MOST_NAMED = 3
_NO_NAME = "an unknown model"
_FEES = {WEB_SEARCH.name: "web_searches_kcount", FILE_SEARCH.name: "storage_searches_kcount"}


@dataclass(frozen=True)
class Price:
    """Dollars for a million tokens, under the names that genai-prices gives them."""

    input_mtok: float
    output_mtok: float
    cache_read_mtok: float
    cache_write_mtok: float
    web_searches_kcount: float | None = None
    storage_searches_kcount: float | None = None
    """Both are dollars for a thousand searches: of the web, and of the user's files."""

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
    PRICE_LIST = "no_price_list"
    """genai-prices is not installed."""
    COUNTS = "no_counts"
    FEE = "no_fee"
    """Of a hosted tool, or of a paid call that is not billed by tokens."""


def _replies(count: int) -> str:
    return "1 reply" if count == 1 else f"{count:,} replies"


@dataclass(frozen=True, slots=True)
class LeftOut:
    """Replies or calls that a cost does not include."""

    why: Lack
    model: str | None
    service_tier: str | None
    """Only if it is the tier that has no price."""
    replies: int
    """How many replies, or how many calls."""
    call: str | None = None
    """The hosted tool or the endpoint whose fee is not known, such as `code_interpreter`."""

    def __str__(self) -> str:
        if self.call:
            return f"{counted(self.replies, 'call')} of {self.call} (fee not known)"
        why = {
            Lack.PRICE: "no price",
            Lack.TIER_PRICE: f"no price for the tier {self.service_tier}",
            Lack.PRICE_LIST: "genai-prices is not installed",
            Lack.COUNTS: "no token counts",
        }
        return f"{_replies(self.replies)} of {self.model or _NO_NAME} ({why[self.why]})"

    def plain(self) -> dict[str, str | int | None]:
        return {
            "why": str(self.why),
            "model": self.model,
            "service_tier": self.service_tier,
            "replies": self.replies,
        } | ({"call": self.call} if self.call else {})


def worded(amount: float, *, has_estimate: bool = False, leaves_out: bool = False) -> str:
    """An amount of dollars, with how sure it is: `$1.20`, `about $1.20` or `at least $1.20`."""
    if leaves_out and not amount:
        return dollars(None)
    words = dollars(amount)
    if words.startswith("under"):  # Nothing is "at least under" an amount.
        words = f"${amount:.6f}" if has_estimate or leaves_out else words
    if has_estimate:
        words = f"about {words}"
    return f"at least {words}" if leaves_out else words


@dataclass(frozen=True, slots=True)
class Cost:
    """Dollars for all that has a price, and the names of what has none."""

    input: float = 0.0
    """For input tokens, cached or not."""
    output: float = 0.0
    fees: float = 0.0
    """For hosted searches."""
    estimated: float = 0.0
    """The part of `input` and `output` that is for replies that gave no counts."""
    priced_replies: int = 0
    estimated_replies: int = 0
    """The part of `priced_replies` that is estimated."""
    left_out: tuple[LeftOut, ...] = ()

    @property
    def priced(self) -> float:
        return self.input + self.output + self.fees

    @property
    def lacks_price(self) -> bool:
        """Whether there are tokens with no price."""
        return any(one.why not in (Lack.COUNTS, Lack.FEE) for one in self.left_out)

    @property
    def total(self) -> float | None:
        """None unless there are tokens, and all of them have a price."""
        if self.lacks_price or not self.priced_replies:
            return None
        return self.priced

    @property
    def amount(self) -> str:
        """The whole in a few words, such as `at least $1.20` or `unknown`."""
        if not (self.priced_replies or self.fees):
            return dollars(None)
        return worded(
            self.priced, has_estimate=bool(self.estimated_replies), leaves_out=bool(self.left_out)
        )

    @property
    def estimate_note(self) -> str | None:
        """What part is an estimate, if any is."""
        if not self.estimated_replies:
            return None
        replies = _replies(self.estimated_replies)
        return f"{dollars(self.estimated)} estimated from the size of {replies} with no counts"

    def plain(self) -> dict[str, object]:
        """The keys that JSON output has for a cost."""
        return {
            "cost": self.total,
            "priced_cost": self.priced,
            "input_cost": self.input,
            "output_cost": self.output,
            "fees": self.fees,
            "estimated_cost": self.estimated,
            "estimated_replies": self.estimated_replies,
            "left_out": [one.plain() for one in self.left_out],
        }

    def __str__(self) -> str:
        named = ", ".join(map(str, self.left_out[:_MOST_NAMED]))
        others = sum(one.replies for one in self.left_out[_MOST_NAMED:])
        if others:
            named += f" and {others:,} more"
        if named and not (self.priced_replies or self.fees):
            return f"unknown: {named}"
        parts = [self.amount if self.estimated_replies else dollars(self.priced)]
        if self.estimate_note:
            parts.append(f"with {self.estimate_note}")
        if named:
            parts.append(f"leaving out {named}")
        return ", ".join(parts)


class _Lacking(NamedTuple):
    why: Lack
    model: str | None
    service_tier: str | None = None
    call: str | None = None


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
        estimates: list[float] = []
        fees: list[float] = []
        priced_replies = estimated_replies = 0
        lacking: Counter[_Lacking] = Counter()
        for charge in charges:
            rate = charge.rate
            if charge.uncounted:
                lacking[_Lacking(Lack.COUNTS, rate.name)] += charge.uncounted
            for tokens in (charge.tokens, charge.estimate):
                if not tokens.replies:
                    continue
                part = self._dollars(rate, tokens)
                if isinstance(part, _Lacking):
                    lacking[part] += tokens.replies
                    continue
                parts.append(part)
                priced_replies += tokens.replies
                if tokens is charge.estimate:
                    estimates.append(part.input + part.output)
                    estimated_replies += tokens.replies
            for call, count in charge.calls:
                fee = self._fee(rate, call)
                if fee is None:
                    lacking[_Lacking(Lack.FEE, rate.name, call=call)] += count
                else:
                    fees.append(fee * count)
        return Cost(
            input=math.fsum(part.input for part in parts),
            output=math.fsum(part.output for part in parts),
            fees=math.fsum(fees),
            estimated=math.fsum(estimates),
            priced_replies=priced_replies,
            estimated_replies=estimated_replies,
            left_out=tuple(
                LeftOut(what.why, what.model, what.service_tier, count, what.call)
                for what, count in lacking.most_common()
            ),
        )

    def by_model(self, charges: Iterable[Charge]) -> dict[str, Cost]:
        """The dearest comes first."""
        grouped: dict[str, list[Charge]] = {}
        for charge in charges:
            grouped.setdefault(charge.rate.name or "unknown", []).append(charge)
        costs = [(model, self.cost(group)) for model, group in grouped.items()]
        return dict(sorted(costs, key=lambda pair: -pair[1].priced))

    def in_words(self, amount: float | None, charges: Iterable[Charge]) -> str | None:
        """An amount that was worked out from these charges, with how sure they make it."""
        if amount is None:
            return None
        cost = self.cost(charges)
        return worded(
            amount, has_estimate=bool(cost.estimated_replies), leaves_out=bool(cost.left_out)
        )

    def of_turns(self, rate: Rate, tokens: Tokens) -> float | None:
        """Dollars, or None if the model has no known price or the replies gave no tokens."""
        return self.cost([Charge(rate, tokens)]).total

    def _dollars(self, rate: Rate, tokens: Tokens) -> Dollars | _Lacking:
        own = self._own(rate)
        if own:
            return own.of(tokens)
        if list_prices.load() is None:
            return _Lacking(Lack.PRICE_LIST, rate.served_by or rate.model)
        try:
            listed = list_prices.listed(rate, tokens, self._time_of(rate))
        except NoTierPrice:
            return _Lacking(Lack.TIER_PRICE, rate.name, rate.service_tier)
        return listed or _Lacking(Lack.PRICE, rate.served_by or rate.model)

    def _fee(self, rate: Rate, call: str) -> float | None:
        """Dollars for one call. A fee that the user's own price does not give is the listed one."""
        name = _FEES.get(call)
        if name is None:
            return None
        thousand: float | None = getattr(self._own(rate), name, None)
        if thousand is None:
            thousand = list_prices.fee(rate, name, self._time_of(rate))
        return None if thousand is None else thousand / 1000

    def _own(self, rate: Rate) -> Price | None:
        return self.own.get(rate.served_by or "") or self.own.get(rate.model or "")

    def _time_of(self, rate: Rate) -> datetime:
        if rate.at is not None:
            return datetime.fromtimestamp(rate.at, UTC)
        return self.at or datetime.now(UTC)

"""List prices: the user's own first, then those that the genai-prices package ships with."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from responses_relay.usage.tally import Rate, Tally, Tokens


@dataclass(frozen=True)
class Price:
    """Dollars for a million tokens, under the names that genai-prices gives them."""

    input_mtok: float
    output_mtok: float
    cache_read_mtok: float
    cache_write_mtok: float

    def of(self, tokens: Tokens) -> float:
        plain = max(0, tokens.uncached - tokens.cache_write)
        return (
            plain * self.input_mtok
            + tokens.cached * self.cache_read_mtok
            + tokens.cache_write * self.cache_write_mtok
            + tokens.output * self.output_mtok
        ) / 1e6


@dataclass(frozen=True)
class Prices:
    own: Mapping[str, Price]
    at: datetime | None = None
    """The time whose list prices apply, if not the present."""

    def of_turns(self, rate: Rate, tokens: Tokens) -> float | None:
        """Dollars, or None if the model has no known price or the replies gave no tokens."""
        if not tokens.replies:
            return None
        models = [model for model in (rate.served_by, rate.model) if model]
        for model in models:
            if model in self.own:
                return self.own[model].of(tokens)
        for model in models:
            cost = self._listed(model, rate.service_tier, tokens)
            if cost is not None:
                return cost
        return None

    def of(self, tally: Tally) -> float | None:
        """None unless every turn that reported tokens has a price."""
        costs = [self.of_turns(rate, tokens) for (rate, _), tokens in tally.bill.items()]
        known = [cost for cost in costs if cost is not None]
        if not costs or len(known) < len(costs):
            return None
        return math.fsum(known)

    def _listed(self, model: str, service_tier: str | None, tokens: Tokens) -> float | None:
        try:
            import genai_prices
        except ImportError:
            return None

        def mean(count: int) -> Decimal:
            """Rounded down, so that the parts of the input never come to more than the whole."""
            return Decimal(count * 10**12 // tokens.replies).scaleb(-12)

        context = None
        if service_tier:
            context = {"service_tier": service_tier}
        try:  # A token's price depends on the length of its own prompt, so ask for the mean turn.
            price = genai_prices.calc_price(
                genai_prices.Usage(
                    input_tokens=mean(tokens.input),
                    cache_read_tokens=mean(tokens.cached),
                    cache_write_tokens=mean(tokens.cache_write),
                    output_tokens=mean(tokens.output),
                ),
                model,
                provider_id="litellm",  # It reads both `gpt-5.5` and `openai/gpt-5.5`.
                genai_request_timestamp=self.at,
                price_context=context,
            )
        except (LookupError, ValueError):  # An unknown model, or counts that do not add up.
            return None
        return float(price.total_price * tokens.replies) or None

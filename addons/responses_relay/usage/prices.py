"""List prices: the user's own first, then those that the genai-prices package ships with."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from datetime import datetime
from decimal import Decimal
from typing import Any

from responses_relay.api import jsontext
from responses_relay.api.text import clip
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


def parse(data: bytes) -> dict[str, Price]:
    """Read a file of prices. Raises `ValueError`."""
    try:
        models = jsontext.loads(data)
    except jsontext.Unparsable as error:
        raise ValueError(f"it is {error}") from None
    if not isinstance(models, dict):
        raise ValueError("it must be a JSON object with a key for each model")
    return {model: _price(repr(clip(model, 100)), given) for model, given in models.items()}


def _price(model: str, given: Any) -> Price:
    names = [field.name for field in fields(Price)]
    if not (isinstance(given, dict) and given.keys() >= set(names[:2])):
        raise ValueError(f"{model} must be an object with input_mtok and output_mtok")
    for name, value in given.items():
        if name not in names:
            raise ValueError(f"{model} has {clip(name, 100)!r}, but takes only {', '.join(names)}")
        if type(value) not in (int, float) or not 0 <= value < 1e9:
            raise ValueError(f"{name} of {model} must be a number of dollars, 0 or more")
    return Price(*(given[name if name in given else "input_mtok"] for name in names))


@dataclass(frozen=True)
class Prices:
    own: Mapping[str, Price]
    at: datetime | None = None
    """The time whose list prices apply, if not the present."""

    def of_turns(self, rate: Rate, tokens: Tokens) -> float | None:
        """Dollars, or None if the model has no known price or the replies gave no tokens."""
        models = list(filter(None, (rate.served_by, rate.model))) if tokens.replies else []
        for model in models:
            if model in self.own:
                return self.own[model].of(tokens)
        listed = (self._listed(model, rate.service_tier, tokens) for model in models)
        return next((cost for cost in listed if cost is not None), None)

    def of(self, tally: Tally) -> float | None:
        """None unless every turn that reported tokens has a price."""
        costs = [self.of_turns(rate, tokens) for (rate, _), tokens in tally.bill.items()]
        known = [cost for cost in costs if cost is not None]
        return math.fsum(known) if costs and len(known) == len(costs) else None

    def _listed(self, model: str, service_tier: str | None, tokens: Tokens) -> float | None:
        try:
            import genai_prices
        except ImportError:
            return None

        def mean(count: int) -> Decimal:
            """Rounded down, so that the parts of the input never come to more than the whole."""
            return Decimal(count * 10**12 // tokens.replies).scaleb(-12)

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
                price_context={"service_tier": service_tier} if service_tier else None,
            )
        except (LookupError, ValueError):  # An unknown model, or counts that do not add up.
            return None
        return float(price.total_price * tokens.replies) or None

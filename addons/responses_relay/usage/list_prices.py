"""List prices, as the genai-prices package ships with them. The upstream's URL says whose apply."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any

from responses_relay.usage.tally import CHATGPT_BACKEND, Rate, Tokens

# At an unknown URL only these are believed, because a reseller's price says nothing of another's.
_MAKERS = (
    *("openai", "anthropic", "google", "x-ai", "deepseek", "mistral"),
    *("cohere", "meta", "minimax", "moonshotai", "zhipuai"),
)
# Their makers publish the weights, and sell no calls under these names.
_ONLY_HOSTED_BY_OTHERS = ("gpt-oss", "gemma", "deepseek-r1", "deepseek-v3")
_SNAPSHOT = re.compile(r"-(\d{4}-\d\d-\d\d|\d{8}|latest)$")
_OWN_SERVERS_NAME = re.compile(r"\.gguf$|[:/\\]")
_STANDARD_TIERS = (None, "default", "auto", "standard", "on_demand")


@dataclass(frozen=True, slots=True)
class Dollars:
    input: float
    output: float


class NoTierPrice(Exception):
    """The model has a price, but not at this service tier."""


def load() -> Any:
    """The package, or None where it is not installed. The first call takes a second."""
    try:
        import genai_prices.data
    except ImportError:
        return None
    return genai_prices


def listed(rate: Rate, tokens: Tokens, at: datetime) -> Dollars | None:
    """None if the model has no known price at this upstream. Raises `NoTierPrice`."""
    if load() is None:
        return None
    if _seller_at(rate.upstream) == "openrouter" and (rate.model or "").endswith(":free"):
        return Dollars(0, 0)  # The reply may name the model without that ending.
    for provider, model in _candidates(rate):
        try:
            return _calculated(provider, model, rate.service_tier, tokens, at)
        except (LookupError, ValueError):  # An unknown model, or counts that do not add up.
            continue
    return None


def fee(rate: Rate, name: str, at: datetime) -> float | None:
    """The model's price of this name, such as `web_searches_kcount`. It is one for every tier."""
    package = load()
    if package is None:
        return None
    for provider, model in _candidates(rate):
        try:
            found = package.calc_price(
                package.Usage(), model, provider_id=provider, genai_request_timestamp=at
            )
        except LookupError:
            continue
        price = getattr(found.model_price, name, None)
        return float(price) if isinstance(price, Decimal) else None
    return None


def _candidates(rate: Rate) -> Iterator[tuple[str, str]]:
    """The providers and models whose price may apply, the likeliest first."""
    for model in _names(rate):
        provider = _seller_at(rate.upstream) or _maker_of(model.lower())
        if provider:
            yield provider, model


def _names(rate: Rate) -> list[str]:
    """A server of the user's own answers with its one model, whichever was asked for."""
    served = rate.served_by or ""
    asked = rate.model or ""
    if _OWN_SERVERS_NAME.search(served) and asked not in served:
        return [served]
    return [name for name in (served, asked) if name]


@functools.lru_cache(256)
def _seller_at(url: str) -> str | None:
    if CHATGPT_BACKEND in url:
        return "openai"
    for provider in load().data.providers:
        if re.match(provider.api_pattern, url):
            return str(provider.id)
    return None


@functools.lru_cache(256)
def _maker_of(name: str) -> str | None:
    """The maker that sells a model under exactly this name."""
    if name.startswith(_ONLY_HOSTED_BY_OTHERS):
        return None
    for provider in load().data.providers:
        if provider.id not in _MAKERS or not provider.model_match:
            continue
        if not provider.model_match.is_match(name) and not name.startswith("text-embedding-"):
            continue
        model = provider.find_model(name)
        if model and _is_exact(name, model):
            return str(provider.id)
    return None


def _is_exact(name: str, model: Any) -> bool:
    """The package also goes by how a name starts, as with `deepseek-r1` in `deepseek-r1:8b`."""
    stem = _SNAPSHOT.sub("", name)
    if model.id.lower() in (name, stem):
        return True
    for clause in _clauses(model.match):
        if getattr(clause, "equals", "").lower() in (name, stem):
            return True
        if stem != name and getattr(clause, "starts_with", "").lower() == stem:
            return True
        pattern = getattr(clause, "regex", "")
        if pattern.endswith("$") and re.fullmatch(pattern, name):
            return True
    return False


def _clauses(match: Any) -> Iterator[Any]:
    yield match
    for alternative in getattr(match, "or_", ()):
        yield from _clauses(alternative)


@functools.lru_cache(8)  # A turn is priced for its own row, and again for its sources.
def _calculated(
    provider: str, model: str, tier: str | None, tokens: Tokens, at: datetime
) -> Dollars:
    """A token's price depends on the length of its own prompt, so this asks for the mean turn."""
    package = load()
    calculate = functools.partial(
        package.calc_price, model_ref=model, provider_id=provider, genai_request_timestamp=at
    )

    def mean(count: int) -> Decimal:
        """Rounded down, so that the parts of the input never come to more than the whole."""
        return Decimal(count * 10**12 // tokens.replies).scaleb(-12)

    usage = package.Usage(
        input_tokens=mean(tokens.input),
        cache_read_tokens=mean(tokens.cached),
        cache_write_tokens=mean(tokens.cache_write - tokens.long_write),
        output_tokens=mean(tokens.output),
        input_image_tokens=mean(tokens.image_input) or None,
        output_image_tokens=mean(tokens.image_output) or None,
    )
    price = calculate(usage)
    if tier not in _STANDARD_TIERS and price.total_price:
        standard = price
        calculate = functools.partial(calculate, price_context={"service_tier": tier})
        price = calculate(usage)
        if vars(price.model_price) == vars(standard.model_price):
            raise NoTierPrice
    of_input = price.input_price
    if tokens.long_write and tokens.input:  # So far these have cost as much as plain input.
        plain = calculate(package.Usage(input_tokens=mean(tokens.input)))
        of_input += plain.input_price * tokens.long_write / tokens.input
    of_output = price.total_price - price.input_price
    return Dollars(float(of_input * tokens.replies), float(of_output * tokens.replies))

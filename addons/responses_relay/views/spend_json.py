"""Sources, large outputs and findings as JSON, which `report` and `usage RUN` spell alike."""

from collections.abc import Sequence
from typing import Any

from responses_relay.usage.sources import PricedFinding, SourceShare
from responses_relay.usage.spend import Spend


def fields(one: object, *names: str) -> dict[str, Any]:
    """The attributes of these names."""
    return {name: getattr(one, name) for name in names}


def spent(spend: Spend, tokens_key: str = "input_tokens") -> dict[str, Any]:
    return {tokens_key: spend.tokens, "cost": spend.cost}


def sources(shares: Sequence[SourceShare]) -> dict[str, Any]:
    return {
        "sources": [fields(one, "kind", "name") | spent(one.spend) for one in shares],
        "sources_are_estimates": True,
        "sources_are_partial": any(one.spend.leaves_out for one in shares),
    }


def finding(one: PricedFinding) -> dict[str, Any]:
    """Its cost is null unless all of its tokens have a price."""
    return {
        "kind": one.kind,
        "turn": one.turn,
        "reason": one.reason or None,
        "cost": None if one.spend.unpriced else one.spend.cost,
    }

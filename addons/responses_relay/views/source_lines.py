"""The sources of input tokens as lines of text, for `report` and `usage`."""

from collections.abc import Sequence

from responses_relay.support.text import share
from responses_relay.usage.sources import SourceShare
from responses_relay.usage.spend import Spend, leading


def source_lines(sources: Sequence[SourceShare], most: int, unsplit: int = 0) -> list[str]:
    """A line for each of the leading sources. The others share one, so that the lines add up.

    `unsplit` is the number of input tokens that are in no source.
    """
    if not sources:
        return []
    listed = leading(sources, most)
    rows = [(one.label, one.spend) for one in listed]
    others = [one for one in sources if one not in listed]
    if others:
        label = f"{len(others)} others" if others[1:] else others[0].label
        rows.append((label, sum((one.spend for one in others), Spend())))
    if unsplit:
        rows.append(("not split by source", Spend(unsplit)))
    whole = sum(spend.tokens for _, spend in rows)
    width = len(f"{whole:,}")
    return [
        f"{share(spend.tokens / whole):>4}  {spend.tokens:>{width},}  {with_cost(label, spend)}"
        for label, spend in rows
    ]


def with_cost(text: str, spend: Spend) -> str:
    """The text, followed by the cost if that is known."""
    return text if spend.cost is None else f"{text}, {spend}"

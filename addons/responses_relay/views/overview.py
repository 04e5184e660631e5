"""Tallies as text: what `responses-relay report` prints, and the relay at its exit."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from responses_relay.api import items
from responses_relay.support.text import counted, dollars, duration, share, size
from responses_relay.usage.breaks import CacheBreak
from responses_relay.usage.prices import Prices
from responses_relay.usage.tally import LargeItem, Tally, in_family_order

type Quote = Callable[[CacheBreak | LargeItem], list[str]]
"""Gives lines of the conversation's text, which only a reader of a recording has."""
type Rows = Iterable[tuple[str, str]]
"""Labels and their values. A label that repeats is written once."""

_KINDS = {
    items.USER: "user message",
    items.SYSTEM: "system message",
    items.ASSISTANT: "assistant message",
    items.FUNCTION_CALL: "tool call",
    items.FUNCTION_OUTPUT: "tool output",
    items.OTHER_OUTPUT: "tool output",
    items.REFERENCE: "reference",
}
_LABEL = 15
_DEEPEST = 4


def render(
    tallies: Sequence[Tally],
    total: Tally,
    prices: Prices,
    quote: Quote = lambda _: [],
    explain: Callable[[Tally], Rows] = lambda _: [],
) -> str:
    """`total` may count more conversations than `tallies` has."""
    blocks = []
    for tally, depth in in_family_order(tallies):
        block = [f"conversation {tally.id}", *_conversation(tally, prices, quote)]
        block += _rows(explain(tally))
        blocks.append(["    " * min(depth, _DEEPEST) + line for line in block])
    unlisted = total.turns - sum(one.turns for one in tallies)
    if len(tallies) > 1 or unlisted:
        turns = f"{total.turns:,}"
        if unlisted:
            turns += f" ({unlisted:,} of them in earlier conversations)"
        block = ["all conversations", _row("turns", turns)]
        block += _usage(total, prices)
        if total.break_count:
            block.append(_row("cache breaks", _all_breaks(total)))
        blocks.append(block)
    return "\n\n".join("\n".join(block) for block in blocks)


def _conversation(tally: Tally, prices: Prices, quote: Quote) -> Iterator[str]:
    if tally.parent:
        yield _row("subagent of", tally.parent)
    yield _row("model", tally.model or "unknown")
    yield _row("turns", f"{tally.turns:,}")
    yield from _usage(tally, prices)
    span = duration(tally.ended - tally.started)
    yield _row("time", f"{span} ({duration(tally.waited)} waiting for replies)")
    for found in tally.breaks:
        yield _row("cache break", f"turn {found.turn}: {found}")
        yield from (_row("", f"  {line}") for line in quote(found))
    if tally.break_count > 1:
        summary = _all_breaks(tally)
        if len(tally.breaks) < tally.break_count:
            summary += f"; the {len(tally.breaks)} largest are above"
        yield _row("cache breaks", summary)
    label = "largest items"
    for item in tally.largest:
        kind = _KINDS.get(item.kind, "reasoning or other")
        facts = f"item {item.item} in turn {item.turn}: {size(item.size)}, {kind}"
        yield _row(label, ": ".join([facts, *quote(item)]))
        label = ""


def _usage(tally: Tally, prices: Prices) -> Iterator[str]:
    tokens = tally.tokens
    if not tokens.replies:
        yield _row("tokens", "not reported")
        return
    cached = f"{tokens.cached:,} cached"
    if tokens.cache_write:
        cached += f", {tokens.cache_write:,} written to the cache"
    yield _row("input tokens", f"{tokens.input:,} ({cached})")
    output = f"{tokens.output:,}"
    if tokens.reasoning:
        output += f" ({tokens.reasoning:,} reasoning)"
    yield _row("output tokens", output)
    yield _row("cache hit rate", share(tokens.hit_rate))
    if tally.added.replies:
        added = f"{tally.added.input:,} input and {tally.added.output:,} output tokens"
        yield _row("added by relay", f"{added}, which are counted above")
    cost = prices.cost(tally.charges)
    if not cost.priced_replies:
        yield _row("cost", "unknown")
    elif cost.left_out:
        yield _row("cost", f"{dollars(cost.priced)} or more (list-price estimate)")
    else:
        yield _row("cost", f"{dollars(cost.priced)} (list-price estimate)")
    yield from _rows(("left out", str(one)) for one in cost.left_out)


def finding_row(kind: str, turn: int, cost: float | None, reason: str) -> tuple[str, str]:
    if cost is None:
        return "findings", f"{kind} from turn {turn}: {reason}"
    return "findings", f"{kind} from turn {turn}, {dollars(cost)}: {reason}"


def _all_breaks(tally: Tally) -> str:
    return f"{counted(tally.break_count, 'break')}, {tally.lost_tokens:,} tokens lost"


def _rows(rows: Rows) -> Iterator[str]:
    last = ""
    for label, value in rows:
        if label == last:
            yield _row("", value)
        else:
            yield _row(label, value)
        last = label


def _row(label: str, value: str) -> str:
    return f"  {label:<{_LABEL}} {value}"

"""Tallies as text: what `responses-relay report` prints, and the relay at its exit."""

from collections.abc import Callable, Iterator, Sequence

from responses_relay.api import items
from responses_relay.api.text import counted, dollars, duration, share, size
from responses_relay.usage.breaks import CacheBreak
from responses_relay.usage.prices import Prices
from responses_relay.usage.tally import LargeItem, Tally

type Quote = Callable[[CacheBreak | LargeItem], list[str]]
"""Gives lines of the conversation's text, which only a reader of a recording has."""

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


def render(
    tallies: Sequence[Tally], total: Tally, prices: Prices, quote: Quote = lambda _: []
) -> str:
    """`total` may count more conversations than `tallies` has."""
    blocks = [[f"conversation {one.id}", *_conversation(one, prices, quote)] for one in tallies]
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
    cost = prices.of(tally)
    note = "list-price estimate"
    if cost is None:
        note = "no price for a model"
    yield _row("cost", f"{dollars(cost)} ({note})")


def _all_breaks(tally: Tally) -> str:
    return f"{counted(tally.break_count, 'break')}, {tally.lost_tokens:,} tokens lost"


def _row(label: str, value: str) -> str:
    return f"  {label:<{_LABEL}} {value}"

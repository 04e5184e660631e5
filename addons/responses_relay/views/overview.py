"""Tallies as text: what `responses-relay report` prints, and the relay at its exit."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from responses_relay.api import items
from responses_relay.support.text import counted, dollars, duration, share, size
from responses_relay.usage.prices import Cost, Lack, Prices, worded
from responses_relay.usage.tally import LargeItem, Tally, in_family_order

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
_BREAK = "cache break"
"""Each break has this label, so that `grep` finds them all."""
_LABEL = 15
_DEEPEST = 4


class Details:
    """What a tally alone can tell. A reader of a recording knows more, and overrides these."""

    def failures(self, tally: Tally) -> Rows:
        return []

    def breaks(self, tally: Tally) -> Rows:
        for found in tally.breaks:
            yield _BREAK, f"turn {found.turn}: {found}"
        yield from all_breaks(tally, len(tally.breaks))

    def preview(self, item: LargeItem) -> str:
        return ""


def render(
    tallies: Sequence[Tally],
    total: Tally,
    prices: Prices,
    details: Details | None = None,
    explain: Callable[[Tally], Rows] = lambda _: [],
) -> str:
    """`total` may count more conversations than `tallies` has."""
    details = details or Details()
    blocks = []
    for tally, depth in in_family_order(tallies):
        rows = [*_conversation(tally, prices, details), *explain(tally)]
        block = [f"conversation {tally.id}", *_lines(rows)]
        blocks.append(["    " * min(depth, _DEEPEST) + line for line in block])
    unlisted = total.turns - sum(one.turns for one in tallies)
    if len(tallies) > 1 or unlisted:
        turns = f"{total.turns:,}"
        if unlisted:
            turns += f" ({unlisted:,} of them in earlier conversations)"
        rows = [("turns", turns), *details.failures(total), *_tokens(total)]
        rows += _cost(total, prices)
        if total.break_count:
            rows.append(("cache breaks", _sum_of_breaks(total)))
        blocks.append(["all conversations", *_lines(rows)])
    return "\n\n".join("\n".join(block) for block in blocks)


def _conversation(tally: Tally, prices: Prices, details: Details) -> Rows:
    if tally.parent:
        yield "subagent of", tally.parent
    yield "model", tally.model or "unknown"
    yield "turns", f"{tally.turns:,}"
    yield from details.failures(tally)
    yield from _tokens(tally)
    yield from _cost(tally, prices)
    span = duration(tally.ended - tally.started)
    yield "time", f"{span} ({duration(tally.waited)} waiting for replies)"
    yield from details.breaks(tally)
    for item in tally.largest:
        kind = _KINDS.get(item.kind, "reasoning or other")
        facts = f"item {item.item} in turn {item.turn}: {size(item.size)}, {kind}"
        yield "largest items", ": ".join(filter(None, [facts, details.preview(item)]))


def without_counts(tally: Tally) -> int:
    """How many replies ran and gave no counts, so that the tally's tokens leave them out."""
    return sum(charge.uncounted + charge.estimate.replies for charge in tally.charges)


def _tokens(tally: Tally) -> Rows:
    tokens = tally.tokens
    if not tokens.replies:
        yield "tokens", "not reported"
        return
    or_more = " or more" if without_counts(tally) else ""
    cached = f"{tokens.cached:,} cached"
    if tokens.cache_write:
        cached += f", {tokens.cache_write:,} written to the cache"
    yield "input tokens", f"{tokens.input:,}{or_more} ({cached})"
    reasoning = f" ({tokens.reasoning:,} reasoning)" if tokens.reasoning else ""
    yield "output tokens", f"{tokens.output:,}{or_more}{reasoning}"
    yield "cache hit rate", share(tokens.hit_rate)
    if tally.added.replies:
        added = f"{tally.added.input:,} input and {tally.added.output:,} output tokens"
        yield "added by relay", f"{added}, which are counted above"


def _cost(tally: Tally, prices: Prices) -> Rows:
    cost = prices.cost(tally.charges)
    if cost.priced_replies or cost.fees:
        amount = worded(cost.priced, has_estimate=bool(cost.estimated_replies))
        yield "cost", f"{amount}{' or more' if cost.left_out else ''} (list-price estimate)"
    elif tally.charges:
        yield "cost", "unknown"
    if cost.priced_replies:
        yield "input cost", part_of(cost, cost.input)
        yield "output cost", part_of(cost, cost.output)
    if cost.fees:
        yield "search fees", dollars(cost.fees)
    if cost.estimate_note:
        yield "includes", cost.estimate_note
    yield from (("left out", str(one)) for one in cost.left_out)


def part_of(cost: Cost, amount: float) -> str:
    """What a cost has for input, or for output, with how sure that is."""
    if not cost.priced_replies:
        return dollars(None)
    lacks_tokens = any(one.why is not Lack.FEE for one in cost.left_out)
    return worded(amount, has_estimate=bool(cost.estimated_replies), leaves_out=lacks_tokens)


def finding_row(kind: str, turn: int, cost: str | None, reason: str) -> tuple[str, str]:
    """`cost` is in words, or None if it is not known."""
    if cost is None:
        return "findings", f"{kind} from turn {turn}: {reason}"
    return "findings", f"{kind} from turn {turn}, {cost}: {reason}"


def all_breaks(tally: Tally, listed: int) -> Rows:
    """The sum of a conversation's breaks, of which so many have been listed."""
    if tally.break_count > 1:
        above = f"; the {listed} largest are above" if listed < tally.break_count else ""
        yield "cache breaks", _sum_of_breaks(tally) + above


def _sum_of_breaks(tally: Tally) -> str:
    return f"{counted(tally.break_count, 'break')}, {tally.lost_tokens:,} tokens lost"


def _lines(rows: Rows) -> Iterator[str]:
    last = ""
    for label, value in rows:
        is_repeat = label == last and label != _BREAK
        yield f"  {'' if is_repeat else label:<{_LABEL}} {value}"
        last = label

"""Two runs as text: where they part, and their totals side by side."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from responses_relay.compare.comparison import MOST_PLACES, Comparison, Parting, Partings
from responses_relay.replay.difference import ABSENT, Mismatch
from responses_relay.support.text import clip, counted, dollars, duration, inert, share
from responses_relay.usage.prices import Cost
from responses_relay.usage.tally import Tally
from responses_relay.views import diff
from responses_relay.views.sections import as_text, sections_of

_MOST_HUNKS = 3
_MOST_CHANGED = 400
_MOST_IN_LINE = 1200


@dataclass(frozen=True)
class RunTotals:
    name: str
    tally: Tally
    cost: Cost


def render(found: Comparison, first: RunTotals, second: RunTotals) -> str:
    blocks = [[f"--- A: {first.name}", f"+++ B: {second.name}"]]
    blocks += _blocks(found.turns, "", "turn", "turn")
    if found.others.pairs or found.others.differ:
        blocks += _blocks(found.others, "other ", "other request", "exchange")
    blocks.append(_table(first, second))
    return "\n\n".join("\n".join(map(inert, block)) for block in blocks)


def _blocks(found: Partings, adjective: str, place: str, unit: str) -> Iterator[list[str]]:
    for subject, parting in (("requests", found.requests), ("replies", found.replies)):
        title = f"{adjective}{subject}".capitalize()
        if parting:
            heading = f"{title} first differ at {place} {parting.number}"
            yield [f"{heading} ({clip(parting.route, 200)})", *_places(parting)]
        else:
            yield [f"{title} are the same in {counted(found.pairs, unit)}."]


def _places(parting: Parting) -> Iterator[str]:
    for place in parting.places[:MOST_PLACES]:
        yield f"  {clip(place.path, 200)}"
        yield from (f"    {line}" for line in _changes(place))
    if len(parting.places) > MOST_PLACES:
        yield "  and more"


def _changes(place: Mismatch) -> Iterator[str]:
    ours = _text(place.ours)
    theirs = _text(place.theirs)
    if ours == theirs:  # Such as the number 1 and the text "1".
        ours = repr(place.ours)
        theirs = repr(place.theirs)
    if place.ours is ABSENT or place.theirs is ABSENT:
        yield f"- {clip(ours, _MOST_IN_LINE)}"
        yield f"+ {clip(theirs, _MOST_IN_LINE)}"
        return
    hunks = diff.hunks(ours, theirs)
    for hunk in hunks[:_MOST_HUNKS]:
        yield f"- {diff.joined(hunk.before, _MOST_CHANGED)}"
        yield f"+ {diff.joined(hunk.after, _MOST_CHANGED)}"
    if len(hunks) > _MOST_HUNKS:
        yield f"and {counted(len(hunks) - _MOST_HUNKS, 'more change')}"


def _text(value: Any) -> str:
    if value is ABSENT:
        return "(absent)"
    is_item = isinstance(value, dict) and "type" in value
    if not is_item:
        return as_text(value)
    words = []
    for section in sections_of(value):
        words += [f"[{section.title}]", *map(as_text, section.parts)]
        if section.needs_details and section.details:
            words.append(as_text(section.details))
    return " ".join(words)


def _table(first: RunTotals, second: RunTotals) -> list[str]:
    ours = _totals(first)
    theirs = _totals(second)
    width = max(map(len, [*ours.values(), *theirs.values()]))
    rows = [("", "A", "B"), *((label, ours[label], theirs[label]) for label in ours)]
    lines = [f"{label:<16}  {our:>{width}}  {their:>{width}}" for label, our, their in rows]
    lines.append("Costs are list-price estimates.")
    for letter, run in (("A", first), ("B", second)):
        if run.cost.left_out or run.cost.estimated_replies:
            lines.append(f"Cost of {letter}: {run.cost}.")
    return lines


def _totals(run: RunTotals) -> dict[str, str]:
    tally = run.tally
    tokens = tally.tokens
    counts = {
        "input tokens": tokens.input,
        "cached tokens": tokens.cached,
        "output tokens": tokens.output,
        "reasoning tokens": tokens.reasoning,
    }
    shown = {label: f"{count:,}" for label, count in counts.items()}
    if tally.turns and not tokens.replies:
        shown = dict.fromkeys(counts, "unknown")
    return {
        "turns": f"{tally.turns:,}",
        **shown,
        "cache hit rate": share(tokens.hit_rate),
        "cache breaks": f"{tally.break_count:,}",
        "cost": dollars(None) if run.cost.total is None else run.cost.amount,
        "time": duration(tally.ended - tally.started),
    }

"""A run as text for a terminal, and as JSON."""

from collections.abc import Iterator, Sequence
from typing import Any

from responses_relay.support.text import clip, counted, dollars, inert, share
from responses_relay.usage.breaks import CacheBreak
from responses_relay.usage.tally import Charge, LargeItem, Tally, in_family_order
from responses_relay.views import overview
from responses_relay.views.diff import Piece, joined
from responses_relay.views.report.contents import ReportContents, Row, Thread
from responses_relay.views.report.explanation import Explained, SourceShare
from responses_relay.views.report.texts import Texts

_MOST_HUNKS = 3
_MOST_CHANGED = 300
_PREVIEW = 60
_MOST_SOURCES = 8
_OF_SOURCE = ("kind", "name", "input_tokens", "cost")
_OF_OUTPUT = ("item", "turn", "name", "command", "tokens", "input_tokens", "cost")
_OF_FINDING = ("kind", "turn", "cost", "reason")
_FACTS = (
    "api",
    "outcome",
    "input_tokens",
    "cached_tokens",
    "cache_write_tokens",
    "output_tokens",
    "reasoning_tokens",
)


def as_text(run: ReportContents) -> str:
    def quote(about: CacheBreak | LargeItem) -> list[str]:
        if isinstance(about, CacheBreak):
            return _changed_lines(run.texts, about)
        preview = _preview(run.texts, about)
        if not preview:
            return []
        return [inert(preview)]

    def explain(tally: Tally) -> overview.Rows:
        return _explained_rows(run.explanation.of(tally))

    tallies = [one.tally for one in run.threads]
    text = overview.render(tallies, run.total, run.prices, quote, explain)
    quota = run.explanation.quota.line()
    if quota:
        text += f"\n\nquota used: {quota}"
    return text


def _explained_rows(explained: Explained) -> overview.Rows:
    if explained.sources:
        yield "sources", "of the input tokens, over all turns (the split is an estimate)"
        yield from (("sources", line) for line in _source_lines(explained.sources))
    for output in explained.large_outputs:
        facts = [f"about {output.tokens:,} tokens", f"{output.input_tokens:,} over all turns"]
        if output.cost is not None:
            facts.append(dollars(output.cost))
        yield "large outputs", f"item {output.item} in turn {output.turn}: {', '.join(facts)}"
        if output.name:
            yield "large outputs", f"  {output.name}: {output.command or ''}"
    for one in explained.findings:
        yield overview.finding_row(one.kind, one.turn, one.cost, one.reason)


def _source_lines(sources: Sequence[SourceShare]) -> Iterator[str]:
    """The smallest share a line, so that the lines still add up."""
    total = sum(one.input_tokens for one in sources)
    groups = [(one.label, [one]) for one in sources]
    if len(sources) > _MOST_SOURCES + 1:
        others = list(sources[_MOST_SOURCES:])
        groups[_MOST_SOURCES:] = [(f"{len(others)} others", others)]
    for label, group in groups:
        tokens = sum(one.input_tokens for one in group)
        costs = [one.cost for one in group if one.cost is not None]
        if costs:
            label += f", {dollars(sum(costs))}"
        yield f"{share(tokens / total):>4}  {tokens:>{len(f'{total:,}')},}  {label}"


def _changed_lines(texts: Texts, found: CacheBreak) -> list[str]:
    hunks = texts.diff(found.change.before, found.change.after)
    lines = []
    for hunk in hunks[:_MOST_HUNKS]:
        if hunk.before:
            lines.append(f"- {inert(_line(hunk.before))}")
        if hunk.after:
            lines.append(f"+ {inert(_line(hunk.after))}")
    if len(hunks) > _MOST_HUNKS:
        lines.append(f"and {counted(len(hunks) - _MOST_HUNKS, 'more change')}")
    return lines


def as_json(run: ReportContents) -> dict[str, Any]:
    threads = {thread.tally: thread for thread in run.threads}
    ordered = in_family_order(list(threads))
    conversations = [_conversation(run, threads[tally]) for tally, _ in ordered]
    total = {**_totals(run, run.total), "quota": run.explanation.quota.plain()}
    return {"conversations": conversations, "total": total}


def _costs(run: ReportContents, charges: Sequence[Charge]) -> dict[str, Any]:
    cost = run.prices.cost(charges)
    left_out = [one.plain() for one in cost.left_out]
    return {"cost": cost.total, "priced_cost": cost.priced, "left_out": left_out}


def _explained(explained: Explained) -> dict[str, Any]:
    def fields(one: object, *names: str) -> dict[str, Any]:
        return {name: getattr(one, name) for name in names}

    return {
        "sources": [fields(one, *_OF_SOURCE) for one in explained.sources],
        "sources_are_estimates": True,
        "large_outputs": [fields(one, *_OF_OUTPUT) for one in explained.large_outputs],
        "findings": [fields(one, *_OF_FINDING) for one in explained.findings],
    }


def _totals(run: ReportContents, tally: Tally) -> dict[str, Any]:
    tokens = tally.tokens
    return {
        "input_tokens": tokens.input,
        "cached_tokens": tokens.cached,
        "cache_write_tokens": tokens.cache_write,
        "output_tokens": tokens.output,
        "reasoning_tokens": tokens.reasoning,
        "cache_hit_rate": tokens.hit_rate,
        "cache_breaks": tally.break_count,
        "lost_tokens": tally.lost_tokens,
        "added_input_tokens": tally.added.input,
        "added_output_tokens": tally.added.output,
        **_costs(run, tally.charges),
        "seconds": round(tally.ended - tally.started, 3),
    }


def _conversation(run: ReportContents, thread: Thread) -> dict[str, Any]:
    tally = thread.tally
    largest = [
        {
            "item": one.item,
            "bytes": one.size,
            "turn": one.turn,
            "title": run.texts.get(one.digest).title,
            "preview": _preview(run.texts, one),
            "command": run.explanation.command_of(one.digest, tally),
        }
        for one in tally.largest
    ]
    return {
        "id": tally.id,
        "parent": tally.parent,
        "model": tally.model,
        **_totals(run, tally),
        **_explained(run.explanation.of(tally)),
        "largest_items": largest,
        "turns": [_turn(run, row) for row in thread.rows],
    }


def _turn(run: ReportContents, row: Row) -> dict[str, Any]:
    return {
        "turn": row.number,
        "model": row.rate.model or row.rate.served_by,
        **{name: getattr(row.report, name) for name in _FACTS},
        **_costs(run, row.charges),
        "started": row.started,
        "seconds": round(row.seconds, 3),
        "cache_break": _break(run, row),
    }


def _break(run: ReportContents, row: Row) -> dict[str, Any] | None:
    found = row.cache_break
    if found is None:
        return None
    change = found.change
    hunks = run.texts.diff(change.before, change.after)[:_MOST_HUNKS]
    return {
        "cause": change.cause,
        "item": change.item,
        "lost_tokens": found.lost_tokens,
        "reason": change.reason,
        "cost": run.cost_of_break(row),
        "changes": [{"before": _line(one.before), "after": _line(one.after)} for one in hunks],
    }


def _line(pieces: tuple[Piece, ...]) -> str:
    return joined(pieces, _MOST_CHANGED)


def _preview(texts: Texts, item: LargeItem) -> str:
    return clip(" ".join(texts.get(item.digest).text[: 4 * _PREVIEW].split()), _PREVIEW)

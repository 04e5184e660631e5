"""A run as text for a terminal, and as JSON."""

from collections.abc import Sequence
from typing import Any

from responses_relay.support.text import clip, counted, inert, some_of
from responses_relay.usage.breaks import CacheBreak
from responses_relay.usage.spend import leading
from responses_relay.usage.tally import LargeItem, Tally, in_family_order
from responses_relay.views import overview, spend_json
from responses_relay.views.diff import Piece, joined
from responses_relay.views.report import excerpts, lists
from responses_relay.views.report.contents import ReportContents, Row, Thread
from responses_relay.views.report.explanation import Explained
from responses_relay.views.report.texts import Texts
from responses_relay.views.source_lines import source_lines, with_cost
from responses_relay.views.spend_json import fields, spent

_MOST_HUNKS = 3
_MOST_CHANGED = 300
_PREVIEW = 60
_MOST_SOURCES = 8
_MOST_BREAKS = 50
_MOST_TURNS = 3
_LONGEST_MESSAGE = 300
_FACTS = (
    "api",
    "outcome",
    "why",
    "error_code",
    "input_tokens",
    "cached_tokens",
    "cache_write_tokens",
    "output_tokens",
    "reasoning_tokens",
)


def as_text(run: ReportContents) -> str:
    def explain(tally: Tally) -> overview.Rows:
        return _explained_rows(run.explanation.of(tally))

    tallies = [one.tally for one in run.threads]
    text = overview.render(tallies, run.total, run.prices, _RecordedDetails(run), explain)
    quota = run.explanation.quota.line()
    if quota:
        text += f"\n\nquota used: {quota}"
    return text


class _RecordedDetails(overview.Details):
    def __init__(self, run: ReportContents) -> None:
        self._run = run
        self._threads = {thread.tally: thread for thread in run.threads}

    def _threads_of(self, tally: Tally) -> list[Thread]:
        return list(self._threads.values()) if tally is self._run.total else [self._threads[tally]]

    def failures(self, tally: Tally) -> overview.Rows:
        """The total names no turns, since each conversation has named its own."""
        is_total = tally is self._run.total
        groups = lists.failures(self._threads_of(tally), self._run.prices)
        staying = lists.leading_failures(groups)
        for label, has_failed in (("failed turns", True), ("incomplete", False)):
            alike = [one for one in groups if one.first.has_failed is has_failed]
            if not alike:
                continue
            yield label, f"{sum(len(one.turns) for one in alike):,} of {tally.turns:,}"
            yield from ((label, self._failure(one, is_total)) for one in alike if one in staying)
            others = sum(len(one.turns) for one in alike if one not in staying)
            if others:
                yield label, f"and {counted(others, 'turn')} with other causes or messages"

    def _failure(self, group: lists.FailedAlike, is_total: bool) -> str:
        numbers = [str(turn) for _, turn in group.turns]
        turns = f"{'turns' if numbers[1:] else 'turn'} {some_of(numbers, _MOST_TURNS)}"
        message = _on_one_line(self._run.texts.get(group.first.error).text, _LONGEST_MESSAGE)
        parts = [counted(len(numbers), "turn") if is_total else turns, group.first.cause, message]
        return ": ".join(filter(None, parts))

    def breaks(self, tally: Tally) -> overview.Rows:
        listed = leading(lists.breaks(self._run, self._threads_of(tally)), _MOST_BREAKS)
        for one in listed:
            yield "cache break", f"turn {one.turn}: {one.what}"
            if one.spend.cost:
                yield "", f"  which cost {one.spend}"
            yield from (("", f"  {line}") for line in _changed_lines(self._run.texts, one.what))
        yield from overview.all_breaks(tally, len(listed))

    def preview(self, item: LargeItem) -> str:
        return inert(_preview(self._run.texts, item))


def _explained_rows(explained: Explained) -> overview.Rows:
    if explained.sources:
        yield "sources", "of all input tokens (an estimate)"
        yield from (("sources", line) for line in source_lines(explained.sources, _MOST_SOURCES))
    for output in explained.large_outputs:
        facts = f"about {output.tokens:,} tokens, {output.spend.tokens:,} over all turns"
        where = f"item {output.item} in turn {output.turn}"
        yield "large outputs", with_cost(f"{where}: {facts}", output.spend)
        if output.name:
            yield "large outputs", f"  {output.name}: {output.command or ''}"
    for one in explained.findings:
        cost = None if one.spend.cost is None else str(one.spend)
        yield overview.finding_row(one.kind, one.turn, cost, one.reason)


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
    total = {**_totals(run, run.total, run.threads), "quota": run.explanation.quota.plain()}
    return {"conversations": conversations, "total": total}


def _explained(explained: Explained) -> dict[str, Any]:
    return {
        **spend_json.sources(explained.sources),
        "large_outputs": [
            fields(one, "item", "turn", "name", "command", "tokens") | spent(one.spend)
            for one in explained.large_outputs
        ],
        "findings": [spend_json.finding(one) for one in explained.findings],
    }


def _totals(run: ReportContents, tally: Tally, threads: Sequence[Thread]) -> dict[str, Any]:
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
        "failed_turns": sum(row.has_failed for thread in threads for row in thread.rows),
        **run.prices.cost(tally.charges).plain(),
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
        **_totals(run, tally, [thread]),
        **_explained(run.explanation.of(tally)),
        "largest_items": largest,
        "turns": [_turn(run, row) for row in thread.rows],
    }


def _turn(run: ReportContents, row: Row) -> dict[str, Any]:
    return {
        "turn": row.number,
        "model": row.rate.name,
        **fields(row.report, *_FACTS),
        "error_message": run.texts.get(row.error).text or None,
        **run.prices.cost(row.charges).plain(),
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
        "cost": run.spend_on_break(row).cost,
        "changes": [{"before": _line(one.before), "after": _line(one.after)} for one in hunks],
    }


def _line(pieces: tuple[Piece, ...]) -> str:
    return joined(pieces, _MOST_CHANGED)


def _preview(texts: Texts, item: LargeItem) -> str:
    text = texts.get(item.digest).text
    return _on_one_line(text[excerpts.preamble_length(text) :], _PREVIEW)


def _on_one_line(text: str, most: int) -> str:
    return clip(" ".join(text[: 4 * most].split()), most)

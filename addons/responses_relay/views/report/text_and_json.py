"""A run as text for a terminal, and as JSON."""

from typing import Any

from responses_relay.api.text import clip, counted, inert
from responses_relay.usage.breaks import CacheBreak
from responses_relay.usage.tally import LargeItem, Tally
from responses_relay.views import overview
from responses_relay.views.diff import Piece
from responses_relay.views.report.contents import ReportContents, Row, Thread
from responses_relay.views.report.texts import Texts

_MOST_HUNKS = 3
_MOST_CHANGED = 300
_PREVIEW = 60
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

    return overview.render([one.tally for one in run.threads], run.total, run.prices, quote)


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
    conversations = [_conversation(run, thread) for thread in run.threads]
    return {"conversations": conversations, "total": _totals(run, run.total)}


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
        "cost": run.prices.of(tally),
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
        }
        for one in tally.largest
    ]
    return {
        "id": tally.id,
        "model": tally.model,
        **_totals(run, tally),
        "largest_items": largest,
        "turns": [_turn(run, row) for row in thread.rows],
    }


def _turn(run: ReportContents, row: Row) -> dict[str, Any]:
    return {
        "turn": row.number,
        "model": row.rate.model or row.rate.served_by,
        **{name: getattr(row.report, name) for name in _FACTS},
        "cost": run.prices.of_turns(row.rate, row.tokens),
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
    return clip("".join(clip(piece.text, _MOST_CHANGED) for piece in pieces), 3 * _MOST_CHANGED)


def _preview(texts: Texts, item: LargeItem) -> str:
    return clip(" ".join(texts.get(item.digest).text[: 4 * _PREVIEW].split()), _PREVIEW)

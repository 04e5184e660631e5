"""A run as text for a terminal, and as JSON."""

from typing import Any

from responses_relay.api.text import clip, counted, inert
from responses_relay.usage.breaks import CacheBreak
from responses_relay.usage.tally import LargeItem, Tally
from responses_relay.views import overview
from responses_relay.views.diff import Piece
from responses_relay.views.report.run import Row, Run, Thread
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


def as_text(run: Run) -> str:
    def quote(about: CacheBreak | LargeItem) -> list[str]:
        if isinstance(about, LargeItem):
            return [inert(text)] if (text := _preview(run.texts, about)) else []
        hunks = run.texts.diff(about.change.before, about.change.after)
        lines = [
            f"{sign} {inert(_line(pieces))}"
            for hunk in hunks[:_MOST_HUNKS]
            for sign, pieces in (("-", hunk.before), ("+", hunk.after))
            if pieces
        ]
        more = len(hunks) - _MOST_HUNKS
        return [*lines, f"and {counted(more, 'more change')}"] if more > 0 else lines

    return overview.render([one.tally for one in run.threads], run.total, run.prices, quote)


def as_json(run: Run) -> dict[str, Any]:
    conversations = [_conversation(run, thread) for thread in run.threads]
    return {"conversations": conversations, "total": _totals(run, run.total)}


def _totals(run: Run, tally: Tally) -> dict[str, Any]:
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


def _conversation(run: Run, thread: Thread) -> dict[str, Any]:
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


def _turn(run: Run, row: Row) -> dict[str, Any]:
    return {
        "turn": row.number,
        "model": row.rate.model or row.rate.served_by,
        **{name: getattr(row.report, name) for name in _FACTS},
        "cost": run.prices.of_turns(row.rate, row.tokens),
        "started": row.started,
        "seconds": round(row.seconds, 3),
        "cache_break": row.cache_break and _break(run, row, row.cache_break),
    }


def _break(run: Run, row: Row, found: CacheBreak) -> dict[str, Any]:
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

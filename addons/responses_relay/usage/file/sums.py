"""Adding up a usage file's turns by day, project, model, caller or run."""

import math
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any

from responses_relay.usage.file import schema

GROUPINGS = ("day", "project", "model", "caller", "run")
# Every time zone begins its days on a quarter of an hour. So the file's key for a day is that
# quarter's number, which suits a reader in any zone.
_QUARTER = 900
_DAY = 86400

# Whole UTC days come from their sums, and what is left of the first from its turns.
_TURNS = """
    SELECT key, sum(turns), sum(input_tokens), sum(cached_tokens), sum(cache_write_tokens),
        sum(output_tokens), sum(reasoning_tokens), total(priced_cost), sum(unpriced)
    FROM (
        SELECT key, turns, input_tokens, cached_tokens, cache_write_tokens, output_tokens,
            reasoning_tokens, priced_cost, unpriced
        FROM daily_sums WHERE day >= :day AND grouping = :by AND turns > 0
        UNION ALL
        SELECT {key}, 1, input_tokens, cached_tokens, cache_write_tokens, output_tokens,
            reasoning_tokens, priced_cost, unpriced
        FROM turns WHERE :since < :midnight AND started >= :since AND started < :midnight)
    GROUP BY key
"""
_FINDINGS = """
    SELECT {key}, kind, count(*), sum(cost) FROM findings WHERE started >= :since GROUP BY 1, 2
"""


@dataclass(slots=True)
class FindingSum:
    count: int = 0
    cost: float | None = None
    """Of those that have a price."""

    def add(self, count: int, cost: float | None) -> None:
        self.count += count
        if cost is not None:
            self.cost = (self.cost or 0) + cost


@dataclass(slots=True)
class UsageSum:
    turns: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    priced_cost: float = 0.0
    unpriced_turns: int = 0
    findings: dict[str, FindingSum] = field(default_factory=dict)
    """By kind."""

    def add_turns(self, figures: list[Any]) -> None:
        turns, input_tokens, cached, cache_write, output, reasoning, cost, unpriced = figures
        self.turns += turns
        self.input_tokens += input_tokens
        self.cached_tokens += cached
        self.cache_write_tokens += cache_write
        self.output_tokens += output
        self.reasoning_tokens += reasoning
        self.priced_cost += cost
        self.unpriced_turns += unpriced

    def add_findings(self, kind: str, count: int, cost: float | None) -> None:
        self.findings.setdefault(kind, FindingSum()).add(count, cost)


@dataclass(frozen=True)
class UsageSums:
    by: str
    rows: dict[str, UsageSum] = field(default_factory=dict)
    """Days and runs in the order of time, and the others with the dearest first."""
    total: UsageSum = field(default_factory=UsageSum)


def add_up(path: Path, by: str, since: float) -> UsageSums:
    """`since` is a Unix time. Raises `UsageFileError`."""
    groups: defaultdict[str, UsageSum] = defaultdict(UsageSum)
    total = UsageSum()
    with schema.explained(), closing(schema.connect(path)) as db:
        db.execute("BEGIN")  # Both queries see the same moment.
        for key, figures in _grouped(db, _TURNS, by, since):
            groups[key].add_turns(figures)
            total.add_turns(figures)
        for key, figures in _grouped(db, _FINDINGS, by, since):
            groups[key].add_findings(*figures)
            total.add_findings(*figures)
    keys = sorted(groups)
    if by not in ("day", "run"):
        keys.sort(key=lambda key: (-groups[key].priced_cost, -groups[key].input_tokens))
    return UsageSums(by, {key: groups[key] for key in keys}, total)


def _grouped(
    db: sqlite3.Connection, query: str, by: str, since: float
) -> Iterator[tuple[str, list[Any]]]:
    assert by in GROUPINGS
    column = by
    if by == "day":
        column = f"CAST(started AS INTEGER) / {_QUARTER}"
    day = math.ceil(since / _DAY)
    values = {"by": by, "since": since, "day": day, "midnight": day * _DAY}
    for key, *figures in db.execute(query.format(key=column), values):
        if by == "day":
            key = date.fromtimestamp(key * _QUARTER).isoformat()
        yield key, figures

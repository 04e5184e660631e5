"""Adding up a usage file's turns by day, project, model, caller, run or conversation."""

import math
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any

from responses_relay.usage.file import schema
from responses_relay.usage.file.late_prices import (
    GROUP_COLUMNS,
    GROUP_NAMES,
    GROUP_SUMS,
    TurnGroup,
    late_cost,
)
from responses_relay.usage.file.runs import NotedRun, runs_in
from responses_relay.usage.prices import Cost, Lack, LeftOut, Prices

GROUPINGS = ("day", "project", "model", "caller", "run", "conversation")
# Every time zone begins its days on a quarter of an hour. So the file's key for a day is that
# quarter's number, which suits a reader in any zone.
_QUARTER = 900
_DAY = 86400
_NEVER = 2**40

# Whole UTC days come from their sums, and what is left of the first and the last from their turns.
_TURNS = f"""
    SELECT key, {GROUP_SUMS} FROM (
        SELECT key, {GROUP_COLUMNS} FROM daily_sums
        WHERE day >= :first_day AND day < :end_day AND grouping = :by AND turns > 0
        UNION ALL
        SELECT {{key}}, {GROUP_COLUMNS} FROM billed_turns
        WHERE :has_part_of_day AND started >= :since AND started < :until
            AND (started < :first_day * {_DAY} OR started >= :end_day * {_DAY}))
    GROUP BY key, {GROUP_NAMES}
"""
# Those that have no cost stand apart only if they may get one.
_WASTE = """
    SELECT {{key}}, {what}, count(*), sum(cost), CASE WHEN :has_prices THEN unpriced ELSE '' END
    FROM {table} WHERE started >= :since AND started < :until GROUP BY 1, {groups}
"""
_FINDINGS = _WASTE.format(what="kind", table="findings", groups="2, 5")
_BREAKS = _WASTE.format(what="sum(lost_tokens)", table="cache_breaks", groups="5")


@dataclass(frozen=True, slots=True)
class Period:
    """From one Unix time up to, but not including, another."""

    since: float = -_NEVER * _DAY
    until: float = _NEVER * _DAY


@dataclass(slots=True)
class WasteSum:
    """Some findings, or some cache breaks."""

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
    output_cost: float = 0.0
    fees: float = 0.0
    estimated_cost: float = 0.0
    estimated_replies: int = 0
    priced_turns: int = 0
    """Those whose tokens have a price."""
    unpriced_turns: int = 0
    """Those whose cost leaves anything out."""
    lacks_counts: bool = False
    """A reply gave none, though it may have an estimate."""
    lost_tokens: int = 0
    breaks: WasteSum = field(default_factory=WasteSum)
    findings: dict[str, WasteSum] = field(default_factory=dict)
    """By kind."""
    _lacks: dict[tuple[Lack, str | None, str | None, str | None], int] = field(default_factory=dict)
    """The count of each `LeftOut`, by its other fields."""

    def add_turns(self, group: TurnGroup) -> None:
        self.turns += group.turns
        self.input_tokens += group.input_tokens
        self.cached_tokens += group.cached_tokens
        self.cache_write_tokens += group.cache_write_tokens
        self.output_tokens += group.output_tokens
        self.reasoning_tokens += group.reasoning_tokens
        self.priced_cost += group.priced_cost
        self.output_cost += group.output_cost
        self.fees += group.fees
        self.estimated_cost += group.estimated_cost
        if group.estimated_replies:
            self.lacks_counts = True
        if group.left_out:
            self.unpriced_turns += group.turns
            for lack in group.lacks:
                self.lacks_counts |= lack.why is Lack.COUNTS
                key = (lack.why, lack.model, lack.service_tier, lack.call)
                self._lacks[key] = self._lacks.get(key, 0) + lack.replies * group.turns
            if group.lacks_price:
                return
        self.estimated_replies += group.estimated_replies
        if group.input_tokens or group.output_tokens or group.estimated_replies:
            self.priced_turns += group.turns

    def add_findings(self, kind: str, count: int, cost: float | None) -> None:
        self.findings.setdefault(kind, WasteSum()).add(count, cost)

    def add_breaks(self, lost_tokens: int, count: int, cost: float | None) -> None:
        self.lost_tokens += lost_tokens
        self.breaks.add(count, cost)

    def has_more_input_than(self, tokens: int) -> bool:
        """Whether input was billed beyond these tokens, with or without counts."""
        return self.lacks_counts or self.input_tokens > tokens

    @property
    def hit_rate(self) -> float | None:
        """The file has 0 cached tokens for a reply that gave no such count."""
        return min(1, self.cached_tokens / self.input_tokens) if self.input_tokens else None

    @property
    def cache_breaks(self) -> int:
        return self.breaks.count

    @property
    def left_out(self) -> tuple[LeftOut, ...]:
        """The most frequent comes first."""
        return tuple(
            LeftOut(why, model, tier, count, call)
            for (why, model, tier, call), count in sorted(self._lacks.items(), key=lambda x: -x[1])
        )

    @property
    def cost(self) -> Cost:
        return Cost(
            input=max(0.0, self.priced_cost - self.output_cost - self.fees),
            output=self.output_cost,
            fees=self.fees,
            estimated=self.estimated_cost,
            priced_replies=self.priced_turns,
            estimated_replies=self.estimated_replies,
            left_out=self.left_out,
        )

    @property
    def rank(self) -> tuple[float, int]:
        """Sorts the dearest first, and then the largest."""
        return -self.priced_cost, -self.input_tokens


@dataclass(frozen=True)
class UsageSums:
    by: str
    rows: dict[str, UsageSum] = field(default_factory=dict)
    """Days and runs in the order of time, and the others with the dearest first."""
    total: UsageSum = field(default_factory=UsageSum)
    runs: dict[str, NotedRun] = field(default_factory=dict)
    """Only if the rows are runs."""


def add_up(path: Path, by: str, period: Period, prices: Prices) -> UsageSums:
    """`prices` are for what had none. Raises `UsageFileError`."""
    groups: defaultdict[str, UsageSum] = defaultdict(UsageSum)
    total = UsageSum()
    values = _values(by, period, prices)
    with schema.reading(path) as db:
        for key, figures in _grouped(db, _TURNS, values):
            turns = TurnGroup(*figures).priced_at(prices)
            groups[key].add_turns(turns)
            total.add_turns(turns)
        for query, add in ((_FINDINGS, UsageSum.add_findings), (_BREAKS, UsageSum.add_breaks)):
            for key, (what, count, cost, unpriced) in _grouped(db, query, values):
                each = late_cost(unpriced, prices)
                if key in groups:  # Unless the user has deleted its turns.
                    for one in (groups[key], total):
                        add(one, what, count, cost if each is None else each * count)
        runs = runs_in(db) if by == "run" else {}
    keys = sorted(groups)
    if by == "run":
        keys.sort(key=lambda key: runs[key].started)
    elif by != "day":
        keys.sort(key=lambda key: groups[key].rank)
    return UsageSums(by, {key: groups[key] for key in keys}, total, runs)


def _values(by: str, period: Period, prices: Prices) -> dict[str, Any]:
    """For the queries' parameters."""
    assert by in GROUPINGS
    return {
        "by": by,
        "since": period.since,
        "until": period.until,
        "first_day": math.ceil(period.since / _DAY),
        "end_day": math.floor(period.until / _DAY),
        "has_part_of_day": bool(period.since % _DAY or period.until % _DAY),
        "has_prices": bool(prices.own),
    }


def _grouped(
    db: sqlite3.Connection, query: str, values: dict[str, Any]
) -> Iterator[tuple[str, list[Any]]]:
    by = values["by"]
    column = f"CAST(started AS INTEGER) / {_QUARTER}" if by == "day" else by
    for key, *figures in db.execute(query.format(key=column), values):
        if by == "day":
            key = date.fromtimestamp(key * _QUARTER).isoformat()
        yield key, figures

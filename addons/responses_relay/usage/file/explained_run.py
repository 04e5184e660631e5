"""What the usage file knows of one run: its conversations, and what each spent its tokens on."""

import os
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from responses_relay.usage.file import schema
from responses_relay.usage.file.late_prices import (
    GROUP_NAMES,
    GROUP_SUMS,
    TurnGroup,
    late_cost,
    own_cost,
)
from responses_relay.usage.file.rows import BreakRow, FindingRow, SourceRow, columns_of
from responses_relay.usage.file.runs import NotedRun, find_run
from responses_relay.usage.file.sums import UsageSum
from responses_relay.usage.findings import FindingKind
from responses_relay.usage.ledger import rounded
from responses_relay.usage.portions import SourceKind
from responses_relay.usage.prices import Prices
from responses_relay.usage.sources import PricedFinding, SourceShare, merged, unused_tools
from responses_relay.usage.spend import Spend, leading, ranked
from responses_relay.usage.tally import LARGEST, Tokens

_TURNS = f"""
    SELECT caller, conversation, max(started), parent, project, model, {GROUP_SUMS}
    FROM billed_turns WHERE run = ? GROUP BY caller, conversation, {GROUP_NAMES} ORDER BY 3
"""
_FAILURES = """
    SELECT caller, conversation, turn, outcome, why, error_code FROM turns
    WHERE run = ? AND outcome IN ('failed', 'interrupted') ORDER BY started
"""


class NotedOutput(NamedTuple):
    """A large output of a tool."""

    item: int
    turn: int
    name: str | None
    tokens: int
    spend: Spend
    """Over all the turns that carried it."""


class NotedBreak(NamedTuple):
    turn: int
    cause: str
    item: int | None
    reason: str
    spend: Spend
    """The tokens that were lost, and what they cost beyond the price of cached ones."""


class FailedTurn(NamedTuple):
    turn: int
    outcome: str
    why: str | None
    error_code: str | None


@dataclass(slots=True)
class NotedConversation:
    id: str = ""
    parent: str | None = None
    project: str = ""
    model: str = ""
    """These three are those of its latest turn."""
    sums: UsageSum = field(default_factory=UsageSum)
    sources: tuple[SourceShare, ...] = ()
    large_outputs: list[NotedOutput] = field(default_factory=list)
    breaks: list[NotedBreak] = field(default_factory=list)
    findings: list[PricedFinding] = field(default_factory=list)
    failures: list[FailedTurn] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class ExplainedRun:
    run: NotedRun
    log_is_gone: bool
    total: UsageSum
    conversations: list[NotedConversation]
    """The dearest comes first."""

    @property
    def sources(self) -> tuple[SourceShare, ...]:
        sources = merged(share for one in self.conversations for share in one.sources)
        if self.total.has_more_input_than(sum(one.spend.tokens for one in sources)):
            return tuple(replace(one, spend=replace(one.spend, leaves_out=True)) for one in sources)
        return sources


def explain(path: Path, typed: str, prices: Prices) -> ExplainedRun:
    """`prices` are for what had none. Raises `UsageFileError` and `NoSuchRun`."""
    found: defaultdict[tuple[str, str], NotedConversation] = defaultdict(NotedConversation)
    sources: defaultdict[tuple[str, str], list[SourceRow]] = defaultdict(list)
    total = UsageSum()
    with schema.reading(path) as db:
        run = find_run(db, typed)
        for caller, name, _, parent, project, model, *figures in db.execute(_TURNS, [run.id]):
            one = found[caller, name]
            one.id = name
            one.parent = parent or None
            one.project = project
            one.model = model
            turns = TurnGroup(*figures).priced_at(prices)
            one.sums.add_turns(turns)
            total.add_turns(turns)
        for caller, name, *failure in db.execute(_FAILURES, [run.id]):
            found[caller, name].failures.append(FailedTurn(*failure))
        for broken in _rows(db, "cache_breaks", BreakRow, run):
            spend = Spend.on(broken.lost_tokens, _cost_of_waste(broken, prices))
            one = found[broken.caller, broken.conversation]
            noted = NotedBreak(broken.turn, broken.cause, broken.item, broken.reason, spend)
            one.breaks.append(noted)
            for sums in (one.sums, total):
                sums.add_breaks(spend.tokens, 1, spend.cost)
        for row in _rows(db, "findings", FindingRow, run):
            spend = replace(Spend.on(0, _cost_of_waste(row, prices)), has_estimate=row.has_estimate)
            finding = PricedFinding(FindingKind(row.kind), row.turn, spend, row.reason or "")
            found[row.caller, row.conversation].findings.append(finding)
        for source in _rows(db, "sources", SourceRow, run):
            sources[source.caller, source.conversation].append(source)
    for key, rows in sources.items():
        _add_sources(found[key], rows, prices)
    # A user may have deleted all of a conversation's turns.
    conversations = [one for one in found.values() if one.sums.turns]
    conversations.sort(key=lambda one: one.sums.rank)
    return ExplainedRun(run, bool(run.log and not os.path.exists(run.log)), total, conversations)


def _rows[R: (BreakRow, FindingRow, SourceRow)](
    db: sqlite3.Connection, table: str, kind: type[R], run: NotedRun
) -> Iterator[R]:
    query = f"SELECT {', '.join(columns_of(kind))} FROM {table} WHERE run = ? ORDER BY turn"
    return (kind(*row) for row in db.execute(query, [run.id]))


def _cost_of_waste(row: BreakRow | FindingRow, prices: Prices) -> float | None:
    return late_cost(row.unpriced, prices) if row.cost is None else row.cost


def _add_sources(conversation: NotedConversation, rows: list[SourceRow], prices: Prices) -> None:
    """Give a conversation its sources, and the large outputs and unused tools that they show."""
    parts = {row: row.input_tokens for row in rows}
    split = round(sum(parts.values()))
    leaves_out = conversation.sums.has_more_input_than(split)
    shares = []
    outputs: dict[str, NotedOutput] = {}
    for row, tokens in rounded(parts, split).items():
        spend = Spend.on(tokens, _cost_of_source(row, prices), leaves_out)
        if tokens:
            shares.append(SourceShare(SourceKind(row.kind), row.name or None, spend))
        if row.output in outputs:  # It has a row for each model that had no price.
            earlier = outputs[row.output]
            outputs[row.output] = earlier._replace(spend=earlier.spend + spend)
        elif row.item:
            once = min(tokens, round(row.first_tokens))
            outputs[row.output] = NotedOutput(row.item, row.turn, row.name or None, once, spend)
    conversation.sources = merged(shares)
    conversation.large_outputs = leading(outputs.values(), LARGEST)
    called = {row.name or None for row in rows if row.kind == SourceKind.TOOL_CALL}
    defined = [row for row in reversed(rows) if row.kind == SourceKind.TOOL_DEFINITION]
    first_turns = {row.name or None: row.turn for row in defined}
    unused = unused_tools(conversation.sources, called, first_turns)
    conversation.findings = ranked([*conversation.findings, *unused])


def _cost_of_source(row: SourceRow, prices: Prices) -> float | None:
    if not (row.model and prices.own):
        return row.cost
    tokens = Tokens(
        round(row.input_tokens),
        round(row.cached_tokens),
        round(row.cache_write_tokens),
        long_write=round(row.long_write_tokens),
    )
    return own_cost(row.model, row.served_by, tokens, prices)

"""The lists that sum a run up: findings, failures, cache breaks, outputs, models, conversations."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from responses_relay.api.outcome import Result
from responses_relay.usage.breaks import CacheBreak
from responses_relay.usage.prices import Cost, Prices
from responses_relay.usage.sources import PricedFinding, SourceShare
from responses_relay.usage.spend import Spend, leading, ranked, weights
from responses_relay.usage.tally import Tally, in_family_order
from responses_relay.views.report.contents import ReportContents, Row, Thread
from responses_relay.views.report.explanation import LargeOutput

_MOST_OUTPUTS = 10
_MOST_FAILURES = 5
_MOST_CONVERSATIONS = 8


@dataclass(frozen=True)
class Located[T]:
    """Something that a turn brought."""

    conversation: int
    turn: int
    what: T
    spend: Spend


@dataclass(eq=False)
class FailedAlike:
    """Turns that ended in the same way, with the same message."""

    first: Row
    turns: list[tuple[int, int]] = field(default_factory=list)
    """The number of each one's conversation, and its own."""
    spend: Spend = field(default_factory=Spend)


@dataclass(frozen=True)
class ModelShare:
    name: str
    tally: Tally
    cost: Cost
    spend: Spend


@dataclass(frozen=True, eq=False)
class ConversationShare:
    thread: Thread
    spend: Spend


@dataclass(frozen=True)
class ListedConversation:
    thread: Thread
    depth: int
    """0, or 1 for a subagent, or 2 for a subagent's subagent, and so on."""
    spend: Spend
    with_subagents: Spend | None
    """None if it has no subagents."""
    is_leading: bool
    """It stays when the list is cut."""


def findings(run: ReportContents) -> list[Located[PricedFinding]]:
    return ranked(
        Located(thread.number, finding.turn, finding, finding.spend)
        for thread in run.threads
        for finding in run.explanation.of(thread.tally).findings
    )


def breaks(run: ReportContents, threads: Iterable[Thread]) -> list[Located[CacheBreak]]:
    return ranked(
        Located(thread.number, row.number, row.cache_break, run.spend_on_break(row))
        for thread in threads
        for row in thread.rows
        if row.cache_break
    )


def large_outputs(run: ReportContents, threads: Iterable[Thread]) -> list[Located[LargeOutput]]:
    outputs = (
        Located(thread.number, output.turn, output, output.spend)
        for thread in threads
        for output in run.explanation.of(thread.tally).large_outputs
    )
    return leading(outputs, _MOST_OUTPUTS)


def failures(threads: Iterable[Thread], prices: Prices) -> list[FailedAlike]:
    """In the order that they first happened. The replies that a limit cut short come last."""
    groups: dict[object, FailedAlike] = {}
    for thread in threads:
        for row in thread.rows:
            report = row.report
            if row.has_failed or report.outcome is Result.INCOMPLETE:
                key = (report.outcome, report.why, report.error_code, report.error_type, row.error)
                group = groups.setdefault(key, FailedAlike(row))
                group.turns.append((thread.number, row.number))
                group.spend += Spend.of(row.charges, prices)
    return sorted(groups.values(), key=lambda group: not group.first.has_failed)


def leading_failures(groups: Sequence[FailedAlike]) -> list[FailedAlike]:
    """Those that stay when the list is cut. Most cost nothing, so the commonest stays too."""
    commonest_first = sorted(groups, key=lambda one: (not one.first.has_failed, -len(one.turns)))
    staying = [*leading(commonest_first, _MOST_FAILURES), *commonest_first[:1]]
    return [group for group in groups if group in staying]


def models(threads: Iterable[Thread], prices: Prices) -> list[ModelShare]:
    tallies: dict[str, Tally] = {}
    for thread in threads:
        for row in thread.rows:
            tally = tallies.setdefault(row.rate.name or "unknown model", Tally())
            tally.add_turn(row.rate, row.charges, row.started, row.started + row.seconds)
    return ranked(
        ModelShare(name, tally, prices.cost(tally.charges), Spend.of(tally.charges, prices))
        for name, tally in tallies.items()
    )


def kinds(sources: Iterable[SourceShare]) -> list[tuple[str, int]]:
    """The input tokens of each kind of source, the most first."""
    tokens: Counter[str] = Counter()
    for source in sources:
        tokens[source.kind] += source.spend.tokens
    return tokens.most_common()


def conversations(threads: Sequence[Thread], prices: Prices) -> list[ListedConversation]:
    """Ranked with their subagents, which follow them. A leading one keeps its parents in view."""
    own = {
        one.tally: ConversationShare(one, Spend.of(one.tally.charges, prices)) for one in threads
    }
    ancestors = _ancestors(list(own))
    families: dict[Tally, Spend] = {}
    for tally, share in own.items():
        for ancestor in ancestors[tally]:
            families[ancestor] = families.get(ancestor, own[ancestor].spend) + share.spend
    in_all = [
        ConversationShare(share.thread, families.get(tally, share.spend))
        for tally, share in own.items()
    ]
    staying = {share.thread.tally for share in leading(own.values(), _MOST_CONVERSATIONS)}
    staying |= {ancestor for tally in staying for ancestor in ancestors[tally]}
    return [
        ListedConversation(
            own[tally].thread, depth, own[tally].spend, families.get(tally), tally in staying
        )
        for tally, depth in in_family_order([share.thread.tally for share in ranked(in_all)])
    ]


def _ancestors(tallies: Sequence[Tally]) -> dict[Tally, list[Tally]]:
    found = {}
    line: list[Tally] = []
    for tally, depth in in_family_order(tallies):
        found[tally] = line[:depth]
        line = [*line[:depth], tally]
    return found


def bar_lengths(spends: Sequence[Spend]) -> list[float]:
    """From 0 to 1, in proportion to what ranks them."""
    lengths = weights(spends)
    longest = max(lengths, default=0) or 1
    return [length / longest for length in lengths]

"""The lists that a page opens with: findings, failed turns, models, and conversations by cost."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from responses_relay.api.outcome import Result
from responses_relay.usage.prices import Cost, Prices
from responses_relay.usage.tally import Tally, Tokens, in_family_order
from responses_relay.views.report.contents import ReportContents, Row, Thread
from responses_relay.views.report.explanation import LargeOutput, PricedFinding, SourceShare

_MOST_OUTPUTS = 3


@dataclass(frozen=True)
class TurnLink:
    conversation: int
    turn: int


@dataclass(frozen=True)
class FailedAlike:
    """Turns that ended in the same way, with the same message."""

    first: Row
    turns: list[TurnLink]


@dataclass(frozen=True)
class ModelShare:
    name: str
    turns: int
    tokens: Tokens
    cost: Cost


@dataclass(frozen=True)
class RankedConversation:
    number: int
    thread: Thread
    depth: int
    """0, or 1 for a subagent, or 2 for a subagent's subagent, and so on."""
    cost: Cost
    with_subagents: float | None
    """The priced part. None if it has no subagents."""


def findings(run: ReportContents) -> list[tuple[TurnLink, PricedFinding]]:
    """The dearest comes first."""
    found = [
        (TurnLink(number, finding.turn), finding)
        for number, thread in enumerate(run.threads, 1)
        for finding in run.explanation.of(thread.tally).findings
    ]
    return sorted(found, key=lambda pair: -(pair[1].cost or 0))


def failures(threads: Sequence[Thread]) -> list[FailedAlike]:
    """The replies that a limit cut short come last."""
    groups: dict[object, FailedAlike] = {}
    for number, thread in enumerate(threads, 1):
        for row in thread.rows:
            report = row.report
            if row.has_failed or report.outcome is Result.INCOMPLETE:
                key = (report.outcome, report.why, report.error_code, report.error_type, row.error)
                group = groups.setdefault(key, FailedAlike(row, []))
                group.turns.append(TurnLink(number, row.number))
    return sorted(groups.values(), key=lambda group: not group.first.has_failed)


def models(threads: Iterable[Thread], prices: Prices) -> list[ModelShare]:
    """The dearest comes first."""
    rows: dict[str, list[Row]] = {}
    for thread in threads:
        for row in thread.rows:
            rows.setdefault(row.rate.name or "unknown model", []).append(row)
    shares = []
    for name, own in rows.items():
        cost = prices.cost(charge for row in own for charge in row.charges)
        tokens = sum((row.tokens for row in own), Tokens())
        shares.append(ModelShare(name, len(own), tokens, cost))
    return sorted(shares, key=lambda share: (-share.cost.priced, -share.tokens.input))


def large_outputs(
    run: ReportContents, numbered: Iterable[tuple[int, Thread]]
) -> list[tuple[int, LargeOutput]]:
    """Each with the number of its conversation."""
    outputs = [
        (number, output)
        for number, thread in numbered
        for output in run.explanation.of(thread.tally).large_outputs
    ]
    return sorted(outputs, key=lambda pair: -pair[1].input_tokens)[:_MOST_OUTPUTS]


def kinds(sources: Iterable[SourceShare]) -> list[tuple[str, int]]:
    """The input tokens of each kind of source, the most first."""
    tokens: Counter[str] = Counter()
    for source in sources:
        tokens[source.kind] += source.input_tokens
    return tokens.most_common()


def ranked(threads: Sequence[Thread], prices: Prices) -> list[RankedConversation]:
    """By their cost with their subagents, and then by their tokens. Subagents follow a parent."""
    numbers = {thread.tally: number for number, thread in enumerate(threads, 1)}
    costs = {tally: prices.cost(tally.charges) for tally in numbers}
    of_subagents = _of_subagents(costs)
    in_all = {tally: cost.priced + of_subagents.get(tally, 0) for tally, cost in costs.items()}
    dearest = sorted(numbers, key=lambda tally: (-in_all[tally], -tally.tokens.input))
    listed = []
    for tally, depth in in_family_order(dearest):
        number = numbers[tally]
        with_subagents = None
        if tally in of_subagents:
            with_subagents = in_all[tally]
        thread = threads[number - 1]
        listed.append(RankedConversation(number, thread, depth, costs[tally], with_subagents))
    return listed


def _of_subagents(costs: dict[Tally, Cost]) -> dict[Tally, float]:
    sums: dict[Tally, float] = {}
    ancestors: list[Tally] = []
    for tally, depth in in_family_order(list(costs)):
        del ancestors[depth:]
        for ancestor in ancestors:
            sums[ancestor] = sums.get(ancestor, 0) + costs[tally].priced
        ancestors.append(tally)
    return sums

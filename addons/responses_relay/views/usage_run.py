"""What `responses-relay usage RUN` prints: one run explained, as text or JSON."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from responses_relay.support.text import counted, dollars, inert, share, some_of
from responses_relay.usage.breaks import describe
from responses_relay.usage.file.explained_run import ExplainedRun, NotedConversation
from responses_relay.usage.file.sums import UsageSum
from responses_relay.usage.sources import SourceShare
from responses_relay.usage.spend import Spend, leading
from responses_relay.usage.tally import LARGEST
from responses_relay.views import spend_json
from responses_relay.views.overview import part_of
from responses_relay.views.source_lines import source_lines, with_cost
from responses_relay.views.spend_json import fields, spent
from responses_relay.views.usage_sums import start_of

_MOST_LISTED = 10
_LABEL = 8
_COUNTS = (
    "turns",
    "input_tokens",
    "cached_tokens",
    "cache_write_tokens",
    "output_tokens",
    "reasoning_tokens",
    "cache_breaks",
    "lost_tokens",
)


class _CostedLine(NamedTuple):
    spend: Spend
    text: str


def as_json(explained: ExplainedRun) -> str:
    run = explained.run
    conversations = explained.conversations
    failed = sum(len(one.failures) for one in conversations)
    return json.dumps(
        {
            **fields(run, "id", "started", "project", "program", "log"),
            "log_is_gone": explained.log_is_gone,
            **_sources(explained.sources, explained.total),
            "conversations": [_conversation(one, run.has_causes) for one in conversations],
            "total": _totals(explained.total, failed, run.has_causes),
        }
    )


def _conversation(one: NotedConversation, has_causes: bool) -> dict[str, Any]:
    return {
        **fields(one, "id", "parent", "project", "model"),
        **_totals(one.sums, len(one.failures), has_causes),
        **_sources(one.sources, one.sums),
        "large_outputs": [
            fields(output, "item", "turn", "name", "tokens") | spent(output.spend)
            for output in one.large_outputs
        ],
        "breaks": [
            fields(found, "turn", "cause", "item", "reason") | spent(found.spend, "lost_tokens")
            for found in one.breaks
        ],
        "findings": [spend_json.finding(found) for found in one.findings],
        "failures": [failed._asdict() for failed in one.failures],
    }


def _totals(sums: UsageSum, failed_turns: int, has_causes: bool) -> dict[str, Any]:
    totals = fields(sums, *_COUNTS) | {"failed_turns": failed_turns} | sums.cost.plain()
    if not has_causes:
        totals |= dict.fromkeys(("input_cost", "output_cost", "cache_breaks", "lost_tokens"))
    return totals


def _sources(sources: Sequence[SourceShare], sums: UsageSum) -> dict[str, Any]:
    return spend_json.sources(sources) | {"unsplit_input_tokens": _unsplit(sources, sums)}


def _unsplit(sources: Sequence[SourceShare], sums: UsageSum) -> int:
    return max(0, sums.input_tokens - sum(one.spend.tokens for one in sources))


def as_text(explained: ExplainedRun) -> str:
    conversations = explained.conversations
    sources = explained.sources
    sections = {
        f"run {explained.run.id}": [f"{name:<{_LABEL}} {fact}" for name, fact in _facts(explained)],
        "conversations": _dearest(_conversation_lines(explained)),
        "sources of the input tokens, over all turns (the split is an estimate)": (
            source_lines(sources, _MOST_LISTED, _unsplit(sources, explained.total))
        ),
        "large outputs": _dearest(_output_lines(conversations), LARGEST),
        "cache breaks": _dearest(_break_lines(conversations)),
        "findings": _dearest(_finding_lines(conversations)),
        "failed turns": _first(_failure_lines(conversations)),
    }
    blocks = [
        "\n".join([inert(title), *(f"  {inert(line)}" for line in lines)])
        for title, lines in sections.items()
        if lines
    ]
    if not explained.run.has_causes:
        blocks.append("An earlier release noted this run, and kept no sources or cache breaks.")
    return "\n\n".join(blocks)


def _facts(explained: ExplainedRun) -> Iterator[tuple[str, str]]:
    run = explained.run
    total = explained.total
    cost = total.cost
    yield "started", start_of(run)
    yield "project", run.project or "several"
    if run.program:
        yield "program", run.program
    yield "turns", f"{total.turns:,} in {counted(len(explained.conversations), 'conversation')}"
    yield "cost", cost.amount if cost.left_out or cost.priced_replies else "nothing was billed"
    of_input = f"{total.input_tokens:,} tokens"
    if total.input_tokens:
        of_input += f" ({share(total.hit_rate)} cached)"
    of_output = f"{total.output_tokens:,} tokens"
    if total.reasoning_tokens:
        of_output += f" ({total.reasoning_tokens:,} reasoning)"
    if run.has_causes and cost.priced_replies:
        of_input += f", {part_of(cost, cost.input)}"
        of_output += f", {part_of(cost, cost.output)}"
    yield "input", of_input
    yield "output", of_output
    if cost.fees:
        yield "fees", f"{dollars(cost.fees)} for hosted tools"
    if cost.estimate_note:
        yield "estimate", cost.estimate_note
    for line in _first(map(str, cost.left_out)):
        yield "left out", line
    if total.cache_breaks:
        spends = (found.spend for one in explained.conversations for found in one.breaks)
        lost = f"{counted(total.cache_breaks, 'break')} lost {total.lost_tokens:,} tokens"
        yield "cache", with_cost(lost, sum(spends, Spend()))
    if run.log:
        yield "log", f"{run.log} (it is gone)" if explained.log_is_gone else run.log


def _conversation_lines(explained: ExplainedRun) -> Iterator[_CostedLine]:
    for one in explained.conversations:
        sums = one.sums
        facts = [one.model, counted(sums.turns, "turn"), f"{sums.input_tokens:,} in"]
        facts.append(f"{sums.output_tokens:,} out")
        if sums.priced_turns or sums.unpriced_turns:
            facts.append(f"cost {sums.cost.amount}")
        if explained.run.project is None:
            facts.append(f"project {one.project}")
        if one.parent:
            facts.append(f"subagent of {one.parent}")
        spend = Spend.on(sums.input_tokens + sums.output_tokens, sums.priced_cost or None)
        yield _CostedLine(spend, f"{one.id}  {', '.join(facts)}")


def _output_lines(conversations: Sequence[NotedConversation]) -> Iterator[_CostedLine]:
    for one, of in _with_names(conversations):
        for output in one.large_outputs:
            where = with_cost(f"item {output.item} in turn {output.turn}{of}", output.spend)
            size = f"about {output.tokens:,} tokens, {output.spend.tokens:,} over all turns"
            yield _CostedLine(output.spend, f"{where}: {output.name or 'a tool'}, {size}")


def _break_lines(conversations: Sequence[NotedConversation]) -> Iterator[_CostedLine]:
    for one, of in _with_names(conversations):
        for found in one.breaks:
            where = with_cost(f"turn {found.turn}{of}", found.spend)
            what = describe(found.cause, found.reason, found.spend.tokens)
            yield _CostedLine(found.spend, f"{where}: {what}")


def _finding_lines(conversations: Sequence[NotedConversation]) -> Iterator[_CostedLine]:
    for one, of in _with_names(conversations):
        for found in one.findings:
            where = with_cost(f"{found.kind} from turn {found.turn}{of}", found.spend)
            yield _CostedLine(found.spend, f"{where}: {found.reason}" if found.reason else where)


def _failure_lines(conversations: Sequence[NotedConversation]) -> Iterator[str]:
    """Turns that failed alike share a line."""
    for one, of in _with_names(conversations):
        alike: defaultdict[str, list[str]] = defaultdict(list)
        for failed in one.failures:
            details = ": ".join(filter(None, (failed.why, failed.error_code)))
            how = f"{failed.outcome} ({details})" if details else failed.outcome
            alike[how].append(str(failed.turn))
        for how, turns in alike.items():
            yield f"turn{'s' * (len(turns) > 1)} {some_of(turns, _MOST_LISTED)}{of}: {how}"


def _with_names(
    conversations: Sequence[NotedConversation],
) -> Iterator[tuple[NotedConversation, str]]:
    """Each with the words that say whose a turn is, which are not needed if it is the only one."""
    return ((one, f" of {one.id}" if len(conversations) > 1 else "") for one in conversations)


def _dearest(lines: Iterable[_CostedLine], most: int = _MOST_LISTED) -> list[str]:
    every = list(lines)
    return _listed([one.text for one in leading(every, most)], len(every))


def _first(lines: Iterable[str]) -> list[str]:
    every = list(lines)
    return _listed(every[:_MOST_LISTED], len(every))


def _listed(lines: list[str], count: int) -> list[str]:
    if len(lines) < count:
        return [*lines, f"and {count - len(lines):,} more, which --json gives"]
    return lines

"""Where a recording's tokens went: each conversation's sources, findings and large outputs."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from responses_relay.recording.turns import RecordedTurn
from responses_relay.support.text import clip, counted, inert, some_of
from responses_relay.usage.conversations import CountedTurn, Place
from responses_relay.usage.findings import Finder, Finding, FindingKind
from responses_relay.usage.ledger import Account, Ledger, rounded
from responses_relay.usage.paid_calls import Billed
from responses_relay.usage.portions import Portion, SourceKind, command_of, digest_of_call
from responses_relay.usage.prices import Prices
from responses_relay.usage.quota import Quota
from responses_relay.usage.tally import LARGEST, Tally
from responses_relay.views.report.texts import Texts

_COMMAND = 200
_MOST_QUOTED = 3
_CHANGED = 80
_MOST_UNUSED = 12
_LEAST_UNUSED = 1000
_LEAST_UNUSED_SHARE = 0.05


@dataclass(frozen=True, slots=True)
class SourceShare:
    kind: SourceKind
    name: str | None
    input_tokens: int
    cost: float | None
    """Of the turns that have a price. None if none has."""

    @property
    def label(self) -> str:
        return " ".join(filter(None, [self.kind.replace("_", " "), self.name]))


@dataclass(frozen=True, slots=True)
class PricedFinding:
    kind: FindingKind
    turn: int
    cost: float | None
    reason: str


@dataclass(frozen=True, slots=True)
class LargeOutput:
    digest: bytes
    item: int
    turn: int
    """The first that had it."""
    name: str | None
    command: str | None
    tokens: int
    input_tokens: int
    """Over all the turns that carried it."""
    cost: float | None


@dataclass(frozen=True, slots=True)
class Explained:
    """The largest or dearest of each comes first."""

    sources: tuple[SourceShare, ...] = ()
    findings: tuple[PricedFinding, ...] = ()
    large_outputs: tuple[LargeOutput, ...] = ()


class Explanation:
    def __init__(self, texts: Texts, prices: Prices) -> None:
        self.quota = Quota()
        self._texts = texts
        self._prices = prices
        self._finder = Finder()
        self._ledgers: dict[Tally, Ledger] = {}
        self._findings: dict[Tally, dict[tuple[Tally, FindingKind, int], Finding]] = {}
        self._commands: dict[bytes, str] = {}
        """By the digest of the call."""
        self._explained: dict[Tally, Explained] = {}

    def add(
        self, record: Billed, turn: CountedTurn, output: list[Any], recorded: RecordedTurn
    ) -> None:
        tally = turn.place.conversation.tally
        self._explained.pop(tally, None)
        if tally not in self._ledgers:
            self._ledgers[tally] = Ledger(self._prices, self._see_call)
        self._ledgers[tally].add(turn, output)
        for finding in self._finder.add(turn, record):
            self._findings.setdefault(tally, {})[finding.key] = finding
        if recorded.socket:
            for message in recorded.socket.replies:
                self.quota.see_message(record.caller, message.content)
        elif recorded.flow.response:
            self.quota.see_headers(record.caller, recorded.flow.response.headers)

    def _see_call(self, place: Place, call: Portion) -> Portion:
        words = place.caller.redact(command_of(call))[: 4 * _COMMAND].split()
        command = inert(clip(" ".join(words), _COMMAND))
        self._commands[digest_of_call(place.caller, call).digest] = command
        return replace(call, text=command)

    def of(self, tally: Tally) -> Explained:
        if tally not in self._ledgers:
            return Explained()
        if tally not in self._explained:
            self._explained[tally] = self._explain(tally, self._ledgers[tally])
        return self._explained[tally]

    def _explain(self, tally: Tally, ledger: Ledger) -> Explained:
        tokens = rounded(ledger.tokens, tally.tokens.input)
        sources = _merged(
            SourceShare(account.kind, account.name, count, ledger.costs.get(account))
            for account, count in tokens.items()
        )
        found = self._findings.get(tally, {}).values()
        findings = [self._priced(one) for one in found if one.stands]
        findings += _unused_tools(tally, ledger, sources)
        findings.sort(key=lambda one: (-(one.cost or 0), one.turn))
        large = [_large_output(ledger, one, tokens[one]) for one in tokens if one.output]
        large.sort(key=lambda one: -one.input_tokens)
        return Explained(sources, tuple(findings), tuple(large[:LARGEST]))

    def all_sources(self) -> tuple[SourceShare, ...]:
        return _merged(one for tally in self._ledgers for one in self.of(tally).sources)

    def command_of(self, digest: bytes, tally: Tally | None = None) -> str | None:
        """What made the tool output that has this digest."""
        ledgers: Iterable[Ledger] = self._ledgers.values()
        if tally in self._ledgers:
            ledgers = [self._ledgers[tally]]
        for ledger in ledgers:
            seen = ledger.outputs.get(digest)
            if seen and seen.call:
                return seen.call.text
        return None

    def _priced(self, finding: Finding) -> PricedFinding:
        reason = finding.reason
        commands = [self._commands.get(digest) for digest in dict.fromkeys(finding.calls)]
        quoted = [command for command in commands if command and command != "{}"]
        if quoted:
            reason += ": " + "; ".join(quoted[:_MOST_QUOTED])
        if len(quoted) > _MOST_QUOTED:
            reason += "; …"
        if finding.change:
            for hunk in self._texts.diff(finding.change.before, finding.change.after)[:1]:
                was, now = (
                    clip("".join(piece.text for piece in pieces), 2 * _CHANGED)
                    for pieces in (hunk.before, hunk.after)
                )
                reason += inert(f', last from "{was}" to "{now}"')
        return PricedFinding(finding.kind, finding.turn, finding.cost(self._prices), reason)


def _merged(shares: Iterable[SourceShare]) -> tuple[SourceShare, ...]:
    tokens: Counter[tuple[SourceKind, str | None]] = Counter()
    costs: dict[tuple[SourceKind, str | None], float] = {}
    for one in shares:
        key = (one.kind, one.name)
        tokens[key] += one.input_tokens
        if one.cost is not None:
            costs[key] = costs.get(key, 0) + one.cost
    return tuple(
        SourceShare(*key, count, costs.get(key)) for key, count in tokens.most_common() if count
    )


def _large_output(ledger: Ledger, account: Account, tokens: int) -> LargeOutput:
    seen = ledger.outputs[account.output]
    command = None
    if seen.call:
        command = seen.call.text
    once = min(tokens, round(ledger.arrivals[account][1]))
    cost = ledger.costs.get(account)
    return LargeOutput(
        account.output, seen.item, seen.turn, account.name, command, once, tokens, cost
    )


def _unused_tools(
    tally: Tally, ledger: Ledger, sources: Iterable[SourceShare]
) -> list[PricedFinding]:
    defined = [one for one in sources if one.kind is SourceKind.TOOL_DEFINITION]
    unused = [one for one in defined if one.name not in ledger.called]
    tokens = sum(one.input_tokens for one in unused)
    if tokens < max(_LEAST_UNUSED, _LEAST_UNUSED_SHARE * tally.tokens.input):
        return []
    names = some_of([one.name or "?" for one in unused], _MOST_UNUSED)
    reason = (
        f"about {tokens:,} input tokens went to {counted(len(unused), 'tool')} "
        f"that the model never called: {names}"
    )
    costs = [one.cost for one in unused if one.cost is not None]
    cost = None
    if costs:
        cost = sum(costs)
    turn = min(ledger.arrivals[Account(one.kind, one.name)][0] for one in unused)
    return [PricedFinding(FindingKind.UNUSED_TOOLS, turn, cost, reason)]

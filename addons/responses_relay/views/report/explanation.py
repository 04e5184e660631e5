"""Where a recording's tokens went: each conversation's sources, findings and large outputs."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from responses_relay.recording.turns import RecordedTurn
from responses_relay.support.text import clip, inert
from responses_relay.usage.conversations import CountedTurn, Place
from responses_relay.usage.findings import Finder, Finding, FindingKind
from responses_relay.usage.ledger import Account, Ledger, rounded
from responses_relay.usage.paid_calls import Billed
from responses_relay.usage.portions import Portion, SourceKind, command_of, digest_of_call
from responses_relay.usage.prices import Prices
from responses_relay.usage.quota import Quota
from responses_relay.usage.sources import PricedFinding, SourceShare, merged, unused_tools
from responses_relay.usage.spend import Spend, leading, ranked
from responses_relay.usage.tally import LARGEST, Tally
from responses_relay.views.overview import without_counts
from responses_relay.views.report.texts import Texts

_COMMAND = 200
_MOST_QUOTED = 3
_CHANGED = 80


@dataclass(frozen=True, slots=True)
class LargeOutput:
    digest: bytes
    item: int
    turn: int
    """The first that had it."""
    name: str | None
    command: str | None
    tokens: int
    spend: Spend
    """Over all the turns that carried it."""


@dataclass(frozen=True, slots=True)
class Explained:
    """The dearest of each comes first."""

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
        leaves_out = not self._is_all_in_sources(tally)
        spends = {
            account: Spend.on(count, ledger.costs.get(account), leaves_out)
            for account, count in tokens.items()
        }
        sources = merged(SourceShare(one.kind, one.name, spends[one]) for one in spends)
        found = self._findings.get(tally, {}).values()
        findings = [self._priced(one) for one in found if one.stands]
        first_turns = {
            account.name: turn
            for account, (turn, _) in ledger.arrivals.items()
            if account.kind is SourceKind.TOOL_DEFINITION
        }
        findings += unused_tools(sources, ledger.called, first_turns)
        findings.sort(key=lambda one: one.turn)
        large = [_large_output(ledger, one, spends[one]) for one in spends if one.output]
        return Explained(sources, tuple(ranked(findings)), tuple(leading(large, LARGEST)))

    def _is_all_in_sources(self, tally: Tally) -> bool:
        """Sources are worked out from the turns that have counts, and priced if those are."""
        return not (without_counts(tally) or self._prices.cost(tally.charges).lacks_price)

    def all_sources(self) -> tuple[SourceShare, ...]:
        sources = merged(one for tally in self._ledgers for one in self.of(tally).sources)
        if all(map(self._is_all_in_sources, self._ledgers)):
            return sources
        # A conversation with no counts has no sources, and any of these may have been in it.
        return tuple(replace(one, spend=replace(one.spend, leaves_out=True)) for one in sources)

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
        spend = Spend.of(finding.paid, self._prices)
        if spend.cost is not None:
            spend = replace(
                spend, cost=max(0.0, spend.cost - self._prices.cost(finding.due).priced)
            )
        return PricedFinding(finding.kind, finding.turn, spend, reason)


def _large_output(ledger: Ledger, account: Account, spend: Spend) -> LargeOutput:
    seen = ledger.outputs[account.output]
    command = None
    if seen.call:
        command = seen.call.text
    once = min(spend.tokens, round(ledger.arrivals[account][1]))
    return LargeOutput(account.output, seen.item, seen.turn, account.name, command, once, spend)

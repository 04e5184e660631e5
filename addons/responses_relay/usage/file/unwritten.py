"""A turn that waits for the usage file. It is quick to make, and is priced later, in a thread."""

from collections.abc import Sequence
from dataclasses import dataclass

from responses_relay.api.outcome import Result
from responses_relay.usage.conversations import CountedTurn
from responses_relay.usage.file.rows import FindingRow, RowBatch, TurnRow
from responses_relay.usage.findings import Finding
from responses_relay.usage.names import conversation_name
from responses_relay.usage.paid_calls import Billed
from responses_relay.usage.prices import Prices
from responses_relay.usage.tally import Charge


@dataclass(frozen=True, slots=True)
class UnwrittenTurn:
    unpriced_row: TurnRow
    charges: tuple[Charge, ...]
    findings: tuple[Finding, ...]
    """Those that it began, added to or disproved."""

    def row(self, prices: Prices) -> TurnRow:
        cost = prices.cost(self.charges)
        return self.unpriced_row._replace(priced_cost=cost.priced, unpriced=bool(cost.left_out))

    def finding_row(self, finding: Finding, prices: Prices) -> FindingRow:
        row = self.unpriced_row
        return FindingRow(
            started=row.started,
            project=row.project,
            run=row.run,
            caller=row.caller,
            conversation=row.conversation,
            turn=finding.turn,
            model=row.model,
            kind=str(finding.kind),
            cost=finding.cost(prices),
        )


def priced(turns: Sequence[UnwrittenTurn], prices: Prices) -> RowBatch:
    latest = {finding.key: (turn, finding) for turn in turns for finding in turn.findings}
    findings = []
    disproved = []
    for turn, finding in latest.values():
        row = turn.finding_row(finding, prices)
        if finding.stands:
            findings.append(row)
        else:
            disproved.append(row)
    return RowBatch([turn.row(prices) for turn in turns], findings, disproved)


def unwritten(
    record: Billed,
    turn: CountedTurn,
    outcome: Result | None,
    findings: tuple[Finding, ...],
    project: str,
    run: str,
) -> UnwrittenTurn:
    tokens = turn.tokens
    row = TurnRow(
        started=record.started,
        seconds=record.ended - record.started,
        project=project,
        run=run,
        caller=record.caller.name,
        conversation=conversation_name(turn.place.conversation.tally.id),
        turn=turn.number,
        model=turn.rate.name or "unknown",
        outcome=str(outcome or "unknown"),
        input_tokens=tokens.input,
        cached_tokens=tokens.cached,
        cache_write_tokens=tokens.cache_write,
        output_tokens=tokens.output,
        reasoning_tokens=tokens.reasoning,
        priced_cost=0.0,
        unpriced=True,
    )
    return UnwrittenTurn(row, turn.charges, findings)

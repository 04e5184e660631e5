"""What `run` says at its end: the cost first, and ten lines at most. The log has the rest."""

from collections import Counter
from collections.abc import Iterator

from responses_relay.api.outcome import Result
from responses_relay.api.text import counted, dollars, share, size, some_of
from responses_relay.exchange.record import Decision
from responses_relay.proxy.sinks import Finished, Reports
from responses_relay.usage.tally import Tally

_MOST_NAMED = 3
_MOST_FINDINGS = 2


class RunSummary:
    """A sink. It tells the turns that were billed from those that were replayed."""

    def __init__(self, reports: Reports) -> None:
        self._reports = reports
        self._live = Tally()
        self._replayed = Tally()
        self._conversations = 0

    def add(self, finished: Finished) -> None:
        turn = finished.turn
        if turn.replayed:
            turn.add_to(self._replayed)
        else:
            turn.add_to(self._live)
        if turn.number == 1:
            self._conversations += 1

    def close(self) -> None:
        pass

    def text(self) -> str:
        """Empty if there was no exchange."""
        if not self._reports.counts.totals.exchanges:
            return ""
        rows = [
            ("models", self._models()),
            ("tokens", self._tokens()),
            ("turns", ", ".join(self._turns())),
            ("deltas", self._deltas()),
            ("cache", self._breaks()),
            *(("finding", finding) for finding in self._findings()),
            ("quota", self._reports.quota.line()),
            ("stopped", self._reports.limits.reached),
        ]
        lines = [f"  {label:<8} {value}" for label, value in rows if value]
        return "\n".join([f"summary: cost {self._cost()}", *lines])

    def _cost(self) -> str:
        if not self._live.charges:
            return "$0 (nothing was billed)"
        cost = self._reports.counts.prices.cost(self._live.charges)
        if not cost.priced_replies:
            return str(cost)
        return f"{cost} (list-price estimate)"

    def _models(self) -> str:
        costs = self._reports.counts.prices.by_model(self._live.charges)
        if len(costs) == 1 or not any(cost.priced for cost in costs.values()):
            return some_of(list(costs), _MOST_NAMED)
        priced = [f"{model} {dollars(cost.total)}" for model, cost in costs.items()]
        return some_of(priced, _MOST_NAMED)

    def _tokens(self) -> str:
        tally = self._live
        note = ""
        if not tally.tokens.replies:
            tally = self._replayed
            note = ", as recorded"
        tokens = tally.tokens
        if not tokens.replies:
            return ""
        text = f"{tokens.input:,} in"
        if tokens.input:
            text += f" ({share(tokens.hit_rate)} cached)"
        text += f", {tokens.output:,} out"
        if tokens.reasoning:
            text += f" ({tokens.reasoning:,} reasoning)"
        return text + note

    def _turns(self) -> Iterator[str]:
        exchanges = self._reports.counts.totals.exchanges
        yield f"{exchanges.total():,} in {counted(self._conversations, 'conversation')}"
        if self._replayed.turns:
            yield f"{self._replayed.turns:,} replayed"
        outcomes: Counter[str] = Counter()
        for (_, outcome), count in exchanges.items():
            outcomes[outcome] += count
        for outcome, count in outcomes.most_common():
            if outcome and outcome != Result.COMPLETED:
                yield f"{count:,} {outcome}"
        stopped = self._reports.counts.totals.decided(Decision.RETRY_STOPPED)
        if stopped:
            yield f"{stopped:,} stopped as a retry"

    def _deltas(self) -> str:
        totals = self._reports.counts.totals
        deltas = totals.decided(Decision.DELTA)
        if not deltas:
            return ""
        return f"{deltas:,}, which saved {size(totals.saved)} of upload"

    def _breaks(self) -> str:
        totals = self._reports.counts.totals
        if not totals.breaks:
            return ""
        causes = some_of([str(cause) for cause, _ in totals.lost_tokens.most_common()], _MOST_NAMED)
        breaks = counted(totals.breaks.total(), "break")
        return f"{breaks} lost {totals.lost_tokens.total():,} tokens ({causes})"

    def _findings(self) -> list[str]:
        """The dearest."""
        prices = self._reports.counts.prices
        costs = [(one.cost(prices), one) for one in self._reports.finder.findings()]
        costs.sort(key=lambda pair: -(pair[0] or 0))
        lines = [f"{one} (cost {dollars(cost)})" for cost, one in costs[:_MOST_FINDINGS]]
        if len(costs) > _MOST_FINDINGS:
            lines[-1] += f"; and {len(costs) - _MOST_FINDINGS:,} more"
        return lines

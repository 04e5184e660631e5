"""What `run` says at its end: the cost first, and twelve lines at most. The log has the rest."""

import re
from collections import Counter
from collections.abc import Iterator

from responses_relay.api import items
from responses_relay.api.outcome import Result
from responses_relay.exchange.record import Decision, Record
from responses_relay.launch.run.last_error import LastError
from responses_relay.proxy.sinks.base import Finished
from responses_relay.proxy.sinks.reports import Reports
from responses_relay.support.text import counted, dollars, inert, share, size, some_of
from responses_relay.usage.tally import Tally

_MOST_ROWS = 11
_MOST_NAMED = 3
_MOST_FINDINGS = 2
_MOST_KEPT = 100
_NOTES = "older images or files, and those in tools' outputs (the model got notes)"
_THREAD_ID = re.compile(r"\w[\w-]{0,63}", re.ASCII)  # It goes into a command that may be pasted.


class RunSummary:
    """The sink that sums up a run. It keeps billed turns apart from replayed ones."""

    def __init__(self, reports: Reports) -> None:
        self._reports = reports
        self._live = Tally()
        self._replayed = Tally()
        self._conversations = 0
        self._hosted: dict[str, None] = {}
        self._made_notes = False
        self._summarised: dict[str, None] = {}
        """The ids of the threads that hold a summary of the relay's."""
        self._last_error: LastError | None = None

    def add(self, finished: Finished) -> None:
        turn = finished.turn
        if turn.replayed:
            turn.add_to(self._replayed)
        else:
            turn.add_to(self._live)
        if turn.number == 1:
            self._conversations += 1
        record = finished.record
        if not (isinstance(record, Record) and record.outcome):
            return
        if record.outcome.answered:
            self._see_changes(record)
        if record.decision is Decision.REPLAYED:
            self._last_error = None
        elif record.decision is not Decision.RETRY_STOPPED:  # That repeats the error before it.
            self._last_error = LastError.of(record, finished.flow)

    def _see_changes(self, record: Record) -> None:
        """Note what the model did not get, and whether the thread now needs the relay."""
        translation = record.translation
        if translation and len(self._hosted) < _MOST_KEPT:
            names = [inert(record.caller.redact(name)) for name in translation.hosted]
            self._hosted |= dict.fromkeys(names[:_MOST_KEPT])
        if translation and translation.outgoing and translation.outgoing.has_notes:
            self._made_notes = True
        if any(map(_is_summary, record.output)) and len(self._summarised) < _MOST_KEPT:
            thread = record.caller.redact(record.caller.conversation or "")
            self._summarised[thread if _THREAD_ID.fullmatch(thread) else "ID"] = None

    def close(self) -> None:
        pass

    def text(self) -> str:
        """The summary's lines, or nothing if there was no exchange."""
        if not self._reports.counts.totals.exchanges:
            return ""
        counts = [
            ("models", self._models()),
            ("tokens", self._tokens()),
            ("turns", ", ".join(self._turns())),
            ("deltas", self._deltas()),
            ("cache", self._breaks()),
        ]
        notes = [
            ("quota", self._reports.quota.line()),
            ("stopped", self._reports.limits.reached),
            ("left out", self._left_out()),
            ("resume", self._how_to_resume()),
            *(self._last_error.rows() if self._last_error else ()),
        ]
        room = _MOST_ROWS - sum(bool(value) for _, value in counts + notes)
        findings = self._findings(min(room, _MOST_FINDINGS))
        rows = [*counts, *(("finding", finding) for finding in findings), *notes]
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
        priced = [f"{model} {cost.amount}" for model, cost in costs.items()]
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
        if tokens.hit_rate is not None:
            text += f" ({share(tokens.hit_rate)} cached)"
        text += f", {tokens.output:,} out"
        if tokens.reasoning:
            text += f" ({tokens.reasoning:,} reasoning)"
        return text + note

    def _turns(self) -> Iterator[str]:
        totals = self._reports.counts.totals
        exchanges = totals.exchanges
        yield f"{exchanges.total():,} in {counted(self._conversations, 'conversation')}"
        injected = totals.decided(Decision.INJECTED)
        if self._replayed.turns > injected:
            yield f"{self._replayed.turns - injected:,} replayed"
        if injected:
            yield f"{injected:,} injected"
        outcomes: Counter[str] = Counter()
        for (_, outcome), count in exchanges.items():
            outcomes[outcome] += count
        for outcome, count in outcomes.most_common():
            if outcome and outcome != Result.COMPLETED:
                yield f"{count:,} {outcome}"
        stopped = totals.decided(Decision.RETRY_STOPPED)
        if stopped:
            yield f"{stopped:,} stopped as a retry"
        if totals.waits:
            waits = counted(totals.waits, "wait")
            yield f"{waits} for a busy server ({totals.waited_seconds:,.1f} s)"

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

    def _left_out(self) -> str:
        hosted = some_of(list(self._hosted), _MOST_NAMED)
        return "; ".join(filter(None, (hosted, _NOTES if self._made_notes else "")))

    def _how_to_resume(self) -> str:
        threads = list(self._summarised)
        if not threads:
            return ""
        what = "this thread, so it now needs"
        if len(threads) > 1:
            what = f"the threads {some_of(threads, _MOST_NAMED)}, so they now need"
        return (
            f"The relay summarised {what} the relay. Resume with this run's options, as in: "
            f"responses-relay run -- codex resume {threads[0]}"
        )

    def _findings(self, most: int) -> list[str]:
        """A line for each of the dearest findings."""
        prices = self._reports.counts.prices
        costs = [(one.cost(prices), one) for one in self._reports.finder.findings()]
        costs.sort(key=lambda pair: -(pair[0] or 0))
        lines = [
            f"{one} (cost {prices.in_words(cost, one.paid) or dollars(None)})"
            for cost, one in costs[:most]
        ]
        if lines and len(costs) > most:
            lines[-1] += f"; and {len(costs) - most:,} more"
        return lines


def _is_summary(item: object) -> bool:
    return items.type_of(item) == "compaction" and items.is_relays_own(item)

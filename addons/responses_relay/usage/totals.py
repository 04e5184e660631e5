"""Totals over many exchanges. Every label comes from a fixed set, so the totals are bounded."""

from bisect import bisect_left
from collections import Counter

from responses_relay.api.text import size
from responses_relay.usage.facts import Decision, Report
from responses_relay.usage.prices import Prices
from responses_relay.usage.tally import Tally
from responses_relay.usage.turns import CountedTurn
from responses_relay.views import overview

FIRST_EVENT_BUCKETS = (0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0)
_MOST_LISTED = 100


class Totals:
    def __init__(self) -> None:
        self.exchanges: Counter[tuple[str, str]] = Counter()
        """By decision and outcome."""
        self.misses: Counter[str] = Counter()
        self.breaks: Counter[str] = Counter()
        self.lost_tokens: Counter[str] = Counter()
        """Both by the cause of the cache break."""
        self.tally = Tally()
        self._latest: dict[Tally, None] = {}
        self.received = self.sent = self.saved = self.resends = 0
        self.first_events = [0] * (len(FIRST_EVENT_BUCKETS) + 1)
        self.first_event_seconds = 0.0

    def add(self, report: Report, turn: CountedTurn) -> None:
        self._add_turn(turn)
        self.exchanges[report.decision, report.outcome or ""] += 1
        if report.cause:
            self.misses[report.cause] += 1
        self.received += report.bytes_received
        self.sent += report.bytes_sent
        self.resends += report.resent
        if report.decision is Decision.DELTA:
            self.saved += max(0, report.bytes_received - report.bytes_sent)
        if report.first_event_seconds is not None:
            self.first_events[bisect_left(FIRST_EVENT_BUCKETS, report.first_event_seconds)] += 1
            self.first_event_seconds += report.first_event_seconds

    def _add_turn(self, turn: CountedTurn) -> None:
        turn.add_to(self.tally)
        for found in turn.breaks:
            self.breaks[found.change.cause] += 1
            self.lost_tokens[found.change.cause] += found.lost_tokens
        tally = turn.place.conversation.tally
        self._latest[tally] = self._latest.pop(tally, None)
        if len(self._latest) > _MOST_LISTED:
            del self._latest[next(iter(self._latest))]

    def conversations(self, prices: Prices) -> str:
        return overview.render(
            sorted(self._latest, key=lambda one: one.started), self.tally, prices
        )

    def decided(self, decision: Decision) -> int:
        return sum(count for (made, _), count in self.exchanges.items() if made == decision)

    def table(self) -> str:
        outcomes: Counter[str] = Counter()
        for (_, outcome), count in self.exchanges.items():
            outcomes[outcome] += count
        share = f" ({self.saved / self.received:.0%})" if self.received else ""
        rows: list[tuple[str, object]] = [
            ("turns", self.exchanges.total()),
            ("deltas", self.decided(Decision.DELTA)),
            ("resends", self.resends),
            ("retries stopped", self.decided(Decision.RETRY_STOPPED)),
            ("bytes received", size(self.received)),
            ("bytes sent", size(self.sent)),
            ("bytes saved", size(self.saved) + share),
            *((f"whole: {cause}", count) for cause, count in self.misses.most_common()),
            *((f"outcome: {outcome}", count) for outcome, count in outcomes.most_common()),
        ]
        width = max(len(label) for label, _ in rows)
        return "\n".join(f"  {label:<{width}}  {value}" for label, value in rows)

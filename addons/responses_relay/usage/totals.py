"""The totals of a relay's exchanges, for its summary and its metrics."""

from bisect import bisect_left
from collections import Counter

from responses_relay.exchange.record import Decision
from responses_relay.support.lru import Lru
from responses_relay.usage.conversations import CountedTurn
from responses_relay.usage.exchange_report import Report
from responses_relay.usage.tally import Tally

FIRST_EVENT_BUCKETS = (0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0)
_MOST_LISTED = 100


class Totals:
    """Every label comes from a fixed set, so the totals are bounded."""

    def __init__(self) -> None:
        self.exchanges: Counter[tuple[str, str]] = Counter()
        """By decision and outcome."""
        self.misses: Counter[str] = Counter()
        self.breaks: Counter[str] = Counter()
        self.lost_tokens: Counter[str] = Counter()
        """Both by the cause of the cache break."""
        self.tally = Tally()
        self._latest: Lru[Tally, Tally] = Lru(_MOST_LISTED)
        self.received = 0
        self.sent = 0
        self.saved = 0
        self.resends = 0
        self.waits = 0
        self.waited_seconds = 0.0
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
        self.waits += report.waits
        self.waited_seconds += report.waited_seconds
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
        self._latest.put(tally, tally)

    def latest_conversations(self) -> list[Tally]:
        return sorted(self._latest.values(), key=lambda tally: tally.started)

    def decided(self, decision: Decision) -> int:
        return sum(count for (made, _), count in self.exchanges.items() if made == decision)

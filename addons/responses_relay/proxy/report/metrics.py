"""The totals in Prometheus' text format."""

from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from responses_relay.core.report.facts import Decision
from responses_relay.core.report.totals import FIRST_EVENT_BUCKETS, Summary

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def _counter(name: str, about: str, labels: str, counts: Mapping[Any, int]) -> Metric:
    family = CounterMetricFamily(f"relay_{name}", about, labels=labels.split())
    for values, count in counts.items():
        family.add_metric([str(value) for value in values], count)
    return family


class _Snapshot:
    def __init__(self, summary: Summary, state_up: bool) -> None:
        self._summary, self._state_up = summary, state_up

    def collect(self) -> Iterator[Metric]:
        summary = self._summary
        yield _counter(
            "exchanges", "Exchanges that have ended.", "decision outcome", summary.exchanges
        )
        misses = summary.misses.items()
        yield _counter("misses", "Requests that went whole.", "cause", {(k,): n for k, n in misses})
        tokens = summary.tokens.items()
        yield _counter(
            "tokens", "Tokens that replies reported.", "kind", {(k,): n for k, n in tokens}
        )
        for name, about, count in (
            ("received_bytes", "Request bytes from clients.", summary.received),
            ("sent_bytes", "Request bytes to upstreams, resends included.", summary.sent),
            ("saved_bytes", "Request bytes that accepted deltas left out.", summary.saved),
            ("resends", "Requests that were sent again whole.", summary.resends),
            (
                "replayed_failures",
                "Retries that were stopped.",
                summary.decided(Decision.RETRY_STOPPED),
            ),
        ):
            yield _counter(name, about, "", {(): count})
        bounds = [*map(str, FIRST_EVENT_BUCKETS), "+Inf"]
        yield HistogramMetricFamily(
            "relay_first_event_seconds",
            "Time from a request to the first event of its stream.",
            buckets=list(zip(bounds, accumulate(summary.first_events), strict=True)),
            sum_value=summary.first_event_seconds,
        )
        yield GaugeMetricFamily("relay_state_up", "Whether the state answers.", int(self._state_up))


def render(summary: Summary, state_up: bool) -> bytes:
    return generate_latest(_Snapshot(summary, state_up))

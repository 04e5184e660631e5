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

from responses_relay.exchange.record import Decision
from responses_relay.usage.totals import FIRST_EVENT_BUCKETS, Totals

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_TOKENS = ("input", "cached", "cache_write", "output", "reasoning")


def _counter(name: str, about: str, labels: str, counts: Mapping[Any, int]) -> Metric:
    family = CounterMetricFamily(f"relay_{name}", about, labels=labels.split())
    for values, count in counts.items():
        family.add_metric([str(value) for value in values], count)
    return family


class _Snapshot:
    def __init__(self, totals: Totals, state_up: bool) -> None:
        self._totals = totals
        self._state_up = state_up

    def collect(self) -> Iterator[Metric]:
        totals = self._totals
        yield _counter(
            "exchanges", "Exchanges that have ended.", "decision outcome", totals.exchanges
        )
        tokens = {kind: getattr(totals.tally.tokens, kind) for kind in _TOKENS}
        estimated = {kind: getattr(totals.tally.estimate, kind) for kind in ("input", "output")}
        for name, about, label, counts in (
            ("misses", "Requests that went whole.", "cause", totals.misses),
            ("tokens", "Tokens that replies reported.", "kind", tokens),
            ("estimated_tokens", "Tokens estimated for replies with no counts.", "kind", estimated),
            ("cache_breaks", "Turns that lost the prompt cache.", "cause", totals.breaks),
            ("cache_lost_tokens", "Tokens that those turns lost.", "cause", totals.lost_tokens),
        ):
            yield _counter(name, about, label, {(key,): n for key, n in counts.items()})
        for name, about, count in (
            ("received_bytes", "Request bytes from clients.", totals.received),
            ("sent_bytes", "Request bytes to upstreams, resends included.", totals.sent),
            ("saved_bytes", "Request bytes that accepted deltas left out.", totals.saved),
            ("resends", "Requests that were sent again whole.", totals.resends),
            (
                "replayed_failures",
                "Retries that were stopped.",
                totals.decided(Decision.RETRY_STOPPED),
            ),
        ):
            yield _counter(name, about, "", {(): count})
        bounds = [*map(str, FIRST_EVENT_BUCKETS), "+Inf"]
        yield HistogramMetricFamily(
            "relay_first_event_seconds",
            "Time from a request to the first event of its stream.",
            buckets=list(zip(bounds, accumulate(totals.first_events), strict=True)),
            sum_value=totals.first_event_seconds,
        )
        yield GaugeMetricFamily("relay_state_up", "Whether the state answers.", int(self._state_up))


def render(totals: Totals, state_up: bool) -> bytes:
    return generate_latest(_Snapshot(totals, state_up))

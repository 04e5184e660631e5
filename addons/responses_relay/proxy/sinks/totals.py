"""The sink that adds exchanges up, and logs a summary at its close."""

from responses_relay.proxy.log import say
from responses_relay.proxy.sinks.base import Finished
from responses_relay.usage.findings import Finder
from responses_relay.usage.prices import Prices
from responses_relay.usage.quota import Quota
from responses_relay.usage.totals import Totals
from responses_relay.views import summary


class TotalsSink:
    def __init__(self, title: str) -> None:
        self.totals = Totals()
        self.finder = Finder()
        self.quota = Quota()
        self.prices = Prices({})
        self.logs_summary = True
        self._title = title

    def add(self, finished: Finished) -> None:
        self.totals.add(finished.report, finished.turn)

    def summary(self) -> str:
        title = f"relay: {self._title}"
        findings = self.finder.findings()
        return summary.render(title, self.totals, self.prices, findings, self.quota.line())

    def close(self) -> None:
        if self.logs_summary and self.totals.exchanges:
            say(self.summary())

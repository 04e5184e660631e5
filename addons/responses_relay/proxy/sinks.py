"""A finished exchange gives one report to each sink: the log, totals, the flow, a recording."""

import logging
import sys
from collections.abc import Callable
from dataclasses import dataclass

from mitmproxy import ctx, http

from responses_relay.api import endpoints, faults, flows
from responses_relay.api.outcome import Result
from responses_relay.exchange.exchange import Exchange
from responses_relay.recording.recorder import Recorder
from responses_relay.usage import build
from responses_relay.usage.facts import Report
from responses_relay.usage.prices import Prices
from responses_relay.usage.totals import Totals

logger = logging.getLogger(__name__)

SYNTHETIC, FAILED, RESENT, BREAK = ":no_entry_sign:", ":x:", ":repeat:", ":money_with_wings:"
_SAVERS = ("save_stream_file", "hardump", "store_streamed_bodies")


@dataclass(frozen=True)
class Finished:
    exchange: Exchange
    report: Report
    flow: http.HTTPFlow | None
    """The exchange as the client saw it, if a flow shows just that."""
    truncated: bool | None
    """Whether the flow's copy of a stream stops short. None if it has no copy."""


type Sink = Callable[[Finished], None]


def mark_for(report: Report) -> str:
    if report.decision.is_synthetic:
        return SYNTHETIC
    if report.outcome in (Result.FAILED, Result.INTERRUPTED):
        return FAILED
    if report.cache_break:
        return BREAK
    return RESENT if report.resent else ""


def annotate(flow: http.HTTPFlow, report: Report) -> None:
    """A comment or mark of the user's own stays."""
    flow.metadata["relay"] = report.plain()
    if not flow.comment or flow.comment.startswith("relay: "):
        flow.comment = f"{report.line()} [{report.conversation}]"
    if flow.marked in ("", SYNTHETIC, FAILED, RESENT, BREAK):
        flow.marked = mark_for(report)


def say(line: str) -> None:
    # mitmproxy's log handler raises on a character that the terminal's encoding lacks.
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    if encoding.lower() != "utf-8":
        line = line.replace("→", "->").encode(encoding, "backslashreplace").decode(encoding)
    logger.info(line)


class Reports:
    def __init__(self) -> None:
        self.totals = Totals()
        self.prices = Prices({})
        self.recorder: Recorder | None = None
        self.sinks: list[Sink] = [self._log, self._count, self._annotate, self._record]
        self._warned: set[str] = set()

    @property
    def wants_bodies(self) -> bool:
        """Whether anything will look at a stream once it has passed."""
        return bool(
            self.recorder or flows.has_ui() or any(getattr(ctx.options, o, 0) for o in _SAVERS)
        )

    def so_far(self, exchange: Exchange) -> Report:
        """For a UI, while the exchange runs."""
        return build.report_of(exchange)

    def add(
        self, exchange: Exchange, flow: http.HTTPFlow | None, truncated: bool | None = None
    ) -> Report:
        exchange.count()  # One that the relay answered itself has had no attempt.
        finished = Finished(exchange, build.report_of(exchange), flow, truncated)
        for sink in self.sinks:
            with faults.contained():
                sink(finished)
        return finished.report

    def _log(self, finished: Finished) -> None:
        say(f"{finished.report.line()} [{finished.report.conversation[-8:]}]")
        if finished.exchange.lost_history:
            logger.warning(f"relay: {build.LOST_HISTORY}")
        if build.stored_regardless(finished.exchange):
            self.warn_once(build.STORED_REGARDLESS)

    def _count(self, finished: Finished) -> None:
        self.totals.add(finished.report, finished.exchange.count())

    def _annotate(self, finished: Finished) -> None:
        if finished.flow:
            annotate(finished.flow, finished.report)
            if finished.truncated is not None:
                finished.flow.metadata["relay"]["truncated"] = finished.truncated

    def _record(self, finished: Finished) -> None:
        if self.recorder and finished.flow:
            self.recorder.add(finished.flow, finished.exchange.config.max_request)

    def record_other(self, flow: http.HTTPFlow, limit: int) -> None:
        """A request that is no exchange, but that a replayed client may make too."""
        if self.recorder and endpoints.worth_recording(flow.request.path):
            self.recorder.add(flow, limit)

    def warn_once(self, warning: str) -> None:
        if warning not in self._warned:
            self._warned.add(warning)
            logger.warning(f"relay: {warning}")

    def close(self, title: str) -> None:
        if self.recorder:
            self.recorder.close()
            self.recorder = None  # After a hot reload, exchanges that were open still end here.
        if self.totals.exchanges:
            say(f"{title}\n{self.totals.table()}\n\n{self.totals.conversations(self.prices)}")

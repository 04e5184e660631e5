"""Counting each exchange, holding it to the limits, and handing it to the sinks."""

import asyncio
import logging
import time
from functools import cached_property
from typing import TYPE_CHECKING

from mitmproxy import ctx, http

from responses_relay import flows
from responses_relay.api.errors import ApiError
from responses_relay.exchange.admission import Exchange
from responses_relay.exchange.record import Record
from responses_relay.proxy.log import is_logged, warn_now
from responses_relay.proxy.sinks.base import Finished, Sink
from responses_relay.proxy.sinks.flow import FlowSink
from responses_relay.proxy.sinks.log_lines import LogSink
from responses_relay.proxy.sinks.recording import RecordingSink
from responses_relay.proxy.sinks.totals import TotalsSink
from responses_relay.support import faults
from responses_relay.usage.conversations import CountedTurn, Place, Tracker
from responses_relay.usage.exchange_report import Report, report_of
from responses_relay.usage.findings import Finding
from responses_relay.usage.limits import Limiter
from responses_relay.usage.paid_calls import Billed
from responses_relay.usage.quota import USED_SUFFIX
from responses_relay.usage.tally import Rate, Tokens

if TYPE_CHECKING:
    from responses_relay.recording.recorder import Recorder

_LONGEST_WAIT = 240.0  # Codex gives up after five minutes.
_LOOK_AGAIN = 0.02
_WAITING = "the requests in flight may reach --max-cost, so new ones wait until those have ended."


class Reports:
    def __init__(self, title: str = "summary") -> None:
        self.tracker = Tracker(faults.report)
        self.log = LogSink()
        self.counts = TotalsSink(title)
        self.finder = self.counts.finder
        self.quota = self.counts.quota
        self.limits = Limiter(self.finder.loops, warn_now)
        self._waiting = asyncio.Lock()
        self.recording = RecordingSink()
        self._sinks: list[Sink] = [self.log, self.counts, FlowSink(), self.recording]
        self._has_attached_sink = False
        self._background_sinks: list[Sink] = [self.log, FlowSink(), self.recording]

    @property
    def recorder(self) -> "Recorder | None":
        return self.recording.recorder

    @cached_property
    def has_ui(self) -> bool:
        return flows.has_ui()

    @property
    def wants_bodies(self) -> bool:
        """Whether anything will look at a stream once it has passed."""
        if self.recorder or self.has_ui or saves_flows():
            return True
        return bool(getattr(ctx.options, "store_streamed_bodies", False))

    def attach(self, sink: Sink, sees_background: bool = False) -> None:
        """Add a sink. With `sees_background`, it also gets the start of a background turn."""
        if sink in self._sinks:
            return
        self._has_attached_sink = True
        self._sinks.append(sink)
        if sees_background:
            self._background_sinks.append(sink)

    def add_background(
        self, record: Record, place: Place, flow: http.HTTPFlow, truncated: bool | None
    ) -> None:
        """The exchange is logged and recorded now. Its turn is counted when the response ends."""
        uncounted = CountedTurn(place, 0, Rate(), (), Tokens(), record.ended, ())
        finished = Finished(record, uncounted, report_of(record, place, None), flow, truncated)
        for sink in self._background_sinks:
            with faults.contained():
                sink.add(finished)
        with faults.contained():
            self.limits.see_background(place, record)
        self.tracker.background.hold(
            record, lambda ended: self.add(ended, self.tracker.count(place, ended), None)
        )

    async def wait_for_costs(self) -> None:
        """Hold a request while those in flight may reach the limit on cost, so that they decide."""
        if not (self._waiting.locked() or self.limits.may_be_reached_in_flight):
            return
        deadline = time.monotonic() + _LONGEST_WAIT
        async with self._waiting:
            while self.limits.may_be_reached_in_flight and time.monotonic() < deadline:
                self.log.warn_once(_WAITING)
                await asyncio.sleep(_LOOK_AGAIN)

    def refusal(self, exchange: Exchange, place: Place) -> ApiError | None:
        if self.limits.is_on:
            return self.limits.refusal(exchange, place)
        self.limits.turns += exchange.is_turn  # A limit may be set later.
        return None

    def count(self, place: Place, record: Record) -> CountedTurn:
        """Count a turn against the limits, before its client can send the next request."""
        turn = self.tracker.count(place, record, is_over=False)
        if self.limits.is_on:
            with faults.contained():
                self.limits.see(turn, record)
        return turn

    def _findings_after(
        self, record: Billed, turn: CountedTurn, flow: http.HTTPFlow | None
    ) -> tuple[Finding, ...]:
        """Show a turn to the limits, the quota and the finder. Returns its findings."""
        try:
            if self.limits.is_on:
                self.limits.see(turn, record)
            is_live = flow is not None and not (flow.websocket or turn.replayed)
            if is_live and flow and flow.response and _reports_quota(flow.response):
                self.quota.see_headers(record.caller, flow.response.headers)
            if self._has_attached_sink or is_logged(logging.WARNING):
                return self.finder.add(turn, record)
        except Exception as error:
            faults.report(error)
        return ()

    def add(
        self,
        record: Billed,
        turn: CountedTurn,
        flow: http.HTTPFlow | None,
        truncated: bool | None = None,
    ) -> Report:
        report = report_of(record, turn.place, turn)
        findings = self._findings_after(record, turn, flow)
        finished = Finished(record, turn, report, flow, truncated, findings)
        for sink in self._sinks:
            try:
                sink.add(finished)
            except Exception as error:
                faults.report(error)
        return report

    def close(self) -> None:
        """Close the sinks in reverse, so that the recording is whole before the summary."""
        self.tracker.background.release_all()
        for sink in reversed(self._sinks):
            with faults.contained():
                sink.close()


def _reports_quota(response: http.Response) -> bool:
    """Whether a reply has quota headers. Few have, so this decodes none."""
    return USED_SUFFIX in b" ".join([name for name, _ in response.headers.fields]).lower()


def saves_flows() -> bool:
    """Whether mitmproxy itself writes flows to a file."""
    return any(getattr(ctx.options, name, None) for name in ("save_stream_file", "hardump"))

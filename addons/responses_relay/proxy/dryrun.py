"""The flows that mitmproxy reads from a file, as with `-r`. They go through a dry run."""

import logging

from mitmproxy import http

from responses_relay.proxy import side_recording
from responses_relay.proxy.compat import reading
from responses_relay.proxy.log import say, warn
from responses_relay.proxy.options.checks import file_being_read
from responses_relay.proxy.runtime import Runtime
from responses_relay.proxy.sinks.reports import Reports
from responses_relay.recording.dryrun import DryRun, DryRunOptions
from responses_relay.recording.turns import RecordedTurn
from responses_relay.support import faults
from responses_relay.support.text import counted
from responses_relay.usage.conversations import CountedTurn
from responses_relay.usage.paid_calls import Billed
from responses_relay.views import flow_notes

logger = logging.getLogger(__name__)


class FileFlows:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._reports = Reports("dry run")
        self._dry_run = DryRun(self._reports.tracker, self._finished, faults.report)
        self._count = 0
        self._has_own_account = False

    def begin(self) -> None:
        path = file_being_read()
        if path is None:
            return
        reading.hide_tracebacks()
        if path.is_file() and not path.stat().st_size:
            logger.error(f"relay: {path} is empty.")

    async def add(self, flow: http.HTTPFlow) -> None:
        self._count += 1
        # The text form keeps only those facts of a flow that a dry run cannot work out.
        self._has_own_account = "decision" in flow.metadata.get("relay", {})
        settings = self._runtime.settings
        limit = settings.base.max_request
        options = DryRunOptions(
            settings.config_for, limit, settings.retention, settings.bridge_idle
        )
        recorder = self._runtime.reports.recorder
        with faults.contained():
            await self._dry_run.feed(flow, options)
            if recorder and "relay" in flow.metadata:
                recorder.add(flow, limit)
            else:
                side_recording.record(self._runtime, flow)
        flow_notes.loaded(flow)

    def _finished(self, record: Billed, turn: CountedTurn, recorded: RecordedTurn) -> None:
        """Report a turn. A flow that the relay recorded keeps its account of what happened."""
        tally = turn.place.conversation.tally
        if turn.number == 1:
            tally.id = flow_notes.recorded_id(recorded.flow) or tally.id
        if self._has_own_account:
            self._reports.add(record, turn, None)
        else:
            noted = recorded.flow.metadata.get("relay", {})
            self._reports.add(record, turn, recorded.flow)
            if noted:
                recorded.flow.metadata["relay"] |= noted

    def end(self) -> None:
        reading.show_tracebacks()
        self._reports.tracker.background.release_all()
        if self._count and not self._reports.counts.totals.exchanges:
            say(f"relay: dry run: no API request in {counted(self._count, 'flow')}.")
        self._reports.counts.prices = self._runtime.reports.counts.prices
        self._reports.close()
        if self._dry_run.bodiless:
            lacking = counted(self._dry_run.bodiless, "flow")
            warn(
                f"the recording lacks the streamed bodies of {lacking}, "
                "so their outcomes, and any deltas that would follow them, are unknown. Record "
                "with relay_record, or with store_streamed_bodies=true."
            )
        self._start_afresh()

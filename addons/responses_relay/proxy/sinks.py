"""Where a finished exchange goes: to the log, the totals, its flow and the recording."""

import logging
import sys
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from mitmproxy import ctx, http

from responses_relay.api import faults, flows
from responses_relay.api.config import Api
from responses_relay.api.errors import ApiError
from responses_relay.api.outcome import Result
from responses_relay.api.text import inert
from responses_relay.exchange.admission import Exchange
from responses_relay.exchange.forms import NOT_RESENT
from responses_relay.exchange.record import FORWARDED, Decision, Record, Translation
from responses_relay.recording.recorder import Recorder
from responses_relay.usage.conversations import CountedTurn, Place, Tracker
from responses_relay.usage.facts import Report, Totals, report_of
from responses_relay.usage.findings import Finder, Finding, FindingKind
from responses_relay.usage.limits import Limiter
from responses_relay.usage.prices import Prices
from responses_relay.usage.quota import USED_SUFFIX, Quota
from responses_relay.usage.tally import Rate, Tokens
from responses_relay.views import summary

logger = logging.getLogger(__name__)

SYNTHETIC = ":no_entry_sign:"
FAILED = ":x:"
RESENT = ":repeat:"
BREAK = ":money_with_wings:"

_LOST_HISTORY = (
    "the upstream accepted a delta but counted fewer input tokens than for its parent, so that "
    "turn probably lost its history. Deltas are off for this caller."
)
_STORED_REGARDLESS = "the upstream was sent store=false, but answered store=true."
_NOT_FOUND = (
    "the upstream answered 404 to /responses. If it speaks only chat completions, "
    "set relay_chat=true."
)
_MOST_HOSTED_TOOLS = 32
_MOST_WARNINGS = 256
_MOST_IDS = 100
_SOCKET_IDS = flows.Slot[list[str]]("conversation_ids")


@dataclass(frozen=True, slots=True)
class Finished:
    record: Record
    turn: CountedTurn
    report: Report
    flow: http.HTTPFlow | None
    """The exchange as the client saw it, if a flow shows just that."""
    truncated: bool | None
    """Whether the flow's copy of a stream stops short. None if it has no copy."""
    findings: tuple[Finding, ...] = ()
    """Those that the turn began or added to."""


class Sink(Protocol):
    def add(self, finished: Finished) -> None: ...

    def close(self) -> None: ...


class LogSink:
    """One line for each exchange, and the warnings that it calls for."""

    def __init__(self) -> None:
        self._warned: set[str] = set()
        self._hosted_tools: set[str] = set()

    def add(self, finished: Finished) -> None:
        record = finished.record
        report = finished.report
        if is_logged(logging.INFO):
            whose = f"caller {record.caller.name}, {report.conversation[-8:]}"
            say(f"{report.line} [{report.brief}, {whose}]")
        if record.miss and record.miss.advice:
            self.warn_once(inert(record.caller.redact(record.miss.advice)))
        if record.lost_history:
            warn(_LOST_HISTORY)
        for finding in finished.findings:
            if finding.kind is FindingKind.LOOP and finding.is_new:
                warn_now(f"{finding} (conversation {report.conversation[-8:]})")
        if record.stored_regardless:
            self.warn_once(_STORED_REGARDLESS)
        if record.translation:
            self._name_hosted_tools(record, record.translation)
            for warning in record.translation.warnings:
                self.warn_once(inert(record.caller.redact(warning)))
        elif _lacks_endpoint(record, report):
            self.warn_once(_NOT_FOUND)
        for remark in record.remarks:
            if remark.startswith(NOT_RESENT):
                self.warn_once(inert(record.caller.redact(f"a request was {remark}")))

    def _name_hosted_tools(self, record: Record, translation: Translation) -> None:
        new = [name for name in translation.hosted if name not in self._hosted_tools]
        del new[_MOST_HOSTED_TOOLS - len(self._hosted_tools) :]
        if new:
            self._hosted_tools.update(new)
            names = inert(record.caller.redact(", ".join(new)))
            self.warn_once(f"a chat server runs no hosted tools, so left out: {names}.")

    def warn_once(self, warning: str) -> None:
        if warning not in self._warned and len(self._warned) < _MOST_WARNINGS:
            self._warned.add(warning)
            warn(warning)

    def close(self) -> None:
        pass


def _lacks_endpoint(record: Record, report: Report) -> bool:
    """A server that has the endpoint answers 404 too, for an unknown model or id."""
    if record.api is not Api.RESPONSES or record.decision is not Decision.WHOLE:
        return False
    if record.config.chat_fallback:
        return False
    knows_endpoint = (report.error_code or "").startswith(("model_", "previous_response_"))
    return report.why == "HTTP 404" and not knows_endpoint


class TotalsSink:
    """At its close, it logs a summary."""

    def __init__(self, title: str) -> None:
        self.totals = Totals()
        self.finder = Finder()
        self.quota = Quota()
        self.prices = Prices({})
        self._title = title

    def add(self, finished: Finished) -> None:
        self.totals.add(finished.report, finished.turn)

    def summary(self) -> str:
        title = f"relay: {self._title}"
        findings = self.finder.findings()
        return summary.render(title, self.totals, self.prices, findings, self.quota.line())

    def close(self) -> None:
        if self.totals.exchanges:
            say(self.summary())


class FlowSink:
    def add(self, finished: Finished) -> None:
        if finished.flow is None:
            return
        annotate(finished.flow, finished.report)
        if finished.truncated is not None:
            finished.flow.metadata["relay"]["truncated"] = finished.truncated

    def close(self) -> None:
        pass


class RecordingSink:
    def __init__(self) -> None:
        self.recorder: Recorder | None = None
        self._failure: str | None = None

    def use(self, recorder: Recorder | None) -> None:
        earlier = self.recorder
        self.recorder = recorder
        if earlier:
            earlier.close()
            self._failure = self._failure or earlier.failure

    def take_failure(self) -> str | None:
        """Why a flow is missing from a recording that has been closed since the last call."""
        failure = self._failure
        self._failure = None
        return failure

    def add(self, finished: Finished) -> None:
        if self.recorder and finished.flow:
            self.recorder.add(finished.flow, finished.record.config.max_request)

    def close(self) -> None:
        self.use(None)


class Reports:
    def __init__(self, title: str = "summary") -> None:
        self.tracker = Tracker(faults.report)
        self.log = LogSink()
        self.counts = TotalsSink(title)
        self.finder = self.counts.finder
        self.quota = self.counts.quota
        self.limits = Limiter(self.finder.loops, warn_now)
        self.recording = RecordingSink()
        self._sinks: list[Sink] = [self.log, self.counts, FlowSink(), self.recording]
        self._has_attached_sink = False
        self._background_sinks: list[Sink] = [self.log, FlowSink(), self.recording]

    @property
    def recorder(self) -> Recorder | None:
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
        """With `sees_background`, it also gets the exchange that begins a background turn."""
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
        self.tracker.background.hold(
            record, lambda ended: self.add(ended, self.tracker.count(place, ended), None)
        )

    def refusal(self, exchange: Exchange, place: Place) -> ApiError | None:
        if self.limits.is_on:
            return self.limits.refusal(exchange, place)
        self.limits.turns += exchange.is_turn  # A limit may be set later.
        return None

    def count(self, place: Place, record: Record) -> CountedTurn:
        """Call this before the client can send its next request, which a limit may refuse."""
        turn = self.tracker.count(place, record)
        if self.limits.is_on:
            with faults.contained():
                self.limits.see(turn, record)
        return turn

    def _watch(
        self, record: Record, turn: CountedTurn, flow: http.HTTPFlow | None
    ) -> tuple[Finding, ...]:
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
        record: Record,
        turn: CountedTurn,
        flow: http.HTTPFlow | None,
        truncated: bool | None = None,
    ) -> Report:
        report = report_of(record, turn.place, turn)
        finished = Finished(record, turn, report, flow, truncated, self._watch(record, turn, flow))
        for sink in self._sinks:
            try:
                sink.add(finished)
            except Exception as error:
                faults.report(error)
        return finished.report

    def close(self) -> None:
        """The recording is whole before the summary is logged."""
        self.tracker.background.release_all()
        for sink in reversed(self._sinks):
            with faults.contained():
                sink.close()


def _reports_quota(response: http.Response) -> bool:
    """Few replies do, and their headers need not be decoded to tell."""
    return USED_SUFFIX in b" ".join([name for name, _ in response.headers.fields]).lower()


def saves_flows() -> bool:
    """Whether mitmproxy itself writes flows to a file."""
    return any(getattr(ctx.options, name, None) for name in ("save_stream_file", "hardump"))


def annotate(flow: http.HTTPFlow, report: Report) -> None:
    """A comment or mark of the user's own stays."""
    flow.metadata["relay"] = report.plain()
    if not flow.comment or flow.comment.startswith("relay: "):
        flow.comment = report.comment + "".join(f" [{one}]" for one in _ids_on(flow, report))
    if flow.marked in ("", SYNTHETIC, FAILED, RESENT, BREAK):
        flow.marked = _mark_for(report)


def _ids_on(flow: http.HTTPFlow, report: Report) -> list[str]:
    """By these, `~comment` finds a conversation. A socket has the id of each one on it."""
    ids = [report.conversation]
    if flow.websocket:
        earlier = [one for one in _SOCKET_IDS.get(flow) or () if one != report.conversation]
        ids = [*earlier, *ids][-_MOST_IDS:]
        _SOCKET_IDS.set(flow, ids)
    return ids


def _mark_for(report: Report) -> str:
    if report.decision not in FORWARDED:
        return SYNTHETIC
    if report.outcome in (Result.FAILED, Result.INTERRUPTED):
        return FAILED
    if report.cache_break:
        return BREAK
    if report.resent:
        return RESENT
    return ""


def is_logged(level: int) -> bool:
    """Whether anything would show or keep a line of this level. Under `-q`, nothing does."""
    source: logging.Logger | None = logger
    while source:
        for handler in source.handlers:
            if handler.level <= level and _has_reader(handler):
                return True
        source = source.parent
    return False


def _has_reader(handler: logging.Handler) -> bool:
    """mitmproxy offers every line to every addon, for the sake of the old `add_log` hook."""
    if type(handler).__name__ != "LegacyLogEvents":
        return True
    return any(hasattr(addon, "add_log") for addon in ctx.master.addons.lookup.values())


def say(line: str) -> None:
    # mitmproxy's log handler raises on a character that the terminal's encoding lacks.
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    if encoding.lower() != "utf-8":
        line = line.replace("→", "->").encode(encoding, "backslashreplace").decode(encoding)
    logger.info(line)


def warn_now(warning: str) -> None:
    """For what a user of `run` must not learn only at its end."""
    logger.warning(f"relay: {warning}", extra={"urgent": True})


def warn(warning: str) -> None:
    logger.warning(f"relay: {warning}")

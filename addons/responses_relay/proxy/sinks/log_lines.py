"""The sink that logs each exchange, with the warnings that it calls for."""

import logging

from responses_relay.api.endpoints import Api
from responses_relay.exchange.forms import NOT_RESENT
from responses_relay.exchange.record import Decision, Record, Translation
from responses_relay.proxy.log import is_logged, say, warn, warn_now
from responses_relay.proxy.sinks.base import Finished
from responses_relay.support import faults, pacing, worker
from responses_relay.support.text import inert
from responses_relay.usage.conversations import Place
from responses_relay.usage.cut_prompts import CountedPrompt
from responses_relay.usage.exchange_report import Report
from responses_relay.usage.findings import Finding, FindingKind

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


class LogSink:
    """One line for each exchange, and the warnings that it calls for."""

    def __init__(self) -> None:
        self._warned: set[str] = set()
        self._hosted_tools: set[str] = set()
        self._cutting: set[tuple[str, str | None]] = set()
        """Each server and model that is known to cut prompts, or whose prompt is being read."""

    def add(self, finished: Finished) -> None:
        record = finished.record
        report = finished.report
        if is_logged(logging.INFO):
            whose = f"caller {record.caller.name}, {report.conversation[-8:]}"
            say(f"{report.line} [{report.brief}, {whose}]")
        if isinstance(record, Record):
            self._warn_of(record, report, finished.findings)
            self._look_for_cut(record, report, finished.turn.place)

    def _look_for_cut(self, record: Record, report: Report, place: Place) -> None:
        prompt = CountedPrompt.in_doubt(record, place)
        if prompt is None or len(self._cutting) >= _MOST_WARNINGS:
            return
        server = (record.caller.base_url, report.model)
        if server not in self._cutting:
            self._cutting.add(server)
            worker.start(self._warn_if_cut(prompt, server))

    async def _warn_if_cut(self, prompt: CountedPrompt, server: tuple[str, str | None]) -> None:
        with faults.contained():
            cut = await worker.run(prompt.cut, len(prompt.request.document.data) > pacing.PIECE)
            if cut:
                warn_now(f"{server[1] or 'the model'}: {cut}")
            else:
                self._cutting.remove(server)

    def _warn_of(self, record: Record, report: Report, findings: tuple[Finding, ...]) -> None:
        if record.miss and record.miss.advice:
            self.warn_once(inert(record.caller.redact(record.miss.advice)))
        if record.lost_history:
            warn(_LOST_HISTORY)
        for finding in findings:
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
    """Whether the reply says that the server has no `/responses`.

    A server that has the endpoint answers 404 too, for an unknown model or id.
    """
    if record.api is not Api.RESPONSES or record.decision is not Decision.WHOLE:
        return False
    if record.config.chat_fallback:
        return False
    knows_endpoint = (report.error_code or "").startswith(("model_", "previous_response_"))
    return report.why == "HTTP 404" and not knows_endpoint

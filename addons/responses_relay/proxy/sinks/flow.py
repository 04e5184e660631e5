"""The sink that gives a flow its metadata, its comment and its mark."""

from mitmproxy import http

from responses_relay import flows
from responses_relay.api.outcome import Result
from responses_relay.exchange.record import FORWARDED
from responses_relay.proxy.sinks.base import Finished
from responses_relay.usage.exchange_report import Report

SYNTHETIC = ":no_entry_sign:"
FAILED = ":x:"
RESENT = ":repeat:"
BREAK = ":money_with_wings:"
_MOST_IDS = 100
_SOCKET_IDS = flows.Slot[list[str]]("conversation_ids")


class FlowSink:
    def add(self, finished: Finished) -> None:
        if finished.flow is None:
            return
        annotate(finished.flow, finished.report)
        if finished.truncated is not None:
            finished.flow.metadata["relay"]["truncated"] = finished.truncated

    def close(self) -> None:
        pass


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

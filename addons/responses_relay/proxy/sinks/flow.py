"""The sink that gives a flow its metadata, its comment and its mark."""

from collections.abc import Iterator

from mitmproxy import http

from responses_relay import flows
from responses_relay.api.outcome import Result
from responses_relay.exchange.record import FORWARDED
from responses_relay.proxy import marks
from responses_relay.proxy.sinks.base import Finished
from responses_relay.recording import comments
from responses_relay.usage.exchange_report import Report
from responses_relay.views import flow_notes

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
    """Write a report into a flow's comment, metadata and marker.

    A note or mark of the user's own stays, and a socket keeps the marks of its earlier turns.
    """
    written = report.comment + "".join(f" [{one}]" for one in _ids_on(flow, report))
    flow.comment = comments.updated(flow.comment, flow_notes.own_comment(flow), written)
    flow_notes.note_comment(flow, written)
    flow.metadata["relay"] = report.plain()
    earlier = marks.marks_in(flow.marked)
    if earlier is not None:
        flow.marked = marks.marker_of([*_marks_for(report), *(earlier if flow.websocket else ())])


def annotate_own_reply(flow: http.HTTPFlow, status: int) -> None:
    """Mark a request that is no exchange as one that the relay has answered itself."""
    flow.marked = flow.marked or marks.SYNTHETIC
    flow.comment = flow.comment or f"relay: answered by the relay, HTTP {status}"


def _ids_on(flow: http.HTTPFlow, report: Report) -> list[str]:
    """The ids of the flow's conversations, by which `~comment` finds it. A socket has several."""
    ids = [report.conversation]
    if flow.websocket:
        earlier = [one for one in _SOCKET_IDS.get(flow) or () if one != report.conversation]
        ids = [*earlier, *ids][-_MOST_IDS:]
        _SOCKET_IDS.set(flow, ids)
    return ids


def _marks_for(report: Report) -> Iterator[str]:
    if report.decision not in FORWARDED:
        yield marks.SYNTHETIC
        return
    if report.outcome in (Result.FAILED, Result.INTERRUPTED):
        yield marks.FAILED
    if report.cache_break:
        yield marks.BREAK
    if report.resent:
        yield marks.RESENT

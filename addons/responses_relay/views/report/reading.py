"""A recording is read by a dry run in which the relay only looks on."""

from pathlib import Path
from typing import Any

from mitmproxy import http

from responses_relay import flows
from responses_relay.api.other_replies import NOT_THE_API, description_of
from responses_relay.config.values import Config
from responses_relay.exchange.record import Record
from responses_relay.exchange.services import raise_fault
from responses_relay.recording import files
from responses_relay.recording.dryrun import DryRun, DryRunOptions
from responses_relay.recording.turns import RecordedTurn
from responses_relay.storage.state.interface import Retention
from responses_relay.usage.conversations import CountedTurn, Tracker
from responses_relay.usage.exchange_report import report_of
from responses_relay.usage.paid_calls import Billed
from responses_relay.views import flow_notes
from responses_relay.views.report.contents import ReportContents, Trouble

_BUDGET = 32 * 1024**2
_LARGEST_BODY = 512 * 1024**2
# A stopped retry would hide the tokens of one that the recorded upstream did answer.
_CONFIG = Config(delta=False, failure_ttl=0, max_event=_LARGEST_BODY, max_request=_LARGEST_BODY)
_LOOKING_ON = DryRunOptions(lambda flow, body: _CONFIG, _LARGEST_BODY, Retention(0, 0), 0)


async def read_into(contents: ReportContents, path: Path, show: files.Show) -> int:
    """Returns how many flows lack their streamed reply. Raises `FlowFileError`."""

    def finished(record: Billed, turn: CountedTurn, recorded: RecordedTurn) -> None:
        output = _output_of(record, recorded) if isinstance(record, Record) else []
        trouble = _trouble_of(record, recorded) if isinstance(record, Record) else Trouble()
        recorded_id = flow_notes.recorded_id(recorded.flow)
        report = report_of(record, turn.place, turn)
        contents.add(turn, report, output, trouble, recorded_id)
        contents.explanation.add(record, turn, output, recorded)

    tracker = Tracker(raise_fault, _BUDGET)
    dry_run = DryRun(tracker, finished)
    empty_sockets = 0
    for flow in files.read(path, show):
        await dry_run.feed(flow, _LOOKING_ON)
        if _is_empty_socket(flow):
            empty_sockets += 1
    tracker.background.release_all()
    return dry_run.bodiless + empty_sockets


def _output_of(record: Record, recorded: RecordedTurn) -> list[Any]:
    """A reply's items. The record has too little of a chat reply, or a cut one."""
    is_whole = record.outcome is not None and record.outcome.answered
    return list(record.output) if record.output and is_whole else recorded.reply.output


def _trouble_of(record: Record, recorded: RecordedTurn) -> Trouble:
    """A failure's whole message, or else the body that came with its status."""
    if record.outcome is None or record.outcome.failure is None:
        return Trouble()
    message = record.outcome.failure.message
    is_other = record.outcome.why == NOT_THE_API
    if (recorded.status or 0) < 300 and not is_other:
        return Trouble(message)
    body = recorded.reply_body or b""
    text = body.decode(errors="replace")
    if is_other:
        return Trouble(message, text)
    if body.lstrip().startswith(b"<"):  # A gateway's own error page.
        return Trouble(description_of(body), text)
    return Trouble(message or text)


def _is_empty_socket(flow: http.HTTPFlow) -> bool:
    """As from a HAR, whose messages mitmproxy does not read."""
    is_upgraded = flow.response is not None and flow.response.status_code == 101
    return is_upgraded and not flow.websocket and flows.is_upgrade(flow.request)

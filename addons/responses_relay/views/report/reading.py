"""A recording is read by a dry run in which the relay only looks on."""

from pathlib import Path
from typing import Any

from mitmproxy import http

from responses_relay.api import assembly, flows, jsontext, sse
from responses_relay.api.config import Api, Config
from responses_relay.api.jsontext import Object
from responses_relay.api.observer import ResponsesObserver
from responses_relay.exchange.exchange import Exchange
from responses_relay.proxy.options.settings import Settings
from responses_relay.recording import files
from responses_relay.recording.dryrun import DryRun
from responses_relay.storage.state.interface import Retention
from responses_relay.usage.build import report_of
from responses_relay.usage.conversations import Tracker
from responses_relay.views.report.contents import ReportContents

_BUDGET = 32 * 1024**2
_LARGEST_BODY = 512 * 1024**2
# A stopped retry would hide the tokens of one that the recorded upstream did answer.
_LOOKING_ON = Settings(
    Config(delta=False, failure_ttl=0, max_event=_LARGEST_BODY, max_request=_LARGEST_BODY),
    routes=(),
    record=None,
    replay=None,
    replay_match="",
    replay_ignore=(),
    credential_headers=frozenset(),
    prices=None,
    state="",
    retention=Retention(0, 0),
    bridge_idle=0,
)


async def read_into(run: ReportContents, path: Path) -> int:
    """Returns how many flows lack their streamed reply. Raises `FlowFileError`."""

    def finished(exchange: Exchange, flow: http.HTTPFlow) -> None:
        turn = exchange.count()
        recorded_id = jsontext.string_at(flow.metadata.get("relay"), "conversation")
        run.add(turn, report_of(exchange), _output(exchange, flow, turn.ended), recorded_id)

    dry_run = DryRun(finished)
    dry_run.context.conversations = Tracker(dry_run.context.warn, _BUDGET)
    empty_sockets = 0  # As from a HAR, whose messages mitmproxy does not read.
    for flow in files.read(path):
        await dry_run.feed(flow, _LOOKING_ON)
        upgraded = flow.response is not None and flow.response.status_code == 101
        empty_sockets += upgraded and not flow.websocket and flows.is_upgrade(flow.request)
    return dry_run.bodiless + empty_sockets


def _output(exchange: Exchange, flow: http.HTTPFlow, ended: float) -> list[Any]:
    """The reply's items. Of a chat reply or an unfinished one, the observer has kept too little."""
    observer = exchange.observer
    if isinstance(observer, ResponsesObserver) and observer.response.get("output"):
        return observer.output() or []
    assemble = assembly.chat_messages if exchange.api is Api.CHAT else assembly.response_items
    return assemble(_events(exchange, flow, ended))


def _events(exchange: Exchange, flow: http.HTTPFlow, ended: float) -> list[Object]:
    if flow.websocket:
        during = (m for m in flow.websocket.messages if exchange.started <= m.timestamp <= ended)
        events = (jsontext.load_object(m.content) for m in during if not m.from_client)
        lane = exchange.request.fields.get("stream_id") if exchange.request else None
        return [event for event in events if event and event.get("stream_id") == lane]
    data = (flow.response and flows.body_of(flow.response, _LARGEST_BODY).data) or b""
    if whole := jsontext.load_object(data):
        return [whole]
    frames = (frame for frame in sse.Framer(len(data)).feed(data) if isinstance(frame, sse.Message))
    return [event for frame in frames if (event := jsontext.load_object(frame.data))]

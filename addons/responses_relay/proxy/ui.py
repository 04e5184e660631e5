"""Keeping a flow's view in mitmweb or the console up to date."""

from mitmproxy import http

from responses_relay.exchange.record import Record
from responses_relay.proxy.compat import mitmweb
from responses_relay.proxy.sinks.flow import annotate
from responses_relay.proxy.sinks.reports import saves_flows
from responses_relay.usage.conversations import Place
from responses_relay.usage.exchange_report import report_of
from responses_relay.views import flow_notes, socket_messages


def sending(flow: http.HTTPFlow, client: http.Request, record: Record, place: Place) -> None:
    annotate(flow, report_of(record, place, None))
    _note(flow, client, record, flow.request)


def reported(flow: http.HTTPFlow, record: Record) -> None:
    if flow.websocket and not saves_flows():  # A file is to get each message as it came.
        socket_messages.join_deltas(flow.websocket)
    _note(flow, flow.request, record, None)


def _note(
    flow: http.HTTPFlow, client: http.Request, record: Record, upstream: http.Request | None
) -> None:
    translated = None
    if record.translation:
        translated = record.translation.outgoing
    cache_key = record.config.cache_key
    flow_notes.note(flow, client, upstream=upstream, translated=translated, cache_key=cache_key)
    mitmweb.redraw(flow)

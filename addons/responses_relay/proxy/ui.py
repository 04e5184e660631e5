"""Keeping a flow's view in mitmweb or the console up to date."""

import asyncio

from mitmproxy import http

from responses_relay.exchange.record import Record
from responses_relay.proxy.compat import mitmweb
from responses_relay.proxy.compat.channel import CHANNEL
from responses_relay.proxy.sinks.flow import annotate
from responses_relay.proxy.sinks.reports import saves_flows
from responses_relay.usage.conversations import Place
from responses_relay.usage.exchange_report import report_of
from responses_relay.views import flow_notes, socket_messages


def sending(flow: http.HTTPFlow, client: http.Request, record: Record, place: Place) -> None:
    """Show in the flow how its request is being sent.

    The page is redrawn after the hook, once the flow has the client's request back.
    """
    annotate(flow, report_of(record, place, None))
    _note(flow, client if CHANNEL.get(flow) else flow.request, record)
    asyncio.get_running_loop().call_soon(mitmweb.redraw, flow)


def reported(flow: http.HTTPFlow, record: Record) -> None:
    if flow.websocket and not saves_flows():  # A file is to get each message as it came.
        socket_messages.join_deltas(flow.websocket)
    _note(flow, flow.request, record)
    mitmweb.redraw(flow)


def _note(flow: http.HTTPFlow, request: http.Request, record: Record) -> None:
    translated = record.translation.outgoing if record.translation else None
    flow_notes.note(flow, request, translated, record.config.cache_key)

"""Keeping credentials out of what mitmproxy itself prints: its flows and its log."""

import logging
import os.path

import mitmproxy
from mitmproxy import ctx, http
from mitmproxy.flow import Flow

from responses_relay import flows
from responses_relay.api import credentials
from responses_relay.proxy.compat import printing

_MITMPROXY = os.path.dirname(mitmproxy.__file__) + os.sep
_DETAIL_WITH_BODIES = 3
_LARGEST_BODY = 64 * 1024**2


def begin() -> None:
    printing.edit_flows_with(_redaction_for)
    for handler in logging.root.handlers:
        handler.addFilter(_redact_record)


def end() -> None:
    printing.print_flows_as_before()
    for handler in logging.root.handlers:
        handler.removeFilter(_redact_record)


def _redaction_for(flow: Flow) -> printing.PrintEdit:
    """An edit that hides this flow's credentials, also where a reply or an error quotes them."""
    found = _credentials_in(flow) if isinstance(flow, http.HTTPFlow) else []
    return lambda text: credentials.redacted_pieces(credentials.redacted_requests(text), found)


def _credentials_in(flow: http.HTTPFlow) -> list[str]:
    headers = flows.header_pairs(flow.request.headers)
    if flow.response:
        headers += flows.header_pairs(flow.response.headers)
    more = flows.credential_headers()
    return credentials.secrets(flow.request.path, headers, more, _printed_body(flow))


def _printed_body(flow: http.HTTPFlow) -> bytes:
    """The request's body or the socket's latest message, if mitmdump is to print it."""
    if ctx.options.flow_detail < _DETAIL_WITH_BODIES:
        return b""
    if flow.websocket and flow.websocket.messages:
        return flow.websocket.messages[-1].content
    return flows.body_of(flow.request, _LARGEST_BODY).data or b""


def _redact_record(record: logging.LogRecord) -> bool:
    """Hide the credentials in a log line of mitmproxy's own.

    mitmproxy quotes a request that it cannot read or replay. Other addons' lines are theirs.
    """
    if record.pathname.startswith(_MITMPROXY):
        more = flows.credential_headers()
        record.msg = credentials.redacted_requests(record.getMessage(), more)
        record.args = None
    return True

"""A reply in place of the HTML page that mitmproxy sends when an upstream has given none.

The flow still ends in its error, so it is logged and recorded as one with no reply.
"""

from mitmproxy import http
from mitmproxy.proxy.layers import http as layer

from responses_relay.flows import Slot

ERROR_REPLY = Slot[http.Response]("error_reply")
"""An addon may set it in the `error` hook."""


def in_place_of(event: layer.HttpEvent, flow: http.HTTPFlow) -> list[layer.HttpEvent]:
    """What to send a client that has had no head yet. Empty if this event should go itself."""
    reply = ERROR_REPLY.get(flow)
    is_page = (
        isinstance(event, layer.ResponseProtocolError) and event.code.http_status_code() == 502
    )
    if not (reply and is_page):
        return []
    if flow.request.is_http11:  # mitmproxy would give its next request the same error, untried.
        reply.headers["connection"] = "close"
    return [
        layer.ResponseHeaders(event.stream_id, reply),
        layer.ResponseData(event.stream_id, reply.raw_content or b""),
        layer.ResponseEndOfMessage(event.stream_id),
    ]

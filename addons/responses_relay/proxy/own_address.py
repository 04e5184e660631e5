"""Requests to a regular proxy that name the proxy itself, as when it is used as a base URL."""

import socket

from mitmproxy import http
from mitmproxy.proxy.mode_specs import RegularMode

from responses_relay.api.errors import ApiError

NO_UPSTREAM = ApiError(
    400,
    "The relay was used as a base URL, but it has no upstream, so it runs as a regular proxy. "
    "Start it with --mode reverse:URL, such as --mode reverse:https://api.openai.com, "
    "or as `responses-relay --upstream URL`.",
    "no_upstream",
)


def is_named_by(flow: http.HTTPFlow) -> bool:
    """Whether the request's host and port are those of the listener that it came to."""
    host, port = flow.client_conn.sockname[:2]
    if flow.request.port != port:
        return False
    return flow.request.host in (host, "localhost", socket.gethostname())


def leads_nowhere(flow: http.HTTPFlow) -> bool:
    """Whether mitmproxy would have to send this request to itself."""
    is_regular = isinstance(flow.client_conn.proxy_mode, RegularMode)
    return is_regular and not flow.is_replay and is_named_by(flow)

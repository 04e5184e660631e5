"""Telling a client in JSON why its upstream gave no reply, and what would cure that."""

import re

from mitmproxy import http

from responses_relay import flows
from responses_relay.api.errors import ApiError
from responses_relay.proxy import log
from responses_relay.proxy.compat.error_reply import ERROR_REPLY
from responses_relay.support.text import clip, inert

_TRUST = (
    "To trust its authority, add that to the system's store, or name its PEM file in "
    "SSL_CERT_FILE or CODEX_CA_CERTIFICATE."
)
_PROXY_LOGIN = (
    "Give the proxy's login in its URL, as in HTTPS_PROXY=http://USER:PASSWORD@HOST:PORT."
)
_LASTING = [
    (
        "Certificate verify failed: .*mismatch",
        "upstream_certificate",
        "Use a name that the server's certificate is made out to.",
    ),
    (
        "Certificate verify failed: .*(expired|not yet valid)",
        "upstream_certificate",
        "Check this machine's clock, or have the server's certificate renewed.",
    ),
    ("Certificate verify failed", "upstream_certificate", _TRUST),
    ("does not speak TLS", "upstream_unreachable", "Try http:// in place of https://."),
    ("refused HTTP CONNECT request: 407", "upstream_unreachable", _PROXY_LOGIN),
]
"""Failures that no retry cures: mitmproxy's words for each, our code, and the cure."""


class Unreachable:
    name = "relay-unreachable"

    def __init__(self) -> None:
        self._last_warning = ""

    def error(self, flow: http.HTTPFlow) -> None:
        if not (flow.live and flow.error and flow.response is None):
            return
        error = _error_for(flow, clip(flow.error.msg, 300).rstrip("."))
        if error.status == 400 and error.message != self._last_warning:
            self._last_warning = error.message
            log.warn(error.message.removeprefix("relay: "))
        is_codex_socket = flows.is_upgrade(flow.request) and flows.is_from_codex(flow.request)
        if error.status == 400 and is_codex_socket:  # It asks over HTTP at once, and shows that.
            error = ApiError(426, error.message, "use_http")
        ERROR_REPLY.set(flow, flows.error_response(error))


def _error_for(flow: http.HTTPFlow, cause: str) -> ApiError:
    """The client's error. A lasting failure is a 400, which alone keeps Codex from retrying."""
    request = flow.request
    place = f"{request.scheme}://{flows.authority(request.scheme, request.host, request.port)}"
    cure = "Check the URL, that the server runs, and whether it needs a proxy in HTTPS_PROXY."
    if flow.server_conn.via:
        place += f" through the proxy {flows.authority('', *flow.server_conn.via[1])}"
        cure = (
            f"Check the URL and the proxy. To go round the proxy, add {request.host} to NO_PROXY."
        )
    problem = inert(f"relay: no reply from {place}: {cause}.")
    for words, code, lasting_cure in _LASTING:
        if re.search(words, cause):
            return ApiError(400, f"{problem} {lasting_cure}", code)
    if not flow.server_conn.timestamp_start:  # It was never reached.
        problem += f" {cure}"
    return ApiError(502, problem, "upstream_unreachable", "api_error")

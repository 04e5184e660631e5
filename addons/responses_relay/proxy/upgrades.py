"""A client's request for a Responses WebSocket: sending it to HTTP instead, or accepting it here.

Status 426 is the one refusal after which Codex goes on over HTTP at once.
"""

from mitmproxy import ctx, http
from wsproto.utilities import generate_accept_token

from responses_relay import flows
from responses_relay.api.errors import ApiError
from responses_relay.exchange import busy
from responses_relay.exchange.socket_pauses import AFTER_TROUBLE
from responses_relay.proxy.compat.channel import CHANNEL
from responses_relay.proxy.runtime import Runtime
from responses_relay.proxy.sinks.flow import annotate_own_reply

_USE_HTTP = ApiError(426, "The relay cannot serve this WebSocket. Use HTTP.", "use_http")
_LEFT_TO_CLIENT = (101, 401, 407, 426, 429)


def answer(runtime: Runtime, flow: http.HTTPFlow) -> http.Response | ApiError | None:
    """The relay's own answer to an upgrade. None if this is no upgrade, or the upstream gets it."""
    if not flows.is_upgrade(flow.request):
        return None
    if runtime.player and not _can_replay(flow, runtime.player.has_sockets):
        return _USE_HTTP
    if runtime.offline:  # The relay serves it, whatever the upstream would have done.
        return _accept(flow)
    return _USE_HTTP if _needs_http(runtime, flow) else None


def _is_readable(request: http.Request) -> bool:
    """Whether mitmproxy would show the socket's messages to the hooks."""
    return bool(ctx.options.websocket) and request.headers.get("sec-websocket-version") == "13"


def _can_replay(flow: http.HTTPFlow, has_recorded_sockets: bool) -> bool:
    """Whether to replay on a socket. Codex is replayed over HTTP if it was recorded that way."""
    request = flow.request
    if not (_is_readable(request) and CHANNEL.get(flow) and "sec-websocket-key" in request.headers):
        return False
    return has_recorded_sockets or not flows.is_from_codex(request)


def _needs_http(runtime: Runtime, flow: http.HTTPFlow) -> bool:
    """Whether a socket to the upstream would escape an option, or keep Codex waiting again."""
    config = runtime.config_for(flow, None)
    must_read = config.store.fails_closed or runtime.reports.limits.is_on
    if config.chat or (must_read and not _is_readable(flow.request)):
        return True
    pause = runtime.services.socket_pauses.running(flows.caller_of(flow.request).digest)
    return bool(pause and pause.unanswered and flows.is_from_codex(flow.request))


def _accept(flow: http.HTTPFlow) -> http.Response | None:
    """The reply that opens a socket to the relay itself. None if our stream does not carry it."""
    channel = CHANNEL.get(flow)
    if channel is None:
        return None
    channel.has_upstream = False
    key = flow.request.headers.get("sec-websocket-key", "").encode(errors="replace")
    headers = http.Headers(
        upgrade="websocket", connection="Upgrade", sec_websocket_accept=generate_accept_token(key)
    )
    response = http.Response.make(101, b"", headers)
    del response.headers["content-length"]
    return response


def see_reply(runtime: Runtime, flow: http.HTTPFlow) -> None:
    """Turn an upstream's refusal of a socket into 426. Codex retries any other for seconds."""
    if not (flow.live and flow.response and flows.is_upgrade(flow.request)):
        return
    status = flow.response.status_code
    config = runtime.config_for(flow, None)
    # Codex would end its job at a 429. Over HTTP the relay can wait for the server.
    is_busy = config.retry and status in busy.STATUSES and flows.is_from_codex(flow.request)
    is_left_to_client = status in _LEFT_TO_CLIENT or 300 <= status < 400
    if is_busy or (config.chat_fallback and not is_left_to_client):
        flow.response = flows.error_response(_USE_HTTP)
        annotate_own_reply(flow, _USE_HTTP.status)


def see_error(runtime: Runtime, flow: http.HTTPFlow) -> None:
    """Pause the sockets of a caller that gave up waiting for one. Codex would try five more."""
    if flows.is_upgrade(flow.request) and not (flow.response or flow.client_conn.connected):
        caller = flows.caller_of(flow.request).digest
        runtime.services.socket_pauses.begin(caller, AFTER_TROUBLE, unanswered=True)

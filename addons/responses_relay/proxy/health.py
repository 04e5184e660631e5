"""`/_relay/health` and `/_relay/metrics`, on the relay's own listener."""

from mitmproxy import http
from mitmproxy.proxy.mode_specs import ReverseMode

from responses_relay import flows
from responses_relay.api import endpoints
from responses_relay.api.errors import ApiError
from responses_relay.api.jsontext import dumps
from responses_relay.proxy import own_address
from responses_relay.proxy.runtime import Runtime

_NO_EXTRA = ApiError(
    501,
    "/_relay/metrics needs the `metrics` extra of responses-relay.",
    "missing_extra",
    "server_error",
)
_NO_ROUTE = ApiError(404, "The relay serves GET /_relay/health and /_relay/metrics.", "not_found")


def is_asked_for(flow: http.HTTPFlow) -> bool:
    """Whether the request is for these routes, and not for another host's `/_relay/` path."""
    if not flow.request.path.startswith("/_relay/"):
        return False
    return isinstance(flow.client_conn.proxy_mode, ReverseMode) or own_address.is_named_by(flow)


def answer(runtime: Runtime, request: http.Request) -> http.Response:
    path = endpoints.bare_path(request.path)
    if request.method not in ("GET", "HEAD") or path not in _ROUTES:
        response = flows.error_response(_NO_ROUTE)
    else:
        response = _ROUTES[path](runtime)
    if request.method == "HEAD":
        response.raw_content = b""
    return response


def _state_is_up(runtime: Runtime) -> bool:
    local = runtime.services.local
    return not (runtime.services.notes.down or (local and local.guard.down))


def _health(runtime: Runtime) -> http.Response:
    """The reply of `/_relay/health`.

    It is 200 even while the state is down: requests still pass, and it is down for every relay.
    """
    state = "ok" if _state_is_up(runtime) else "unavailable"
    return flows.json_response(200, dumps({"status": "ok", "state": state}))


def _metrics(runtime: Runtime) -> http.Response:
    try:
        from responses_relay.proxy import metrics
    except ImportError:
        return flows.error_response(_NO_EXTRA)
    body = metrics.render(runtime.reports.counts.totals, _state_is_up(runtime))
    return http.Response.make(200, body, {"content-type": metrics.CONTENT_TYPE})


_ROUTES = {"/_relay/health": _health, "/_relay/metrics": _metrics}

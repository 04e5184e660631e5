"""`/_relay/health` and `/_relay/metrics`, on the relay's own listener."""

import socket

from mitmproxy import http
from mitmproxy.proxy.mode_specs import ReverseMode

from responses_relay.api import endpoints, flows
from responses_relay.api.errors import ApiError
from responses_relay.api.jsontext import dumps
from responses_relay.proxy.runtime import Runtime

_NO_EXTRA = ApiError(
    501,
    "/_relay/metrics needs the `metrics` extra of responses-relay.",
    "missing_extra",
    "server_error",
)
_NO_ROUTE = ApiError(404, "The relay serves GET /_relay/health and /_relay/metrics.", "not_found")


def _addressed_to_relay(flow: http.HTTPFlow) -> bool:
    """As a regular proxy, the relay leaves other hosts' `/_relay/` paths alone."""
    if isinstance(flow.client_conn.proxy_mode, ReverseMode):
        return True
    host, port = flow.client_conn.sockname[:2]
    names = (host, "localhost", socket.gethostname())
    return flow.request.port == port and flow.request.host in names


class HealthHooks:
    name = "relay-health"

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def request(self, flow: http.HTTPFlow) -> None:
        request = flow.request
        if flow.response or not (flow.live and request.path.startswith("/_relay/")):
            return
        if _addressed_to_relay(flow):
            path = endpoints.bare_path(request.path) if request.method in ("GET", "HEAD") else ""
            serve = {"/_relay/health": self._health, "/_relay/metrics": self._metrics}.get(path)
            flow.response = serve() if serve else flows.error_response(_NO_ROUTE)
            if request.method == "HEAD":
                flow.response.raw_content = b""

    def _state_up(self) -> bool:
        engine = self._runtime.engine
        return not (engine.notes.down or (engine.local and engine.local.guard.down))

    def _health(self) -> http.Response:
        """200 even while the state is down: requests still pass, and it is down for every relay."""
        health = {"status": "ok", "state": "ok" if self._state_up() else "unavailable"}
        return flows.json_response(200, dumps(health))

    def _metrics(self) -> http.Response:
        try:
            from responses_relay.proxy import metrics
        except ImportError:
            return flows.error_response(_NO_EXTRA)
        body = metrics.render(self._runtime.reports.totals, self._state_up())
        return http.Response.make(200, body, {"content-type": metrics.CONTENT_TYPE})

"""The addon that sends a request on a route to that route's upstream."""

from collections.abc import Callable

from mitmproxy import http

from responses_relay import flows
from responses_relay.api.errors import ApiError
from responses_relay.launch.child.proxies import ROUTE
from responses_relay.launch.child.upstream_url import parse_upstream
from responses_relay.launch.run.routes import PREFIX, RouteFiles
from responses_relay.proxy import log
from responses_relay.proxy.options.routes import CHAT_ONLY
from responses_relay.support.text import inert


class Router:
    name = "relay-router"

    def __init__(self, routes: RouteFiles, routed: Callable[[http.HTTPFlow, str], None]) -> None:
        """`routed` is told of each request that has an upstream, and of that upstream's path."""
        self._routes = routes
        self._routed = routed

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        request = flow.request
        if not request.path.startswith(PREFIX):
            return
        route, path = self._routes.find(request.path)
        request.path = path
        if route.refusal:
            refuse(flow, route.refusal)
            return
        try:
            upstream = parse_upstream(route.upstream)
        except ValueError as error:
            refuse(flow, f"Codex's base_url {error}")
            return
        request.scheme = upstream.scheme
        request.host = upstream.hostname or ""
        request.port = upstream.port or {"http": 80, "https": 443}[upstream.scheme]
        request.host_header = flows.authority(request.scheme, request.host, request.port)
        ROUTE.set(flow, route)
        CHAT_ONLY.set(flow, route.chat)
        self._routed(flow, upstream.path.rstrip("/"))


def refuse(flow: http.HTTPFlow, why: str) -> None:
    """Answer a request that has no upstream which the relay may send it to.

    Codex shows a 400 at once. After a 426 it leaves its socket, and asks over HTTP.
    """
    message = f"relay: {inert(why)}"
    error = ApiError(400, message, "no_upstream")
    if flows.is_upgrade(flow.request):
        error = ApiError(426, message, "use_http")
    log.warn(inert(why))
    flow.request.stream = False
    flow.response = flows.error_response(error)

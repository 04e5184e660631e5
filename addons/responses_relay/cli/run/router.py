"""The addon that sends a request on a route to that route's upstream."""

from collections.abc import Callable

from mitmproxy import http

from responses_relay.api import flows
from responses_relay.cli.child.refusal import refuse
from responses_relay.cli.child.serve import parse_upstream
from responses_relay.cli.run.routes import PREFIX, RouteFiles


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
        route, request.path = self._routes.find(request.path)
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
        self._routed(flow, upstream.path.rstrip("/"))

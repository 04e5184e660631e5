"""The relay of `responses-relay --upstream URL`: that of `run`, kept running for any client."""

import os
from collections.abc import Callable
from urllib.parse import SplitResult, parse_qsl, urlencode

from mitmproxy import ctx, http

from responses_relay import flows
from responses_relay.launch import client_settings
from responses_relay.launch.child.proxies import ParentProxy, check_proxy
from responses_relay.launch.noting_relays import Mark
from responses_relay.proxy import side_recording
from responses_relay.proxy.compat import servers
from responses_relay.support.text import inert


class StandingRelay:
    """The addon that prints the clients' settings, and readies each request for the upstream.

    Raises `OptionsError` if the upstream's proxy cannot be used.
    """

    name = "relay-standing"

    def __init__(self, upstream: SplitResult, show: Callable[[list[str]], object]) -> None:
        check_proxy(upstream)
        self._upstream = upstream
        self._base = upstream.path.rstrip("/")
        self._show = show
        self._proxy = ParentProxy()
        self._mark: Mark | None = None
        self.addons = [self._proxy]
        """mitmproxy runs the hooks of these too."""

    def running(self) -> None:
        runtime = ctx.master.addons.get("relay")
        if not (runtime and servers.addresses()):
            return
        host, port = servers.addresses()[0]
        address = flows.authority("http", "127.0.0.1" if host in ("0.0.0.0", "::") else host, port)
        upstream = self._upstream._replace(path=self._base, query="", fragment="")
        lines = [f"relay: upstream {upstream.geturl()}"]
        if runtime.settings.usage:
            self._mark = Mark(runtime.settings.usage, port)
            lines.append(f"relay: run {runtime.usage.run}, noted in {runtime.settings.usage}")
        lines += client_settings.lines(f"http://{address}{self._base}", upstream, os.environ)
        self._show([inert(line) for line in lines])

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        side_recording.include(flow, self._base)
        self._add_query(flow.request)
        self._proxy.choose_for(flow)

    def done(self) -> None:
        if self._mark:
            self._mark.remove()

    def _add_query(self, request: http.Request) -> None:
        """Add the upstream's query, which is not printed for clients since it may hold a key."""
        pairs = parse_qsl(self._upstream.query, keep_blank_values=True)
        missing = [(name, value) for name, value in pairs if name not in request.query]
        if missing:
            request.path += ("&" if "?" in request.path else "?") + urlencode(missing)

"""Sending each request through the proxy that its client would have used."""

import base64
import functools
import os
import urllib.request
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import SplitResult, unquote, urlsplit

from mitmproxy import connection, http
from mitmproxy.exceptions import OptionsError
from mitmproxy.net import server_spec

from responses_relay import flows
from responses_relay.launch import env_file
from responses_relay.launch.errors import UserError
from responses_relay.launch.proxy_choice import less_login, proxy_among, with_scheme
from responses_relay.launch.run.routes import UpstreamRoute
from responses_relay.portable import system_proxies
from responses_relay.proxy.outbound import PROXY_LOGIN

ROUTE = flows.Slot[UpstreamRoute]("route")
"""On a flow that came by a route, which says how its client would have reached the upstream."""


def proxy_for(upstream: SplitResult) -> str | None:
    """The URL of the proxy that the openai SDK would choose, with this process's variables."""
    return proxy_among(urllib.request.getproxies(), upstream)


@dataclass(frozen=True)
class _Hop:
    """A proxy as mitmproxy takes it, and its `user:password`, which may be empty."""

    via: server_spec.ServerSpec
    login: str


def _hop_through(url: str | None, upstream: SplitResult) -> _Hop | None:
    """Parse a proxy's URL. Raises `OptionsError`, rather than go round one that was asked for."""
    if not url:
        return None
    try:
        proxy = urlsplit(url)
        if proxy.scheme not in ("http", "https"):
            raise ValueError
        login, _, address = proxy.netloc.rpartition("@")
        return _Hop(server_spec.parse(f"{proxy.scheme}://{address}", "http"), unquote(login))
    except ValueError:
        raise OptionsError(
            f"the relay can use only an http:// or https:// proxy; set "
            f"{upstream.scheme.upper()}_PROXY to one, or add {upstream.hostname} to NO_PROXY"
        ) from None


@functools.lru_cache(64)
def _hop_to(scheme: str, netloc: str) -> _Hop | None:
    upstream = urlsplit(f"{scheme}://{netloc}")
    return _hop_through(proxy_for(upstream), upstream)


@functools.lru_cache(64)
def _hop_on_route(url: str, named: tuple[tuple[str, str], ...], home: str) -> _Hop | None:
    """A route's proxy. The route has no login, so that is looked up where Codex may have had it."""
    upstream = urlsplit(url)
    proxy = proxy_among(system_proxies.by_scheme() | dict(named), upstream)
    if not proxy:
        return None
    variables = dict(os.environ)
    with suppress(UserError):
        file = env_file.in_folder(Path(home))
        variables |= file.variables if file else {}
    known = [value for name, value in variables.items() if name.lower().endswith("_proxy")]
    with_login = {less_login(one): with_scheme(one) for one in known if "@" in one}
    return _hop_through(with_login.get(proxy, proxy), upstream)


def check_proxy(upstream: SplitResult) -> None:
    """Raises `OptionsError` if this upstream's proxy cannot be used."""
    _hop_to(upstream.scheme, upstream.netloc)


class ParentProxy:
    """The addon that logs in to the proxies which `choose_for` has chosen.

    It chooses for each request, since one relay may have several upstreams.
    """

    name = "relay-parent-proxy"

    def __init__(self) -> None:
        self._logins: dict[tuple[str, int], str] = {}

    def choose_for(self, flow: http.HTTPFlow) -> None:
        """Give the flow its proxy, if it has one. Raises `OptionsError` if that cannot be used."""
        request = flow.request
        route = ROUTE.get(flow)
        if route:
            hop = _hop_on_route(route.upstream, tuple(route.proxies.items()), route.home)
        else:
            address = flows.authority(request.scheme, request.host, request.port)
            hop = _hop_to(request.scheme, address)
        if not hop:
            return
        if hop.login:
            self._logins[hop.via[1]] = hop.login
            PROXY_LOGIN.set(flow, hop.login)
        # The present object is shared by all requests on the client's connection.
        flow.server_conn = connection.Server(address=(request.host, request.port), via=hop.via)

    def http_connect_upstream(self, flow: http.HTTPFlow) -> None:
        proxy = flow.server_conn.address
        if proxy in self._logins:
            encoded = base64.b64encode(self._logins[proxy].encode()).decode()
            flow.request.headers["proxy-authorization"] = f"Basic {encoded}"

"""The upstream's URL, and the proxy that the client would have used: HTTPS_PROXY and kin."""

import base64
import functools
import ipaddress
import urllib.request
from dataclasses import dataclass
from urllib.parse import SplitResult, unquote, urlsplit

from mitmproxy import connection, ctx, http
from mitmproxy.exceptions import OptionsError
from mitmproxy.net import server_spec

from responses_relay import flows
from responses_relay.config import parsers
from responses_relay.proxy.compat import servers


def parse_upstream(url: str) -> SplitResult:
    """The parts of an upstream's URL as a user gave it. Raises `ValueError` with what it takes."""
    parts = urlsplit(parsers.http_url(url) or "")
    try:
        server_spec.parse(parts.netloc, "http")
    except ValueError:
        raise ValueError("takes a URL with a valid host name") from None
    return parts


def _is_local(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified


def proxy_for(upstream: SplitResult) -> str | None:
    if _is_local(upstream.hostname or "") or urllib.request.proxy_bypass(upstream.netloc):
        return None
    proxies = urllib.request.getproxies()
    url = proxies.get(upstream.scheme) or proxies.get("all")
    if url and "://" not in url:
        return f"http://{url}"
    return url


@dataclass(frozen=True)
class _Hop:
    via: server_spec.ServerSpec
    login: str


@functools.lru_cache(64)
def _hop_to(scheme: str, netloc: str) -> _Hop | None:
    """Raises `OptionsError`, rather than go round a proxy that the user asked for."""
    upstream = urlsplit(f"{scheme}://{netloc}")
    url = proxy_for(upstream)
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
            f"{scheme.upper()}_PROXY to one, or add {upstream.hostname} to NO_PROXY"
        ) from None


def check_proxy(upstream: SplitResult) -> None:
    """Raises `OptionsError` if this upstream's proxy cannot be used."""
    _hop_to(upstream.scheme, upstream.netloc)


class ParentProxy:
    """Chooses for each request, since one relay may have several upstreams."""

    def __init__(self) -> None:
        self._logins: dict[tuple[str, int], str] = {}
        # In reverse mode, this addon would put a proxy's login in place of the client's key.
        if any("@" in url for url in urllib.request.getproxies().values()):
            servers.remove_upstream_auth()

    def choose_for(self, flow: http.HTTPFlow) -> None:
        """Raises `OptionsError` if this request's proxy cannot be used."""
        request = flow.request
        hop = _hop_to(request.scheme, flows.authority(request.scheme, request.host, request.port))
        if hop:
            self._use_login(hop)
            # The present object is shared by all requests on the client's connection.
            flow.server_conn = connection.Server(address=(request.host, request.port), via=hop.via)

    def _use_login(self, hop: _Hop) -> None:
        if not hop.login:
            return
        self._logins[hop.via[1]] = hop.login
        if ctx.options.upstream_auth != hop.login:  # The bridge reads this option.
            ctx.options.upstream_auth = hop.login

    def log_in(self, flow: http.HTTPFlow) -> None:
        proxy = flow.server_conn.address
        if proxy in self._logins:
            encoded = base64.b64encode(self._logins[proxy].encode()).decode()
            flow.request.headers["proxy-authorization"] = f"Basic {encoded}"

"""Reaching the upstream through the proxy that the client would have used: HTTPS_PROXY and kin."""

import base64
import ipaddress
import urllib.request
from urllib.parse import SplitResult, unquote, urlsplit

from mitmproxy import ctx, http
from mitmproxy.exceptions import OptionsError
from mitmproxy.net import server_spec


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
    return url and (url if "://" in url else f"http://{url}")


class ParentProxy:
    name = "relay-parent-proxy"

    def __init__(self, upstream: SplitResult) -> None:
        """Raises `OptionsError`, rather than go round a proxy that the user asked for."""
        self._via: server_spec.ServerSpec | None = None
        self._login = ""
        if not (url := proxy_for(upstream)):
            return
        try:
            proxy = urlsplit(url)
            if proxy.scheme not in ("http", "https"):
                raise ValueError
            login, _, address = proxy.netloc.rpartition("@")
            self._via = server_spec.parse(f"{proxy.scheme}://{address}", "http")
        except ValueError:
            raise OptionsError(
                f"the relay can use only an http:// or https:// proxy; set "
                f"{upstream.scheme.upper()}_PROXY to one, or add {upstream.hostname} to NO_PROXY"
            ) from None
        if login:
            # The bridge reads this option. mitmproxy's own addon for it would, in reverse mode,
            # put the login in place of the client's key.
            ctx.master.addons.remove(ctx.master.addons.get("upstreamauth"))
            self._login = ctx.options.upstream_auth = unquote(login)

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        if self._via:
            flow.server_conn.via = self._via

    def http_connect_upstream(self, flow: http.HTTPFlow) -> None:
        if self._login:
            login = base64.b64encode(self._login.encode()).decode()
            flow.request.headers["proxy-authorization"] = f"Basic {login}"

"""Which proxy a client takes to a server, by its variables and the system's settings."""

import ipaddress
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import SplitResult

type Proxies = Mapping[str, str]
"""As from `urllib.request.getproxies`: a URL under a scheme or `all`, and hosts under `no`."""


def proxy_among(proxies: Proxies, upstream: SplitResult) -> str | None:
    """The URL of this upstream's proxy. An upstream on this machine has none."""
    host = upstream.hostname or ""
    if _is_local(host) or is_listed(host, upstream.port, proxies.get("no", "")):
        return None
    url = proxies.get(upstream.scheme) or proxies.get("all")
    return with_scheme(url) if url else None


def with_scheme(proxy: str) -> str:
    return proxy if "://" in proxy else f"http://{proxy}"


def less_login(proxy: str) -> str:
    scheme, _, rest = with_scheme(proxy).partition("://")
    return f"{scheme}://{rest.rpartition('@')[2]}"


def is_listed(host: str, port: int | None, no_proxy: str) -> bool:
    """Whether a value of NO_PROXY has this host: by its name, a domain, a network or `*`."""
    entries = [entry.strip().lower() for entry in no_proxy.split(",")]
    return any(_covers(entry.removesuffix(f":{port}"), host) for entry in entries if entry)


def _covers(entry: str, host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip("[]"), strict=False)
    return entry == "*" or f".{host}".endswith(f".{entry.lstrip('*.')}")


def _is_local(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified

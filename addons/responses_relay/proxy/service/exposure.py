"""A warning at startup for each listener that other machines can reach."""

import ipaddress
from collections.abc import Iterable

from mitmproxy import ctx

from responses_relay import flows
from responses_relay.proxy.compat import servers
from responses_relay.proxy.log import warn
from responses_relay.support.text import inert


class Exposure:
    name = "relay-exposure"

    def running(self) -> None:
        advice = "To keep other machines out, end --mode with @127.0.0.1:PORT."
        warn_beyond_loopback("the relay", servers.addresses(), advice)
        if "web_host" in ctx.options:
            address = (ctx.options.web_host, ctx.options.web_port)
            warn_beyond_loopback("mitmweb's page", [address], "It shows the clients' keys.")


def warn_beyond_loopback(what: str, addresses: Iterable[tuple[str, int]], advice: str) -> None:
    exposed = set()
    for host, port in addresses:
        if not _is_loopback(host):
            exposed.add(flows.authority("", host or "*", port))
    if exposed:
        where = inert(" and ".join(sorted(exposed)))
        warn(f"{what} listens beyond loopback, at {where}. {advice}")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"

"""The relay's side of its ports: each leads to one upstream, and the first to none."""

from dataclasses import dataclass, field
from urllib.parse import urlsplit

from mitmproxy import ctx, http
from mitmproxy.addons.upstream_auth import UpstreamAuth
from mitmproxy.exceptions import OptionsError
from mitmproxy.proxy.mode_specs import ProxyMode

from responses_relay.cli import addresses
from responses_relay.cli.child.proxies import ParentProxy

_NO_UPSTREAM = (
    "the variables name different servers, or none that can be used, so there is no telling which "
    "one a request's key is for. Set OPENAI_BASE_URL and OPENAI_API_BASE to the one to use."
)


@dataclass(frozen=True)
class WithheldKey:
    key: str = field(repr=False)
    source: str
    servers: list[str] = field(repr=False)
    """The only ones that may be sent it."""


@dataclass
class Listener:
    origin: str
    bases: set[str] = field(default_factory=set)
    """The paths under which clients expect the API."""
    proxy: ParentProxy | None = None


class Listeners:
    def __init__(self, first_base: str) -> None:
        self.withheld: list[WithheldKey] = []
        self._first = Listener("", {first_base})
        self._by_mode: dict[ProxyMode, Listener] = {}
        # Each port has its own instead, since a proxy that cannot be used must not hinder replay.
        ctx.master.addons.remove(ctx.master.addons.get(ParentProxy.name))

    async def open(self, origin: str, base: str) -> int:
        """Returns the port. The `mode` option is of no use here: it takes port 0 only once."""
        try:  # The closing slash sets it apart from the first port's mode, whatever the origin.
            mode = ProxyMode.parse(f"reverse:{origin}/@127.0.0.1:0")
        except ValueError:
            raise OptionsError("its host name is not valid") from None
        servers = ctx.master.addons.get("proxyserver").servers
        if mode not in self._by_mode:
            if not await servers.update([*(server.mode for server in servers), mode]):
                raise OptionsError("the relay could not open a port")
            self._by_mode[mode] = Listener(origin)
        self._by_mode[mode].bases.add(base)
        port: int = servers[mode].listen_addrs[0][1]
        return port

    def base_of(self, flow: http.HTTPFlow) -> str | None:
        bases = [base for base in self._of(flow).bases if flow.request.path.startswith(f"{base}/")]
        return max(bases, key=len, default=None)

    def prepare(self, flow: http.HTTPFlow) -> None:
        """Before a request may go upstream. Raises `OptionsError` if it must not."""
        listener = self._of(flow)
        if listener is self._first:
            raise OptionsError(_NO_UPSTREAM)
        self._check_keys(flow)
        if not listener.proxy:
            listener.proxy = _proxy_to(listener.origin)
        listener.proxy.requestheaders(flow)

    def log_in_to_proxy(self, flow: http.HTTPFlow) -> None:
        proxy = self._of(flow).proxy
        if proxy:
            proxy.http_connect_upstream(flow)

    def _of(self, flow: http.HTTPFlow) -> Listener:
        return self._by_mode.get(flow.client_conn.proxy_mode, self._first)

    def _check_keys(self, flow: http.HTTPFlow) -> None:
        request = flow.request
        sent = {value.split()[-1] for value in request.headers.values() if value.strip()}
        sent.update(request.query.values())
        place = addresses.HostPort.at(request.host, request.port)
        for withheld in self.withheld:
            meant = filter(None, map(addresses.parse, withheld.servers))
            if withheld.key in sent and place not in [address.place for address in meant]:
                raise OptionsError(
                    f"{withheld.source} would have gone to {place}, though that file names another "
                    "server. Load the file before the test begins, as in conftest.py."
                )


def _proxy_to(origin: str) -> ParentProxy:
    """It expects to find mitmproxy's addon for logins, which an earlier one may have removed."""
    addons = ctx.master.addons
    was_removed = not addons.get("upstreamauth")
    if was_removed:
        addons.add(UpstreamAuth())
    try:
        return ParentProxy(urlsplit(origin))
    finally:
        if was_removed and addons.get("upstreamauth"):
            addons.remove(addons.get("upstreamauth"))

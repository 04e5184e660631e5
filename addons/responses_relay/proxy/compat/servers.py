"""What mitmproxy's own addons hold: its listeners, its authority and its TLS contexts."""

from contextlib import suppress

from mitmproxy import connection, ctx, tls
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.mode_specs import ProxyMode, ReverseMode


def addresses() -> list[tuple[str, int]]:
    """The host and the port of each listener."""
    return [address[:2] for address in ctx.master.addons.get("proxyserver").listen_addrs()]


async def listen(mode: ProxyMode) -> int | None:
    """Open one more listener, and give its port. The `mode` option takes port 0 only once."""
    servers = ctx.master.addons.get("proxyserver").servers
    modes = [server.mode for server in servers]
    if not await servers.update([*modes, mode]):
        return None
    port: int = servers[mode].listen_addrs[0][1]
    return port


def prepare_tls() -> None:
    """Have mitmproxy make and keep its context for each https upstream. Nothing is connected."""
    for mode in map(ProxyMode.parse, ctx.options.mode):
        if isinstance(mode, ReverseMode) and mode.scheme == "https":
            client = connection.Client(peername=("", 0), sockname=("", 0))
            upstream = connection.Server(address=mode.address)
            start = tls.TlsData(upstream, Context(client, ctx.options))
            with suppress(Exception):  # The first connection will name the cause.
                ctx.master.addons.get("tlsconfig").tls_start_server(start)


def authority() -> str:
    """The certificate that signs those of the listeners, as PEM."""
    certificate: bytes = ctx.master.addons.get("tlsconfig").certstore.default_ca.to_pem()
    return certificate.decode()

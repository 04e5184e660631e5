"""What mitmproxy's own addons hold: its listeners, its certificate authority and a proxy login."""

from mitmproxy import ctx
from mitmproxy.proxy.mode_specs import ProxyMode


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


def authority() -> str:
    """The certificate that signs those of the listeners, as PEM."""
    certificate: bytes = ctx.master.addons.get("tlsconfig").certstore.default_ca.to_pem()
    return certificate.decode()


def remove_upstream_auth() -> None:
    """Remove the addon that puts the `upstream_auth` option's login on requests."""
    ctx.master.addons.remove(ctx.master.addons.get("upstreamauth"))

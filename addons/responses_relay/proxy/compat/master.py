"""What the relay needs of mitmproxy's master: its addons, its log and its connections."""

import asyncio
import logging
from collections import defaultdict

from mitmproxy import connection, contentviews, ctx, hooks, http
from mitmproxy.proxy import server, server_hooks
from mitmproxy.proxy.layers import http as layer

_stock_make_stream = getattr(layer.HttpLayer, "make_stream", None)


def install_stream() -> str | None:
    """Have new flows carried by our stream. If it does not behave here as it should, say why."""
    try:
        from responses_relay.proxy.compat import check, stream

        setattr(layer.HttpLayer, "make_stream", stream.make_stream)  # noqa: B010
        problem = check.problem()
    except Exception as error:
        problem = f"{type(error).__name__}: {error}"
    if problem:
        uninstall_stream()
    return problem


def uninstall_stream() -> None:
    setattr(layer.HttpLayer, "make_stream", _stock_make_stream)  # noqa: B010


def add_first(addon: object) -> None:
    ctx.master.addons.chain.insert(0, ctx.master.addons.register(addon))


def remove_views(*kinds: type[contentviews.Contentview]) -> None:
    """Unregister these content views, for which mitmproxy has no call."""
    registered = getattr(contentviews.registry, "_by_name", {})
    for name, view in list(registered.items()):
        if isinstance(view, kinds):
            del registered[name]


def refresh(flow: http.HTTPFlow) -> None:
    """Have a UI show the flow as it is now."""
    ctx.master.addons.trigger(hooks.UpdateHook([flow]))


def handler_of(client: connection.Client) -> server.ConnectionHandler | None:
    """What carries a client's connection. A replayed request has none."""
    connections = getattr(ctx.master.addons.get("proxyserver"), "connections", {})
    handler: server.ConnectionHandler | None = connections.get(client.id)
    return handler


def allow_connections(client: connection.Client, most: int) -> None:
    """Let a client that has just connected have this many connections to one upstream at once."""
    handler = handler_of(client)
    if handler:
        handler.max_conns = defaultdict(lambda: asyncio.Semaphore(most))


async def before_connecting(flow: http.HTTPFlow, upstream: connection.Server) -> None:
    """Run `server_connect`, in which an addon may set the server's `error` or its address."""
    data = server_hooks.ServerConnectionHookData(upstream, flow.client_conn)
    await ctx.master.addons.trigger_event(server_hooks.ServerConnectHook(data))


def is_proxy() -> bool:
    """Whether this master can serve clients, as one in a test cannot."""
    return ctx.master.addons.get("proxyserver") is not None


def _addons_with_hook(hook: str) -> list[str]:
    """The names of the addons that have this hook, mitmproxy's own included."""
    return [name for name, addon in ctx.master.addons.lookup.items() if hasattr(addon, hook)]


def has_foreign_tls_hook() -> bool:
    """Whether an addon besides mitmproxy's and the relay's own sets up TLS towards servers."""
    return bool(set(_addons_with_hook("tls_start_server")) - {"tlsconfig", "relay-trust"})


def has_reader(handler: logging.Handler) -> bool:
    """Whether a log handler shows or keeps its lines.

    One of mitmproxy's only offers them to the addons that have the old `add_log` hook.
    """
    return type(handler).__name__ != "LegacyLogEvents" or bool(_addons_with_hook("add_log"))

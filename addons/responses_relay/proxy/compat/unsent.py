"""Bytes for clients that mitmproxy still holds after their flows have ended, and drops at exit."""

import asyncio
from weakref import WeakSet

from mitmproxy import connection, tls
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layers import http as layer

from responses_relay.proxy.compat import master


class Unsent:
    def __init__(self) -> None:
        # A transport that is being closed outlives its connection until it has written all.
        self._transports: WeakSet[asyncio.WriteTransport] = WeakSet()
        self._contexts: WeakSet[Context] = WeakSet()

    def watch_connection(self, client: connection.Client) -> None:
        handler = master.handler_of(client)
        writer = handler and handler.transports[client].writer
        if isinstance(writer, asyncio.StreamWriter):
            self._transports.add(writer.transport)

    def watch_http2(self, data: tls.TlsData) -> None:
        """Also watch HTTP/2's own buffers, which hold what the client's window has no room for."""
        if data.conn.alpn == b"h2":
            self._contexts.add(data.context)

    def remains(self) -> bool:
        if any(transport.get_write_buffer_size() for transport in self._transports):
            return True
        return any(_awaits_window(context) for context in self._contexts)


def _awaits_window(context: Context) -> bool:
    if not context.client.connected:
        return False
    for each in context.layers:
        if isinstance(each, layer.HttpLayer):
            server = each.connections.get(context.client)
            if isinstance(server, layer.Http2Server) and any(
                server.h2_conn.stream_buffers.values()
            ):
                return True
    return False

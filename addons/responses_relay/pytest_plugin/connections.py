"""Stopping what is bound for an upstream, and whose address could not be changed."""

import http.client
import sys
from typing import Any

import pytest

from responses_relay.cli.addresses import Place
from responses_relay.pytest_plugin.libraries import installed
from responses_relay.pytest_plugin.router import Router


def install(router: Router, patch: pytest.MonkeyPatch) -> None:
    _watch_new_connections(router)
    # These may use a connection that is already open, or one to a proxy.
    _watch_http_client(router, patch)
    _watch_websockets(router, patch)
    _watch_aiohttp_websockets(router, patch)


def _watch_new_connections(router: Router) -> None:
    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "socket.connect":
            _check(router, arguments[1])
        elif event == "socket.getaddrinfo":  # Only here is the host's name known.
            _check(router, arguments)

    sys.addaudithook(audit)


def _check(router: Router, address: Any) -> None:
    if not (router.is_active and isinstance(address, tuple) and len(address) >= 2):
        return
    host, port = address[:2]
    if isinstance(host, bytes):
        host = host.decode(errors="replace")
    if isinstance(host, str) and str(port).isdecimal():
        router.check_connection(Place.at(host, int(port)))


def _watch_http_client(router: Router, patch: pytest.MonkeyPatch) -> None:
    put_request = http.client.HTTPConnection.putrequest

    def check_first(connection: Any, method: str, url: str, *rest: Any, **options: Any) -> None:
        # A proxy is given the whole URL, unless there is a tunnel. It cannot reach the relay.
        whole_url = router.direct(url)
        if url.startswith("/"):
            host = connection._tunnel_host or connection.host
            port = connection._tunnel_port or connection.port
            whole_url = f"http://{Place(host, port)}{url}"
        router.check_request("a request", whole_url)
        put_request(connection, method, url, *rest, **options)

    patch.setattr(http.client.HTTPConnection, "putrequest", check_first)


def _watch_websockets(router: Router, patch: pytest.MonkeyPatch) -> None:
    def url_of(connection: Any) -> str:
        protocol = connection.protocol
        uri = getattr(protocol, "uri", None) or protocol.wsuri
        return f"ws://{Place(uri.host, uri.port)}{uri.path}"

    def watch(kind: Any) -> None:
        handshake = kind.handshake
        send = kind.send

        def checked_handshake(connection: Any, *arguments: Any, **options: Any) -> Any:
            router.check_request("a WebSocket", url_of(connection))
            return handshake(connection, *arguments, **options)

        def checked_send(connection: Any, *arguments: Any, **options: Any) -> Any:
            router.check_request("a message on a WebSocket", router.direct(url_of(connection)))
            return send(connection, *arguments, **options)

        patch.setattr(kind, "handshake", checked_handshake)
        patch.setattr(kind, "send", checked_send)

    for name in ("websockets.sync.client", "websockets.asyncio.client"):
        library = installed(name)
        if library:
            watch(library.ClientConnection)


def _watch_aiohttp_websockets(router: Router, patch: pytest.MonkeyPatch) -> None:
    aiohttp = installed("aiohttp")
    if not aiohttp:
        return

    def watch(name: str) -> None:
        send = getattr(aiohttp.ClientWebSocketResponse, name)

        def checked_send(socket: Any, *arguments: Any, **options: Any) -> Any:
            url = router.direct(str(socket._response.url))
            router.check_request("a message on a WebSocket", url)
            return send(socket, *arguments, **options)

        patch.setattr(aiohttp.ClientWebSocketResponse, name, checked_send)

    watch("send_str")
    watch("send_bytes")

"""Stopping what is bound for an upstream, and whose address could not be changed."""

import functools
import http.client
import inspect
import sys
from collections.abc import Callable
from typing import Any

import pytest

from ..portable.addresses import HostPort
from .libraries import installed
from .router import RequestRouter

_MESSAGE = "a message on a WebSocket"


def install(router: RequestRouter, patch: pytest.MonkeyPatch) -> None:
    watch = Watch(router, patch)
    sys.addaudithook(watch.audit)
    # These may use a connection that is already open, or one to a proxy.
    watch.before(http.client.HTTPConnection, "putrequest", watch.http_client_request)
    for name in ("websockets.sync.client", "websockets.asyncio.client"):
        websockets = installed(name)
        if websockets:
            watch.before(websockets.ClientConnection, "handshake", watch.websockets_handshake)
            watch.before(websockets.ClientConnection, "send", watch.websockets_message)
    aiohttp = installed("aiohttp")
    if aiohttp:
        for name in ("send_str", "send_bytes"):
            watch.before(aiohttp.ClientWebSocketResponse, name, watch.aiohttp_message)


class Watch:
    """Shows the router each connection, request and message that no other patch has moved."""

    def __init__(self, router: RequestRouter, patch: pytest.MonkeyPatch) -> None:
        self._router = router
        self._patch = patch

    def before(self, kind: type, name: str, check: Callable[..., None]) -> None:
        """`check` gets the method's arguments. An async method stays one, as mocks expect."""
        method = getattr(kind, name)

        def checked(*arguments: Any, **options: Any) -> Any:
            if self._router.is_active:
                check(*arguments, **options)
            return method(*arguments, **options)

        async def checked_async(*arguments: Any, **options: Any) -> Any:
            return await checked(*arguments, **options)

        if inspect.iscoroutinefunction(method):
            self._patch.setattr(kind, name, functools.wraps(method)(checked_async))
        else:
            self._patch.setattr(kind, name, functools.wraps(method)(checked))

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        place = None
        if event == "socket.connect":
            place = _place_of(arguments[1])
        elif event == "socket.getaddrinfo":  # Only here is the host's name known.
            place = _place_of(arguments)
            if place and place.host == "127.0.0.1":  # A test's own server may be about to listen.
                return
        if place:
            self._router.check_connection(place)

    def http_client_request(
        self, connection: Any, method: str, url: str, *_: Any, **__: Any
    ) -> None:
        # A proxy is given the whole URL, unless there is a tunnel. It cannot reach the relay.
        whole_url = self._router.direct(url)
        if url.startswith("/"):
            host = connection._tunnel_host or connection.host
            port = connection._tunnel_port or connection.port
            whole_url = f"http://{HostPort(host, port)}{url}"
        self._router.check_request("a request", whole_url)

    def websockets_handshake(self, connection: Any, *_: Any, **__: Any) -> None:
        self._router.check_request("a WebSocket", _url_of(connection))

    def websockets_message(self, connection: Any, *_: Any, **__: Any) -> None:
        self._router.check_request(_MESSAGE, _url_of(connection))

    def aiohttp_message(self, socket: Any, *_: Any, **__: Any) -> None:
        self._router.check_request(_MESSAGE, str(socket._response.url))


def _place_of(address: Any) -> HostPort | None:
    if not isinstance(address, tuple) or len(address) < 2:
        return None
    host, port = address[:2]
    if isinstance(host, bytes):
        host = host.decode(errors="replace")
    if isinstance(host, str) and str(port).isdecimal():
        return HostPort.at(host, int(port))
    return None


def _url_of(connection: Any) -> str:
    uri = connection.protocol.uri
    return f"ws://{HostPort(uri.host, uri.port)}{uri.path}"

"""Changing a request's address inside the HTTP libraries, just before it is sent.

Clients are never changed, so it does not matter who made one, or when, or what it has cached.
"""

import copy
import functools
import importlib
import inspect
import urllib.request
from types import ModuleType
from typing import Any

import pytest

from ..portable import addresses
from .router import RequestRouter
from .transports import Transports

_ROUTE_OPTIONS = ("ssl", "server_hostname", "proxy_ssl", "proxy_server_hostname", "host", "port")


def installed(name: str) -> ModuleType | None:
    """The library, if it is installed. A test might import it too late for it to be changed."""
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


def install(router: RequestRouter, patch: pytest.MonkeyPatch, config: pytest.Config) -> None:
    for httpx in filter(None, map(installed, ("httpx", "httpx2"))):
        transports = Transports(httpx)
        config.add_cleanup(transports.close)
        _change_httpx(httpx, transports, router, patch)
        _change_async_httpx(httpx, transports, router, patch)
    changes = [
        ("requests", _change_requests),
        ("aiohttp", _change_aiohttp),
        ("websockets.sync.client", _change_sync_websockets),
        ("websockets.asyncio.client", _change_async_websockets),
    ]
    for name, change in changes:
        library = installed(name)
        if library:
            change(library, router, patch)
    _change_urllib(router, patch)


def _moved(request: Any, url: str | None) -> Any:
    """A copy of an httpx request, with another address."""
    if not url:
        return request
    moved = copy.copy(request)
    vars(moved).update(vars(request))  # `copy` leaves out the body's stream.
    moved.url = type(request.url)(url)
    moved.headers = request.headers.copy()
    moved.headers["host"] = moved.url.netloc.decode()
    return moved


def _change_httpx(
    httpx: ModuleType, transports: Transports, router: RequestRouter, patch: pytest.MonkeyPatch
) -> None:
    """The way to the relay is below any mock transport, and the way back above any proxy."""
    send = httpx.Client.send
    handle = httpx.HTTPTransport.handle_request

    @functools.wraps(send)
    def send_directly(client: Any, request: Any, **options: Any) -> Any:
        return send(client, _moved(request, router.from_relay(str(request.url))), **options)

    @functools.wraps(handle)
    def handle_at_relay(transport: Any, request: Any) -> Any:
        url = router.to_relay(str(request.url))
        if url:
            to_relay = transports.take()
            response = handle(to_relay, _moved(request, url))
            transports.keep_after(response, to_relay)
            return response
        with router.leaving_alone(str(request.url)):
            return handle(transport, request)

    patch.setattr(httpx.Client, "send", send_directly)
    patch.setattr(httpx.HTTPTransport, "handle_request", handle_at_relay)


def _change_async_httpx(
    httpx: ModuleType, transports: Transports, router: RequestRouter, patch: pytest.MonkeyPatch
) -> None:
    send = httpx.AsyncClient.send
    handle = httpx.AsyncHTTPTransport.handle_async_request

    @functools.wraps(send)
    async def send_directly(client: Any, request: Any, **options: Any) -> Any:
        return await send(client, _moved(request, router.from_relay(str(request.url))), **options)

    @functools.wraps(handle)
    async def handle_at_relay(transport: Any, request: Any) -> Any:
        url = router.to_relay(str(request.url))
        if url:
            return await handle(transports.new_async(), _moved(request, url))
        with router.leaving_alone(str(request.url)):
            return await handle(transport, request)

    patch.setattr(httpx.AsyncClient, "send", send_directly)
    patch.setattr(httpx.AsyncHTTPTransport, "handle_async_request", handle_at_relay)


def _change_requests(
    requests: ModuleType, router: RequestRouter, patch: pytest.MonkeyPatch
) -> None:
    send = requests.adapters.HTTPAdapter.send

    @functools.wraps(send)
    def send_elsewhere(
        adapter: Any,
        request: Any,
        stream: bool = False,
        timeout: Any = None,
        verify: Any = True,
        cert: Any = None,
        proxies: Any = None,
    ) -> Any:
        relayed = router.to_relay(request.url)
        direct = router.from_relay(request.url)
        if relayed or direct:
            request = request.copy()
            request.url = relayed or direct
        if relayed:
            proxies = {}
        if direct:
            proxies = requests.utils.resolve_proxies(request, proxies)
        with router.leaving_alone(request.url):
            return send(adapter, request, stream, timeout, verify, cert, proxies)

    patch.setattr(requests.adapters.HTTPAdapter, "send", send_elsewhere)


def _change_aiohttp(aiohttp: ModuleType, router: RequestRouter, patch: pytest.MonkeyPatch) -> None:
    request = aiohttp.ClientSession._request

    @functools.wraps(request)
    async def request_elsewhere(session: Any, method: str, str_or_url: Any, **options: Any) -> Any:
        try:
            url = str(session._build_url(str_or_url))
        except ValueError:  # aiohttp has an error of its own for this.
            return await request(session, method, str_or_url, **options)
        relayed = router.to_relay(url)
        if relayed:
            options["proxy"] = None
            if getattr(session, "_default_proxy", None):
                router.check_request("a request through a session's proxy", router.direct(url))
        moved = relayed or router.from_relay(url)
        with router.leaving_alone(moved or url):
            return await request(session, method, moved or str_or_url, **options)

    patch.setattr(aiohttp.ClientSession, "_request", request_elsewhere)


def _change_sync_websockets(
    client: ModuleType, router: RequestRouter, patch: pytest.MonkeyPatch
) -> None:
    _change_socket_opener(client.reconnect, router, patch)  # `connect` makes one of these.


def _change_async_websockets(
    client: ModuleType, router: RequestRouter, patch: pytest.MonkeyPatch
) -> None:
    _change_socket_opener(client.connect, router, patch)


def _change_socket_opener(opener: Any, router: RequestRouter, patch: pytest.MonkeyPatch) -> None:
    connect = opener.__init__
    signature = inspect.signature(connect)

    @functools.wraps(connect)
    def connect_elsewhere(*arguments: Any, **options: Any) -> Any:
        call = signature.bind(*arguments, **options)
        url = call.arguments["uri"]
        if options.get("sock") is not None:
            return connect(*arguments, **options)
        relayed = router.to_relay(url)
        call.arguments["uri"] = relayed or router.from_relay(url) or url
        given = call.kwargs
        if relayed:
            given = {key: value for key, value in given.items() if key not in _ROUTE_OPTIONS}
            given["proxy"] = None
        return connect(*call.args, **given)

    patch.setattr(opener, "__init__", connect_elsewhere)


def _change_urllib(router: RequestRouter, patch: pytest.MonkeyPatch) -> None:
    open_url = urllib.request.OpenerDirector.open

    @functools.wraps(open_url)
    def open_elsewhere(opener: Any, fullurl: Any, *arguments: Any, **options: Any) -> Any:
        url = getattr(fullurl, "full_url", fullurl)
        moved = router.to_relay(url) or router.from_relay(url) or url
        if isinstance(fullurl, str):
            fullurl = moved
        elif addresses.parse(moved) != addresses.parse(url):
            fullurl = copy.copy(fullurl)
            fullurl.full_url = moved
            fullurl.unredirected_hdrs = fullurl.unredirected_hdrs.copy()
            fullurl.unredirected_hdrs.pop("Host", None)
        with router.leaving_alone(moved):
            return open_url(opener, fullurl, *arguments, **options)

    patch.setattr(urllib.request.OpenerDirector, "open", open_elsewhere)

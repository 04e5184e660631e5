"""Opening an upstream WebSocket the way mitmproxy would reach that upstream."""

import asyncio
import functools
import ssl
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import certifi
from mitmproxy import connection, ctx, http
from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.extensions.permessage_deflate import ClientPerMessageDeflateFactory

from responses_relay import flows
from responses_relay.api.endpoints import SOCKET_BETA
from responses_relay.delta.pool import MOST_SOCKETS
from responses_relay.exchange.bridge import Link, NoSocket
from responses_relay.exchange.socket_headers import ABOUT_THIS_HOP
from responses_relay.proxy import outbound
from responses_relay.proxy.bridge.link import WebSocketLink
from responses_relay.proxy.compat import master
from responses_relay.support import worker
from responses_relay.support.websocket_client import Connect

# mitmproxy's settings for TLS towards a server that the bridge cannot apply, with the values of
# each that it need not.
_OTHER_TLS_OPTIONS = {
    "ciphers_server": (None, ""),
    "tls_ecdh_curve_server": (None, ""),
    "tls_version_server_max": ("UNBOUNDED", "TLS1_3"),
}


@functools.lru_cache(8)
def _tls(
    insecure: bool, ca: str | None, ca_dir: str | None, system: bool, cert: str | None, floor: str
) -> ssl.SSLContext:
    if not (ca or ca_dir):
        ca = certifi.where()
    context = outbound.tls_context(ca, ca_dir, system)
    if insecure:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    if floor == "TLS1_3":
        context.minimum_version = ssl.TLSVersion.TLSv1_3
    if cert:
        context.load_cert_chain(cert)
    return context


def _tls_for(host: str) -> ssl.SSLContext:
    options = ctx.options
    return _tls(
        options.ssl_insecure,
        options.ssl_verify_upstream_trusted_ca,
        options.ssl_verify_upstream_trusted_confdir,
        bool(outbound.TRUSTS_SYSTEM.get(ctx.master)),
        _client_certificate(host),
        options.tls_version_server_min,
    )


def _unapplied_tls_setting() -> str | None:
    """The name of an option or an addon that has a say in mitmproxy's TLS, and none in ours."""
    for name, harmless in _OTHER_TLS_OPTIONS.items():
        if getattr(ctx.options, name) not in harmless:
            return name
    return "an addon's tls_start_server" if master.has_foreign_tls_hook() else None


def most_sockets() -> int:
    """How many sockets the bridge may keep. Most of the files that may be open are left to HTTP."""
    try:
        import resource
    except ImportError:  # Windows has no such limit.
        return MOST_SOCKETS
    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return MOST_SOCKETS if files == resource.RLIM_INFINITY else min(MOST_SOCKETS, files // 4)


def prepare() -> None:
    """Load the authorities before the first socket needs them, which takes about a round trip.

    Nothing waits for it, since OpenSSL lets other threads run meanwhile.
    """
    threading.Thread(target=_load_authorities, name="relay-authorities").start()


def _load_authorities() -> None:
    with suppress(OSError):  # The first dial will name the cause.
        _tls_for("")


def _client_certificate(host: str) -> str | None:
    if not ctx.options.client_certs:
        return None
    path = Path(ctx.options.client_certs).expanduser()
    if path.is_dir():
        path /= f"{host}.pem"
    if path.is_file():
        return str(path)
    return None


class FlowDialer:
    def __init__(self, flow: http.HTTPFlow) -> None:
        self._flow = flow
        self._server: connection.Server | None = None

    async def is_allowed(self) -> bool:
        """Other addons may forbid the connection, or change where it goes."""
        flow = self._flow
        address = (flow.request.host, flow.request.port)
        if flow.server_conn.via:
            address = flow.server_conn.via[1]
        self._server = connection.Server(address=address)
        await master.before_connecting(flow, self._server)
        return not self._server.error

    async def dial(self, largest_event: int, within: float, late: Callable[[Link], None]) -> Link:
        opening = asyncio.create_task(self._connect(largest_event))
        try:
            return await asyncio.wait_for(asyncio.shield(opening), within)
        except TimeoutError:
            worker.start(_hand_over(opening, late))
            raise NoSocket("no answer within a second", timed_out=True) from None
        except asyncio.CancelledError:
            worker.start(_hand_over(opening, late))
            raise

    async def _connect(self, largest_event: int) -> Link:
        unapplied = _unapplied_tls_setting()
        if unapplied:
            raise NoSocket(f"it cannot apply {unapplied}", for_good=True)
        request = self._flow.request
        scheme = {"https": "wss"}.get(request.scheme, "ws")
        host = request.host_header or flows.authority(request.scheme, request.host, request.port)
        deflate = ClientPerMessageDeflateFactory(compress_settings={"level": 1, "memLevel": 5})
        try:
            socket = await Connect(
                f"{scheme}://{host}{request.path}",
                additional_headers=_headers(request),
                user_agent_header=None,
                extensions=[deflate],
                max_size=largest_event,
                ping_timeout=None,  # A slow client stops us reading, and then no pong is seen.
                close_timeout=1,
                **self._route(),
            )
        except InvalidStatus as error:
            status = error.response.status_code
            raise NoSocket(f"HTTP {status}", for_good=status < 500 and status != 429) from None
        except (OSError, ValueError, WebSocketException) as error:
            raise NoSocket(type(error).__name__) from None
        return WebSocketLink(socket)

    def _route(self) -> dict[str, Any]:
        assert self._server and self._server.address
        request = self._flow.request
        via = self._flow.server_conn.via
        host, port = self._server.address[:2]
        route: dict[str, Any] = {"proxy": None}  # Or the library would read the environment's.
        if request.scheme == "https":
            route["ssl"] = _tls_for(request.pretty_host)
        if via is None:
            return route | {"host": host, "port": port, "local_addr": self._server.sockname}
        route["proxy"] = f"{via[0]}://{_proxy_login(self._flow)}{flows.authority('', host, port)}"
        if via[0] == "https":
            route["proxy_ssl"] = _tls_for(host)
        return route


async def _hand_over(opening: Awaitable[Link], late: Callable[[Link], None]) -> None:
    with suppress(NoSocket):
        late(await opening)


def _headers(request: http.Request) -> list[tuple[str, str]]:
    headers = [
        (name, value)
        for name, value in flows.header_pairs(request.headers)
        if not ABOUT_THIS_HOP.fullmatch(name.lower())
    ]
    if "responses_websockets" not in request.headers.get("openai-beta", ""):
        headers.append(("OpenAI-Beta", SOCKET_BETA))
    return headers


def _proxy_login(flow: http.HTTPFlow) -> str:
    login = outbound.PROXY_LOGIN.get(flow) or ctx.options.upstream_auth or ""
    user, _, password = login.partition(":")
    if not user:
        return ""
    return f"{quote(user, '')}:{quote(password, '')}@"

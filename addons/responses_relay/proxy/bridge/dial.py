"""Opening an upstream WebSocket the way mitmproxy would reach that upstream."""

import functools
import logging
import ssl
from pathlib import Path
from typing import Any
from urllib.parse import quote

import certifi
from mitmproxy import connection, ctx, http
from websockets.asyncio.client import ClientConnection, connect
from websockets.extensions.permessage_deflate import ClientPerMessageDeflateFactory

from responses_relay.api import flows
from responses_relay.proxy.compat import master

_BETA = "responses_websockets=2026-02-06"  # The ChatGPT backend asks for it.
_ABOUT_THIS_HOP = frozenset(
    {"accept", "accept-encoding", "connection", "expect", "host", "keep-alive", "te", "trailer"}
    | {"transfer-encoding", "upgrade"}
)
# At debug level, which mitmweb shows, the library logs the handshake's credentials.
_SILENT = logging.Logger("relay-bridge", logging.CRITICAL + 1)


class _Connect(connect):
    def process_redirect(self, exc: Exception) -> Exception | str:
        """Following one would hand the caller's keys to another host."""
        return exc


@functools.lru_cache(8)
def _tls(
    insecure: bool, ca: str | None, ca_dir: str | None, cert: str | None, floor: str
) -> ssl.SSLContext:
    context = ssl.create_default_context(
        cafile=ca or (None if ca_dir else certifi.where()), capath=ca_dir
    )
    if insecure:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if floor == "TLS1_3":
        context.minimum_version = ssl.TLSVersion.TLSv1_3
    if cert:
        context.load_cert_chain(cert)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # mitmproxy does not ask for it either.
    return context


def _tls_for(host: str) -> ssl.SSLContext:
    options = ctx.options
    cert = Path(options.client_certs).expanduser() if options.client_certs else None
    if cert and cert.is_dir():
        cert /= f"{host}.pem"
    return _tls(
        options.ssl_insecure,
        options.ssl_verify_upstream_trusted_ca,
        options.ssl_verify_upstream_trusted_confdir,
        str(cert) if cert and cert.is_file() else None,
        options.tls_version_server_min,
    )


async def server_for(flow: http.HTTPFlow) -> connection.Server | None:
    """Where this flow's connection goes, as other addons see to it. None if one forbids it."""
    request, via = flow.request, flow.server_conn.via
    server = connection.Server(address=via[1] if via else (request.host, request.port))
    await master.before_connecting(flow, server)
    return None if server.error else server


async def dial(flow: http.HTTPFlow, server: connection.Server, largest: int) -> ClientConnection:
    request = flow.request
    headers = [
        (name, value)
        for name, value in flows.header_pairs(request.headers)
        if name.lower() not in _ABOUT_THIS_HOP
        and not name.lower().startswith(("content-", "proxy-", "sec-websocket-"))
    ]
    if "responses_websockets" not in request.headers.get("openai-beta", ""):
        headers.append(("OpenAI-Beta", _BETA))
    secure = request.scheme == "https"
    route: dict[str, Any] = {"proxy": None}  # Or the library would read the environment's.
    if secure:
        route["ssl"] = _tls_for(request.pretty_host)
    assert server.address
    host, port = server.address[:2]
    if flow.server_conn.via:
        scheme = flow.server_conn.via[0]
        user, _, password = (ctx.options.upstream_auth or "").partition(":")
        login = f"{quote(user, '')}:{quote(password, '')}@" if user else ""
        route["proxy"] = f"{scheme}://{login}{flows.authority('', host, port)}"
        if scheme == "https":
            route["proxy_ssl"] = _tls_for(host)
    else:
        route |= {"host": host, "port": port, "local_addr": server.sockname}
    named = request.host_header or flows.authority(request.scheme, request.host, request.port)
    return await _Connect(
        f"{'wss' if secure else 'ws'}://{named}{request.path}",
        additional_headers=headers,
        user_agent_header=None,
        extensions=[ClientPerMessageDeflateFactory(compress_settings={"level": 1, "memLevel": 5})],
        max_size=largest,
        ping_timeout=None,  # A slow client stops us reading, and then no pong is seen.
        close_timeout=1,
        logger=_SILENT,
        **route,
    )

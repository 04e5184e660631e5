"""Having the relay trust the authorities that its clients trust, and no others."""

import os
import ssl
import tempfile
import time
from functools import partial
from pathlib import Path

from mitmproxy import ctx, http, tls
from OpenSSL import SSL, crypto

from responses_relay.launch.authorities import Authorities
from responses_relay.launch.child.proxies import ROUTE
from responses_relay.launch.codex.interception import outside_any_run
from responses_relay.proxy import log, outbound
from responses_relay.proxy.compat import system_store
from responses_relay.proxy.compat.options import is_unset
from responses_relay.support.lru import Lru
from responses_relay.support.text import inert

_FILE_OPTION = "ssl_verify_upstream_trusted_ca"
_FOLDER_OPTION = "ssl_verify_upstream_trusted_confdir"
_ANSWER_SECONDS = 300
"""How long the system's answer holds. Codex connects anew for each turn."""


class Trust:
    """Gives mitmproxy one file with all the authorities, unless its user has given it one."""

    name = "relay-trust"

    def __init__(self) -> None:
        self._authorities = _of_this_process()
        self._unwritten = ""
        """Why mitmproxy could not be given the file. That matters only to a server with TLS."""
        self._last_named: dict[str, str] | None = None
        self._folder = tempfile.TemporaryDirectory(prefix="relay-authorities-")
        self._accepted: Lru[tuple[str, tuple[bytes, ...]], float] = Lru(64)
        if not is_unset(_FOLDER_OPTION):
            self._authorities = Authorities(self._authorities.named, has_system=False)
        self._apply()

    def running(self) -> None:
        for problem in self._authorities.problems():
            log.warn(f"{inert(problem)}.")

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        """Trust a route's authorities too. A script or `.env` may have given Codex others."""
        route = ROUTE.get(flow)
        if not (route and route.upstream.startswith("https:")):
            return
        if route.authorities == self._last_named:
            return
        self._last_named = route.authorities
        wider = self._authorities | Authorities.of(route.authorities, for_codex=True)
        if wider != self._authorities:
            self._authorities = wider
            self._apply()

    def tls_start_server(self, data: tls.TlsData) -> None:
        connection = data.ssl_conn
        if connection is None or ctx.options.ssl_insecure:
            return
        if self._unwritten:
            log.warn(f"cannot write the trusted authorities to a file: {self._unwritten}.")
        store = connection.get_context().get_cert_store()
        if store:  # For the SDK and Codex, a trusted authority need be no root.
            store.set_flags(crypto.X509StoreFlags.PARTIAL_CHAIN)
        if outbound.TRUSTS_SYSTEM.get(ctx.master) and system_store.is_a_service():
            connection.set_verify(SSL.VERIFY_PEER, partial(self._verify, data.conn.sni or ""))

    def done(self) -> None:
        self._folder.cleanup()

    def _apply(self) -> None:
        pem = self._authorities.pem()
        outbound.TRUSTS_SYSTEM.set(ctx.master, self._authorities.has_system)
        file = self._written(pem) if pem else None
        if file:
            ctx.options.update(**{_FILE_OPTION: file})
        elif is_unset(_FOLDER_OPTION):  # With neither, it would trust the public authorities.
            ctx.options.update(**{_FOLDER_OPTION: self._folder.name})

    def _written(self, pem: bytes) -> str | None:
        """A new file with these contents, since mitmproxy loads each name once."""
        try:
            descriptor, file = tempfile.mkstemp(".pem", dir=self._folder.name)
            with open(descriptor, "wb") as opened:
                opened.write(pem)
        except OSError as error:
            self._unwritten = f"{error.strerror}, in {inert(tempfile.gettempdir())}"
            return None
        self._unwritten = ""
        return file

    def _verify(
        self, host: str, connection: SSL.Connection, _: crypto.X509, error: int, depth: int, ok: int
    ) -> bool:
        """What OpenSSL refuses, the system may accept. It judges the whole chain and the host."""
        if ok:
            return True
        certificates = connection.get_peer_cert_chain() or []
        chain = tuple(crypto.dump_certificate(crypto.FILETYPE_ASN1, one) for one in certificates)
        if time.monotonic() < (self._accepted.get((host, chain)) or 0):
            return True
        if not system_store.accepts(chain, host):
            return False
        self._accepted.put((host, chain), time.monotonic() + _ANSWER_SECONDS)
        return True


def install() -> None:
    if is_unset(_FILE_OPTION):
        ctx.master.addons.add(Trust())


def remove_files() -> None:
    """Clean up after a relay that could not start, and so gets no `done` hook."""
    master = getattr(ctx, "master", None)
    addon = master.addons.get(Trust.name) if master else None
    if addon:
        addon.done()


def client_context() -> ssl.SSLContext:
    """The same trust, for a client in this process. Raises `ValueError` with what is wrong."""
    authorities = _of_this_process()
    for problem in authorities.problems():
        if problem.startswith("SSL_CERT_FILE"):  # The SDK would not start either.
            raise ValueError(problem)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "authorities.pem")
        file.write_bytes(authorities.pem())
        try:
            return outbound.tls_context(str(file), None, authorities.has_system)
        except OSError as error:
            raise ValueError("; ".join(authorities.problems()) or str(error)) from None


def _of_this_process() -> Authorities:
    return Authorities.of(outside_any_run(os.environ))

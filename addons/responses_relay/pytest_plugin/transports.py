"""httpx's transports to the relay, which have no proxy and no TLS."""

import os
import ssl
from functools import cached_property
from types import ModuleType
from typing import Any


class Transports:
    """Lends a transport to each request, so a reply that a client drops takes its connection."""

    def __init__(self, httpx: ModuleType) -> None:
        self._httpx = httpx
        self._idle: dict[int, Any] = {}
        """By process, since a fork must leave its parent's connection alone."""

    @cached_property
    def _unused_tls(self) -> ssl.SSLContext:
        """A transport that is given none makes its own, which takes as long as a request."""
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

    def take(self) -> Any:
        """The one whose connection is open and idle, or else a new one."""
        idle = self._idle.pop(os.getpid(), None)
        return idle or self._httpx.HTTPTransport(verify=self._unused_tls)

    def keep_after(self, response: Any, transport: Any) -> None:
        """Have the transport serve the next request, once this response has been closed."""
        close = response.stream.close

        def close_and_keep() -> None:
            close()
            if self._idle.setdefault(os.getpid(), transport) is not transport:
                transport.close()

        response.stream.close = close_and_keep

    def new_async(self) -> Any:
        """It closes with its one reply, since the next request may have another event loop."""
        limits = self._httpx.Limits(max_keepalive_connections=0)
        return self._httpx.AsyncHTTPTransport(verify=self._unused_tls, limits=limits)

    def close(self) -> None:
        idle = self._idle.pop(os.getpid(), None)
        if idle:
            idle.close()

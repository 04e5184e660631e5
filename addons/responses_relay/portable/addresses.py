"""A server's URL, in a form that can be compared."""

import functools
from dataclasses import dataclass
from urllib.parse import urlsplit

_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443}
_LOOPBACK = ("localhost", "127.0.0.1", "::1", "0.0.0.0")


@dataclass(frozen=True)
class HostPort:
    """What a connection is made to."""

    host: str
    port: int

    @classmethod
    def at(cls, host: str, port: int) -> "HostPort":
        host = host.lower().removesuffix(".")
        if host in _LOOPBACK:
            return cls("127.0.0.1", port)
        return cls(host, port)

    def __str__(self) -> str:
        if ":" in self.host:
            return f"[{self.host}]:{self.port}"
        return f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Address:
    """A server and a path. It has no login or query, which may hold a key, so it can be shown."""

    place: HostPort
    path: str

    def __str__(self) -> str:
        return f"{self.place}{self.path}"


@functools.lru_cache(256)  # The pytest plugin asks about the same few for each test.
def parse(url: str) -> Address | None:
    """The address in a URL, or None if no client could reach a server with this text."""
    try:
        parts = urlsplit(url.strip())
        port = parts.port
    except ValueError:
        return None
    if parts.scheme not in _PORTS or not parts.hostname or port == 0:
        return None
    place = HostPort.at(parts.hostname, port or _PORTS[parts.scheme])
    return Address(place, parts.path.rstrip("/"))


def origin_of(url: str) -> str:
    """The scheme, host and port, as written. A WebSocket has the origin of its handshake."""
    parts = urlsplit(url.strip())
    scheme = parts.scheme.replace("ws", "http")
    return f"{scheme}://{parts.netloc.rpartition('@')[2]}"


def moved(url: str, origin: str) -> str:
    """The same request, at another server. A WebSocket's URL stays one."""
    parts = urlsplit(url.strip())
    scheme, _, server = origin.partition("://")
    if parts.scheme.startswith("ws"):
        scheme = scheme.replace("http", "ws")
    login, at, _ = parts.netloc.rpartition("@")
    return parts._replace(scheme=scheme, netloc=login + at + server).geturl()

"""The servers that are known to keep a parent's whole history: OpenAI's own, and those listed.

An entry of `relay_delta_hosts` is `HOST`, `HOST:PORT` or `HOST:PORT/MODEL`.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

_OPENAI = re.compile(r"([\w-]+\.)?api\.openai\.com|chatgpt\.com|[\w.-]+\.openai\.azure\.com")
_ENTRY = re.compile(r"(?P<host>[\w.-]+|\[[\w:.]+\])(:(?P<port>[0-9]{1,5})(/(?P<model>.*))?)?")
_FORM = "takes HOST, HOST:PORT or HOST:PORT/MODEL, such as localhost:4000/small"


@dataclass(frozen=True)
class DeltaHost:
    """A server and a model. In an entry, a part that is None stands for any."""

    host: str
    port: int | None = None
    model: str | None = None

    @classmethod
    def at(cls, url: str, model: str | None) -> "DeltaHost":
        parts = urlsplit(url)
        port = parts.port or (443 if parts.scheme == "https" else 80)
        return cls(_plain(parts.hostname or ""), port, model)

    def covers(self, other: "DeltaHost") -> bool:
        same_server = self.host == other.host and self.port in (None, other.port)
        return same_server and self.model in (None, other.model)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        address = f"{host}:{self.port}" if self.port else host
        return f"{address}/{self.model}" if self.model else address


def parse(texts: Sequence[str]) -> tuple[DeltaHost, ...]:
    """The entries in these texts, each of which may hold several between commas.

    Raises `ValueError`. A wrong entry is not quoted, since it may be a URL that holds a key.
    """
    entries = []
    for text in filter(None, map(str.strip, ",".join(texts).split(","))):
        found = _ENTRY.fullmatch(text)
        if found is None and "://" in text:
            raise ValueError(f"{_FORM}, and no URL")
        if found is None or not 0 < int(found["port"] or 1) < 2**16:
            raise ValueError(_FORM)
        port = int(found["port"]) if found["port"] else None
        entries.append(DeltaHost(_plain(found["host"]), port, found["model"] or None))
    return tuple(entries)


def entry_for(url: str, model: str | None) -> str:
    """The entry that lists just this model at this URL's server."""
    return str(DeltaHost.at(url, model))


def is_openais(host: str) -> bool:
    return _OPENAI.fullmatch(_plain(host)) is not None


def keeps_history(server: DeltaHost, listed: Sequence[DeltaHost]) -> bool:
    return is_openais(server.host) or any(entry.covers(server) for entry in listed)


def _plain(host: str) -> str:
    return host.lower().strip("[]").removesuffix(".")

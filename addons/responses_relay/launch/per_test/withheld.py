"""The keys in a `.env` that a test has not loaded, and whose servers our variables would hide."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from mitmproxy import http
from mitmproxy.exceptions import OptionsError

from responses_relay.launch import env_file, environment
from responses_relay.portable import addresses

_SECRET_NAME = re.compile("KEY|TOKEN|SECRET", re.IGNORECASE)


@dataclass(frozen=True)
class WithheldKey:
    key: str = field(repr=False)
    source: str
    servers: list[str] = field(repr=False)
    """The only ones that may be sent it."""

    def is_meant_for(self, place: addresses.HostPort) -> bool:
        for server in self.servers:
            address = addresses.parse(server)
            if address and address.place == place:
                return True
        return False


def keys_near(folders: Iterable[Path], variables: Mapping[str, str]) -> list[WithheldKey]:
    """`variables` is the test's environment, without our changes."""
    keys = []
    for file in filter(None, map(env_file.nearest, folders)):
        servers = list(environment.hidden_in(file, variables).values())
        for name, value in file.variables.items():
            is_secret = value != "" and _SECRET_NAME.search(name) is not None
            if servers and is_secret and value not in variables.values():
                keys.append(WithheldKey(value, f"{name} in {file.path}", servers))
    return keys


def check(request: http.Request, keys: list[WithheldKey]) -> None:
    """Raises `OptionsError` if this request would take one of the keys to the wrong server."""
    sent = {value.split()[-1] for value in request.headers.values() if value.strip()}
    sent.update(request.query.values())
    place = addresses.HostPort.at(request.host, request.port)
    for withheld in keys:
        if withheld.key in sent and not withheld.is_meant_for(place):
            raise OptionsError(
                f"{withheld.source} would have gone to {place}, though that file names another "
                "server. Load the file before the test begins, as in conftest.py."
            )

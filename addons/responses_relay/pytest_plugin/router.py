"""Where a request that this process is about to send must go.

The relay has one port for each upstream, which leads nowhere else. So an address at the relay
always stands for one real address, and a key reaches only the server that it was meant for.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NoReturn

from ..portable import addresses
from ..portable.addresses import Address, HostPort
from ..portable.server_variables import API_BASE, BASE_URL, OPENAI, servers_in
from .client import RelayClient, RelayError

_MODEL_PATHS = ("/responses", "/responses/compact", "/chat/completions")
# The Agents SDK sends these from a thread, during whichever test happens to be running.
_TRACES = "/traces/ingest"


class Stopped(ConnectionError):
    """Raised in the client, in place of sending what the relay cannot carry."""


class RequestRouter:
    """Knows the upstreams and their ports at the relay, and stops what would go round it."""

    def __init__(self, fallback: str) -> None:
        self.fallback = fallback
        """The ini option `relay_upstream`."""
        self.stands_aside = False
        """Whether the latest test to begin does not use the relay."""
        self._stops: list[str] = []
        self._test_route = ""
        self._relay: RelayClient | None = None
        self._latest_relay: RelayClient | None = None
        self._upstreams: set[Address] = set()
        self._recorded: set[Address] | None = None
        self._replaces_openai = False
        self._listeners: dict[tuple[str, str], str] = {}
        self._origins: dict[HostPort, str] = {}
        self._left_alone: list[HostPort] = []
        self.learn(
            {
                BASE_URL: OPENAI,
                API_BASE: fallback,
            }
        )

    @property
    def is_active(self) -> bool:
        """Whether a test that uses the relay is running."""
        return self._relay is not None

    @property
    def nowhere(self) -> str:
        """An address at the relay that replays, and refuses to record."""
        assert self._relay
        return self._relay.nowhere

    def begin(self, relay: RelayClient, test_route: str) -> None:
        self._test_route = test_route
        if relay is not self._latest_relay:
            self._listeners.clear()
        self._relay = relay
        self._latest_relay = relay
        self._recorded = None
        self.stands_aside = False
        self._stops.clear()

    def end(self) -> None:
        self._relay = None

    def take_stops(self) -> list[str]:
        """Why each request was stopped, for those since the last call."""
        stops = self._stops
        self._stops = []
        return stops

    def learn(self, variables: Mapping[str, str]) -> None:
        """A client may keep a server for good, so one that was ever named stays an upstream."""
        for url in servers_in(variables).values():
            address = addresses.parse(self.direct(url))
            if address:  # A new set, since another thread may be reading the old one.
                self._upstreams = self._upstreams | {address}

    def use_fallback(self, used: bool) -> None:
        """While OPENAI_BASE_URL is not set, `relay_upstream` takes OpenAI's place."""
        self._replaces_openai = used and addresses.parse(self.fallback) is not None

    def direct(self, url: str) -> str:
        """The real address, for one at the relay. Any other stays as it is."""
        address = addresses.parse(url)
        if address and address.place in self._origins:
            return addresses.moved(url, self._origins[address.place])
        return url

    def relayed(self, url: str, base: str | None = None) -> str:
        """The address at the relay that stands for `url`, whose API is under the path `base`."""
        url = self.direct(url)
        address = addresses.parse(url)
        relay = self._relay
        assert address
        if not relay or addresses.origin_of(url) == addresses.origin_of(relay.nowhere):
            return url
        origin = addresses.origin_of(url)
        if base is None:
            base = address.path
        key = (origin, base)
        if key not in self._listeners:
            port = relay.post("/upstreams", origin=origin, path=base)["port"]
            self._origins[HostPort.at("127.0.0.1", port)] = origin
            self._listeners[key] = f"http://127.0.0.1:{port}"
        return addresses.moved(url, self._listeners[key])

    def to_relay(self, url: str) -> str | None:
        """Where to send this request instead, or None if it is not the relay's to carry."""
        if not self.is_active:
            return None
        try:
            url = self._with_fallback(url)
            upstream = self._upstream_of(self.direct(url))
            if not upstream:
                return None
            return self.relayed(url, upstream.path)
        except RelayError as error:
            self._stop(f"a request was stopped before it was sent: {error}")

    def from_relay(self, url: str) -> str | None:
        """Where to send this request instead, if its test does not use the relay."""
        if not self.stands_aside:
            return None
        direct = self.direct(url)
        if direct == url:
            return None
        return direct

    @contextmanager
    def leaving_alone(self, url: str) -> Iterator[None]:
        """A request for something else on an upstream's host needs a connection to that host."""
        address = addresses.parse(url)
        if not address:
            yield
            return
        self._left_alone.append(address.place)
        try:
            yield
        finally:
            self._left_alone.remove(address.place)

    def check_connection(self, place: HostPort) -> None:
        if not self.is_active or place in self._left_alone:
            return
        if any(upstream.place == place for upstream in self._upstreams):
            self._stop_going_round("a connection", place)

    def check_request(self, what: str, url: str) -> None:
        """For a request whose address cannot be changed."""
        if not self.is_active:
            return
        upstream = self._upstream_of(url)
        if upstream:
            self._stop_going_round(what, upstream.place)

    def _stop_going_round(self, what: str, place: HostPort) -> NoReturn:
        self._stop(
            f"{what} to {place} was stopped, since it would have gone round the relay.\n"
            f"Open it during the test, and give that client {BASE_URL} as it is then."
        )

    def _stop(self, reason: str) -> NoReturn:
        self._stops.append(reason)
        raise Stopped(f"relay: {reason}") from None

    def _with_fallback(self, url: str) -> str:
        if not self._replaces_openai or not url.startswith(f"{OPENAI}/"):
            return url
        named = os.environ.get(BASE_URL, "")
        if url.endswith(_TRACES) or self.direct(named) not in ("", self.fallback):
            return url
        return self.fallback.partition("?")[0].rstrip("/") + url.removeprefix(OPENAI)

    def _upstream_of(self, url: str) -> Address | None:
        address = addresses.parse(url)
        if not address or address.path.endswith(_TRACES):
            return None
        return _serving(address, self._upstreams) or _serving(address, self._in_recording())

    def _in_recording(self) -> set[Address]:
        """The variable that named a server may be set only on the machine that recorded."""
        relay = self._relay
        if self._recorded is None and relay:
            found = map(addresses.parse, relay.get(f"{self._test_route}/upstreams")["upstreams"])
            self._recorded = {address for address in found if address}
        return self._recorded or set()


def _serving(request: Address, upstreams: set[Address]) -> Address | None:
    neighbours = [upstream for upstream in upstreams if upstream.place == request.place]
    above = [one for one in neighbours if f"{request.path}/".startswith(f"{one.path}/")]
    if above:
        return max(above, key=lambda upstream: len(upstream.path))
    for ending in _MODEL_PATHS:
        if neighbours and request.path.endswith(ending):
            return Address(request.place, request.path.removesuffix(ending))
    return None

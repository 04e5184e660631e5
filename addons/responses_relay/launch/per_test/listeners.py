"""The relay's side of its ports: each leads to one upstream, and the first to none."""

from dataclasses import dataclass, field

from mitmproxy import http
from mitmproxy.exceptions import OptionsError
from mitmproxy.proxy.mode_specs import ProxyMode

from responses_relay.launch import addresses
from responses_relay.proxy.compat import servers

_NO_UPSTREAM = (
    "the variables name different servers, or none that can be used, so there is no telling which "
    "one a request's key is for. Set OPENAI_BASE_URL and OPENAI_API_BASE to the one to use."
)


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


@dataclass
class Listener:
    port: int
    bases: set[str] = field(default_factory=set)
    """The paths under which clients expect the API."""


class Listeners:
    def __init__(self, first_base: str) -> None:
        self._withheld: list[WithheldKey] = []
        self._first = Listener(0, {first_base})
        self._by_mode: dict[ProxyMode, Listener] = {}

    def withhold(self, keys: list[WithheldKey]) -> None:
        """These take the place of any earlier ones."""
        self._withheld = keys

    async def open(self, origin: str, base: str) -> int:
        """Returns the port."""
        try:  # The closing slash sets it apart from the first port's mode, whatever the origin.
            mode = ProxyMode.parse(f"reverse:{origin}/@127.0.0.1:0")
        except ValueError:
            raise OptionsError("its host name is not valid") from None
        if mode not in self._by_mode:
            port = await servers.listen(mode)
            if port is None:
                raise OptionsError("the relay could not open a port")
            self._by_mode[mode] = Listener(port)
        listener = self._by_mode[mode]
        listener.bases.add(base)
        return listener.port

    def base_of(self, flow: http.HTTPFlow) -> str | None:
        bases = [base for base in self._of(flow).bases if flow.request.path.startswith(f"{base}/")]
        return max(bases, key=len, default=None)

    def check(self, flow: http.HTTPFlow) -> None:
        """Raises `OptionsError` if this request must not go upstream."""
        if self._of(flow) is self._first:
            raise OptionsError(_NO_UPSTREAM)
        self._check_keys(flow)

    def _of(self, flow: http.HTTPFlow) -> Listener:
        return self._by_mode.get(flow.client_conn.proxy_mode, self._first)

    def _check_keys(self, flow: http.HTTPFlow) -> None:
        request = flow.request
        sent = {value.split()[-1] for value in request.headers.values() if value.strip()}
        sent.update(request.query.values())
        place = addresses.HostPort.at(request.host, request.port)
        for withheld in self._withheld:
            if withheld.key in sent and not withheld.is_meant_for(place):
                raise OptionsError(
                    f"{withheld.source} would have gone to {place}, though that file names another "
                    "server. Load the file before the test begins, as in conftest.py."
                )

"""The relay's ports: each leads to one upstream, and the first only for a test's own URL."""

from dataclasses import dataclass, field

from mitmproxy import http
from mitmproxy.exceptions import OptionsError
from mitmproxy.proxy.mode_specs import ProxyMode

from responses_relay.launch.errors import UserError
from responses_relay.proxy.compat import servers

_NO_UPSTREAM = (
    "the variables name different servers, or none that can be used, so there is no telling which "
    "one a request's key is for. Set OPENAI_BASE_URL and OPENAI_API_BASE to the one to use."
)


@dataclass
class Listener:
    port: int
    bases: set[str] = field(default_factory=set)
    """The paths under which clients expect the API."""


class Listeners:
    def __init__(self, first_base: str) -> None:
        self._first = Listener(0, {first_base})
        self._by_mode: dict[ProxyMode, Listener] = {}

    async def open(self, origin: str, base: str) -> int:
        """Returns the port. Raises `UserError`."""
        if not origin.startswith(("http://", "https://")):
            raise UserError("it is no http:// or https:// URL")
        try:  # The closing slash sets it apart from the first port's mode, whatever the origin.
            mode = ProxyMode.parse(f"reverse:{origin}/@127.0.0.1:0")
        except ValueError:
            raise UserError("its host name is not valid") from None
        if mode not in self._by_mode:
            port = await servers.listen(mode)
            if port is None:
                raise UserError("the relay could not open a port")
            self._by_mode[mode] = Listener(port)
        listener = self._by_mode[mode]
        listener.bases.add(base)
        return listener.port

    def base_of(self, flow: http.HTTPFlow) -> str | None:
        bases = [base for base in self._of(flow).bases if flow.request.path.startswith(f"{base}/")]
        return max(bases, key=len, default=None)

    def check(self, flow: http.HTTPFlow) -> None:
        """Raises `OptionsError` if this request to a shared address has no upstream."""
        if self._of(flow) is self._first:
            raise OptionsError(_NO_UPSTREAM)

    def _of(self, flow: http.HTTPFlow) -> Listener:
        return self._by_mode.get(flow.client_conn.proxy_mode, self._first)

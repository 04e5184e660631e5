"""What a user should hear about `relay_chat`: that it may help, and what it leaves out."""

from collections.abc import Callable

from responses_relay.api.config import Api
from responses_relay.api.text import inert
from responses_relay.proxy.sinks import Finished
from responses_relay.usage.facts import Decision

_NOT_FOUND = (
    "the upstream answered 404 to /responses. If it speaks only chat completions, "
    "set relay_chat=true."
)
_MOST_TOOLS = 32


class ChatHints:
    def __init__(self, warn_once: Callable[[str], None]) -> None:
        self._warn_once = warn_once
        self._named: set[str] = set()

    def __call__(self, finished: Finished) -> None:
        exchange, report = finished.exchange, finished.report
        if exchange.dialects:
            new = [name for name in exchange.dialects.hosted if name not in self._named]
            if new := new[: _MOST_TOOLS - len(self._named)]:
                self._named.update(new)
                names = inert(exchange.caller.redact(", ".join(new)))
                self._warn_once(f"a chat server runs no hosted tools, so left out: {names}.")
        elif report.why == "HTTP 404" and report.decision is Decision.WHOLE:
            # A server that has the endpoint says so too, of a model or an id that it does not know.
            known = (report.error_code or "").startswith(("model_", "previous_response_"))
            if exchange.api is Api.RESPONSES and not known:
                self._warn_once(_NOT_FOUND)

"""Headers that change from turn to turn, on a socket whose own were sent only once."""

from collections.abc import Sequence

from responses_relay.core.wire import jsontext
from responses_relay.core.wire.request import Request

# Codex's own names for them in `client_metadata`, where its backend looks on a socket.
_CARRIED = {
    name: name for name in ("x-codex-turn-state", "x-codex-turn-metadata", "x-codex-window-id")
} | {
    name: "ws_request_header_" + name.replace("-", "_")
    for name in ("traceparent", "tracestate", "x-openai-internal-codex-responses-lite")
}


def metadata_with(headers: Sequence[tuple[str, str]], request: Request) -> dict[str, bytes]:
    """The change to a request that carries these headers in it. Their names are in lower case."""
    given = request.fields.get("client_metadata", {})
    carried = {_CARRIED[name]: jsontext.dumps(v) for name, v in headers if name in _CARRIED}
    # Tracing headers are common, and another server may refuse the field.
    codex = "client_metadata" in request.fields or any(k.startswith("x-codex") for k in carried)
    if not (carried and codex and isinstance(given, dict)):
        return {}
    raw = request.document.raw("client_metadata") if given else None
    added = {name: value for name, value in carried.items() if name not in given}
    return {"client_metadata": jsontext.scan(raw or b"{}").edit(added)}

"""An HTTP request as a message on a socket, whose own headers were sent only once."""

from collections.abc import Sequence

from responses_relay.api import jsontext
from responses_relay.api.request import Request

# The headers that change from turn to turn, under the names that Codex's backend looks for in
# `client_metadata`.
_CARRIED = {
    "x-codex-turn-state": "x-codex-turn-state",
    "x-codex-turn-metadata": "x-codex-turn-metadata",
    "x-codex-window-id": "x-codex-window-id",
    "traceparent": "ws_request_header_traceparent",
    "tracestate": "ws_request_header_tracestate",
    "x-openai-internal-codex-responses-lite": (
        "ws_request_header_x_openai_internal_codex_responses_lite"
    ),
}


def as_message(headers: Sequence[tuple[str, str]], request: Request) -> dict[str, bytes | None]:
    """The changes to the request's JSON. The headers' names are in lower case."""
    changes: dict[str, bytes | None] = dict.fromkeys(("stream", "background", "stream_id"))
    changes["type"] = b'"response.create"'
    given = request.fields.get("client_metadata", {})
    carried = {_CARRIED[name]: jsontext.dumps(value) for name, value in headers if name in _CARRIED}
    # Tracing headers are common, and another server may refuse the field.
    from_codex = "client_metadata" in request.fields or any("x-codex" in name for name in carried)
    if carried and from_codex and isinstance(given, dict):
        raw = None
        if given:
            raw = request.document.raw("client_metadata")
        added = {name: value for name, value in carried.items() if name not in given}
        changes["client_metadata"] = jsontext.scan(raw or b"{}").edit(added)
    return changes

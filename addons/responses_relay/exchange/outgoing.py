"""What goes upstream is the client's bytes, but for the members that a rule sets here."""

from collections.abc import Sequence

from responses_relay.api import jsontext
from responses_relay.api.caller import Caller
from responses_relay.api.request import Request
from responses_relay.delta.checkpoints import Delta

_SHORTEST_REPLY = b"16"  # OpenAI takes no lower limit.


def edited(
    request: Request,
    store: bool | None,
    cache_key: str | None,
    bridged_for: Caller | None,
    delta: Delta | None,
) -> bytes:
    """The client's own object, if no rule changes it."""
    changes: dict[str, bytes | None] = {}
    if store is not None:
        changes["store"] = jsontext.dumps(store)
    if cache_key and "prompt_cache_key" not in request.fields:
        changes["prompt_cache_key"] = jsontext.dumps(cache_key)
    if bridged_for:
        changes |= dict.fromkeys(("stream", "background", "stream_id"))
        changes["type"] = b'"response.create"'
        changes |= metadata_with(bridged_for.headers, request)
    if delta:
        changes["input"] = request.items_from(delta.held)
        changes["previous_response_id"] = jsontext.dumps(delta.parent)
    if delta and delta.is_test:
        changes["max_output_tokens"] = _SHORTEST_REPLY
    return request.document.edit(changes)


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

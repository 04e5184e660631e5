"""What goes upstream is the client's bytes, but for the members that a rule sets here."""

from responses_relay.core.caller import Caller
from responses_relay.core.delta.checkpoints import Delta
from responses_relay.core.wire import jsontext, socket_headers
from responses_relay.core.wire.request import Request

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
        changes |= socket_headers.metadata_with(bridged_for.headers, request)
    if delta:
        changes["input"] = request.items_from(delta.held)
        changes["previous_response_id"] = jsontext.dumps(delta.parent)
    if delta and delta.is_test:
        changes["max_output_tokens"] = _SHORTEST_REPLY
    return request.document.edit(changes)

"""The store policy: what a request may ask of the upstream, and what a reply is made to say."""

from collections.abc import Mapping

from responses_relay.core.config import Policy, Transport
from responses_relay.core.errors import ApiError
from responses_relay.core.wire import jsontext
from responses_relay.core.wire.request import Request


def unreadable(policy: Policy, problem: str, oversized: bool) -> ApiError:
    message = (
        f"relay_store={policy} sends only what it can mark store=false, "
        f"and this request is {problem}."
    )
    if oversized:
        return ApiError(413, message, "request_too_large")
    return ApiError(400, message, "invalid_json")


def forbidden(policy: Policy, request: Request, transport: Transport) -> ApiError | None:
    """The error for a request that works only if the upstream stores the conversation."""
    fields = ["conversation", "background"]
    # A socket remembers its latest response without storing it, and `local` has its own copy.
    if policy is Policy.NEVER and transport is not Transport.SOCKET:
        fields.insert(0, "previous_response_id")
    field = next(filter(request.names, fields), None)
    if field is None:
        return None
    message = (
        f"relay_store={policy} forbids `{field}`, which needs the upstream to store the "
        "conversation. Send the whole history in `input` instead."
    )
    return ApiError(400, message, "unsupported_parameter", param=field)


def edit_event(data: bytes, changes: Mapping[str, bytes | None]) -> bytes:
    """Change members of an event's `response` object."""
    event = jsontext.scan(data)
    response = event.raw("response")
    if response is None or not response.startswith(b"{"):
        return data
    return event.edit({"response": jsontext.scan(response).edit(changes)})

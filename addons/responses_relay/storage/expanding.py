"""Putting kept items into a request, in place of its parent's id and of its references."""

from collections.abc import Mapping

from responses_relay.api import items, jsontext
from responses_relay.api.errors import ApiError
from responses_relay.api.jsontext import Object, dumps, string_at
from responses_relay.api.request import Request
from responses_relay.storage.kept import Line, size_of
from responses_relay.support import pacing
from responses_relay.support.text import clip, size

NOT_COMPARABLE = ApiError(
    400,
    "relay_store=local cannot keep this request: it repeats a key, "
    "or its `input` is neither a string nor a list of a usable length.",
    "invalid_value",
    param="input",
)


def not_found(what: str, name: object, param: str = "previous_response_id") -> ApiError:
    message = f"{what} with id '{clip(str(name), 200)}' not found."
    return ApiError(400, message, "previous_response_not_found", param=param)


def with_conversation(request: Request, line: Line, added: bytes, limit: int) -> bytes | ApiError:
    """The request's body, with the items of a line and then its own in place of its parent id."""
    arrays: list[bytes] = []
    for turn in reversed(line):
        arrays += (turn.input, turn.output)
    whole = jsontext.concatenate(*arrays, added)
    body = request.document.edit({"input": whole, "previous_response_id": None})
    if len(body) <= limit:
        return body
    return _too_large(limit)


def _too_large(limit: int) -> ApiError:
    message = f"With its kept conversation, this request is over relay_max_request ({size(limit)})."
    return ApiError(413, message, "request_too_large")


def references(request: Request) -> dict[int, Object]:
    """The items that only name an earlier one, by index."""
    kinds = request.history.kinds
    if items.REFERENCE not in kinds:
        return {}
    first = kinds.index(items.REFERENCE)
    sent = enumerate(jsontext.elements(request.items_from(first)), first)
    return {index: item for index, (item, _, _) in sent if kinds[index] == items.REFERENCE}


def resolve(
    request: Request, wanted: dict[int, Object], known: Mapping[str, bytes], limit: int
) -> bytes | ApiError:
    """The request's items, with each reference replaced by the item that it names."""
    if not wanted:
        return request.items_from(0)
    sent = jsontext.split(request.items_from(0))
    for index, reference in wanted.items():
        found = known.get(string_at(reference, "id") or "")
        if found:
            sent[index] = _with_changes(found, reference)
        elif not reference.get("summary"):  # Reasoning with a summary is an item in its own right.
            return not_found("Item", reference.get("id"), "input")
    if sum(map(len, sent)) <= limit:
        return jsontext.join(sent)
    return _too_large(limit)


def items_by_id(line: Line) -> dict[str, bytes]:
    """Of an id that is repeated, the latest item."""
    if size_of(line) > pacing.PIECE:
        pacing.take_time()
    return {name: raw for turn in reversed(line) for name, raw in turn.items_by_id().items()}


def _with_changes(kept: bytes, reference: Object) -> bytes:
    """Reasoning that is named by its id may bring a summary that the client has edited."""
    item = jsontext.loads(kept)
    given = {k: v for k, v in reference.items() if k not in ("type", "id") and v not in (None, [])}
    changes = {key: dumps(value) for key, value in given.items() if value != item.get(key)}
    if changes:
        return jsontext.scan(kept).edit(changes)
    return kept

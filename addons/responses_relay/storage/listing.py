"""A page of a kept response's `input_items`, as the API lists them."""

from collections.abc import Mapping

from responses_relay.api import items, jsontext
from responses_relay.api.errors import ApiError
from responses_relay.api.jsontext import dumps, string_at
from responses_relay.storage import kept


def input_items(line: kept.Line, query: Mapping[str, str]) -> bytes | ApiError:
    limit, order = query.get("limit", "20"), query.get("order", "desc")
    if not (limit.isdecimal() and len(limit) < 4 and 1 <= int(limit) <= 100):
        return ApiError(
            400, "`limit` takes a number from 1 to 100.", "invalid_value", param="limit"
        )
    if order not in ("asc", "desc"):
        return ApiError(400, "`order` takes asc or desc.", "invalid_value", param="order")

    listed: dict[str, bytes] = {}
    for turn in reversed(line):
        held = jsontext.split(turn.input) if turn is line[0] else turn.items()
        for index, raw in enumerate(held):
            name = string_at(jsontext.loads(raw), "id")
            # Paging needs each item to have an id of its own.
            listed[name if name and name not in listed else turn.id_at(index)] = raw
    names = list(listed) if order == "asc" else list(reversed(listed))
    if after := query.get("after"):
        if after not in listed:
            return ApiError(400, "`after` names no item here.", "invalid_value", param="after")
        names = names[names.index(after) + 1 :]

    page = names[: int(limit)]
    ends = {"first_id": page[0] if page else None, "last_id": page[-1] if page else None}
    envelope = dumps({"object": "list", **ends, "has_more": len(names) > len(page)})
    data = jsontext.join([_in_full(listed[name], name) for name in page])
    return jsontext.scan(envelope).edit({"data": data})


def _in_full(raw: bytes, name: str) -> bytes:
    """An item in the one spelling that the SDKs' types expect."""
    item = jsontext.load_object(raw)
    if item is None:
        return raw
    changes = {"id": dumps(name), "type": dumps(items.type_of(item))}
    if items.type_of(item) == "message" and (text := string_at(item, "content")) is not None:
        if item.get("role") == "assistant":
            changes["content"] = dumps([{"type": "output_text", "text": text, "annotations": []}])
        else:
            changes["content"] = dumps([{"type": "input_text", "text": text}])
    return jsontext.scan(raw).edit(changes)

"""A page of a kept response's `input_items`, as the API lists them."""

from collections.abc import Mapping

from responses_relay.api import items, jsontext
from responses_relay.api.errors import ApiError
from responses_relay.api.jsontext import dumps, string_at
from responses_relay.storage import kept


def input_items(line: kept.Line, query: Mapping[str, str]) -> bytes | ApiError:
    limit = query.get("limit", "20")
    order = query.get("order", "desc")
    is_number = limit.isdecimal() and len(limit) < 4
    if not is_number or not 1 <= int(limit) <= 100:
        return ApiError(
            400, "`limit` takes a number from 1 to 100.", "invalid_value", param="limit"
        )
    if order not in ("asc", "desc"):
        return ApiError(400, "`order` takes asc or desc.", "invalid_value", param="order")

    listed = _items_by_name(line)
    names = list(listed)
    if order == "desc":
        names.reverse()
    after = query.get("after")
    if after:
        if after not in listed:
            return ApiError(400, "`after` names no item here.", "invalid_value", param="after")
        names = names[names.index(after) + 1 :]

    page = names[: int(limit)]
    ends: dict[str, str | None] = {"first_id": None, "last_id": None}
    if page:
        ends = {"first_id": page[0], "last_id": page[-1]}
    envelope = dumps({"object": "list", **ends, "has_more": len(names) > len(page)})
    data = jsontext.join([_in_full(listed[name], name) for name in page])
    return jsontext.scan(envelope).edit({"data": data})


def _items_by_name(line: kept.Line) -> dict[str, bytes]:
    """All that came before the response's own output, oldest first."""
    listed: dict[str, bytes] = {}
    for turn in reversed(line):
        if turn is line[0]:
            held = jsontext.split(turn.input)
        else:
            held = turn.items()
        for index, raw in enumerate(held):
            name = string_at(jsontext.loads(raw), "id")
            if not name or name in listed:
                name = turn.id_at(index)  # Paging needs each item to have an id of its own.
            listed[name] = raw
    return listed


def _in_full(raw: bytes, name: str) -> bytes:
    """An item in the one spelling that the SDKs' types expect."""
    item = jsontext.load_object(raw)
    if item is None:
        return raw
    changes = {"id": dumps(name), "type": dumps(items.type_of(item))}
    text = string_at(item, "content")
    if items.type_of(item) == "message" and text is not None:
        if item.get("role") == "assistant":
            changes["content"] = dumps([{"type": "output_text", "text": text, "annotations": []}])
        else:
            changes["content"] = dumps([{"type": "input_text", "text": text}])
    return jsontext.scan(raw).edit(changes)

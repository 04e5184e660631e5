"""How clients send a reply's items back, and how they edit a history."""

import json
from collections.abc import Callable, Iterator
from random import Random
from typing import Any

from tests.simulation.reading import Item, kind


def _without(item: Item, *keys: str) -> Item:
    return {key: value for key, value in item.items() if key not in keys}


def _without_ids(item: Item) -> Item:
    """As Codex does."""
    if kind(item) == "message":
        parts = [_without(part, "annotations") for part in item["content"]]
        return {"type": "message", "role": "assistant", "content": parts}
    if kind(item) == "reasoning":
        return item | {"content": None}
    if "call_id" in item:
        return _without(item, "id", "status")
    return item


def _by_reference(item: Item) -> Item:
    """As the Vercel AI SDK does."""
    if "call_id" in item:
        return item
    return {"type": "item_reference", "id": item["id"]}


def _sealed_reasoning(item: Item) -> Item:
    """As opencode does."""
    if kind(item) == "message":
        return {"role": "assistant", "content": item["content"][0]["text"]}
    if kind(item) == "function_call":
        arguments = json.dumps(json.loads(item["arguments"]), separators=(",", ":"))
        return _without(item, "id", "status") | {"arguments": arguments}
    if kind(item) == "reasoning":
        return _without(item, "id")
    return item


def _parsed(item: Item) -> Item:
    """As openai for Node does."""
    if kind(item) == "message":
        return item | {"content": [part | {"parsed": None} for part in item["content"]]}
    if kind(item) == "function_call":
        return item | {"parsed_arguments": json.loads(item["arguments"])}
    return item


def _reasoning_by_id(item: Item) -> Item:
    if kind(item) == "reasoning":
        return _without(item, "encrypted_content")
    return item


SPELLINGS: dict[str, Callable[[Item], Item]] = {
    "whole items": lambda item: item,
    "ids dropped": _without_ids,
    "item references": _by_reference,
    "reasoning without id": _sealed_reasoning,
    "reasoning by id": _reasoning_by_id,
    "parsed arguments": _parsed,
}
_NEED_STORAGE = ("item references", "reasoning by id")
_ADDED = ("status", "phase", "id", "namespace", "output", "annotations", "new_field")


def usable(with_storage: bool) -> list[str]:
    return [name for name in SPELLINGS if with_storage or name not in _NEED_STORAGE]


def edit(items: list[Item], random: Random) -> list[Item]:
    """The history with one item dropped, repeated or moved, or one field of one changed."""
    items = list(items)
    draw = random.random()
    # The last reply's items meet another rule than the rest, so half of the edits go there.
    first = 0
    if random.random() < 0.5:
        first = max(0, len(items) - 2)
    index = random.randrange(first, len(items))
    if draw < 0.1:
        del items[index]
    elif draw < 0.15:
        items.insert(random.randrange(len(items)), items[index])
    elif draw < 0.2:
        place = random.randrange(len(items))
        items.insert(place, items.pop(index))
    elif kind(items[index]) == "item_reference":  # The API gives it no other field.
        items[index] = {"type": "item_reference", "id": f"{items[index]['id']}~"}
    else:
        items[index] = json.loads(json.dumps(items[index]))
        _edit_field(random.choice(list(_objects_in(items[index]))), random)
    return items


def _objects_in(value: Any) -> Iterator[Item]:
    if isinstance(value, dict):
        yield value
        yield from _objects_in(list(value.values()))
    elif isinstance(value, list):
        for member in value:
            yield from _objects_in(member)


def _edit_field(fields: Item, random: Random) -> None:
    key = random.choice(list(fields) or ["type"])
    draw = random.random()
    if draw < 0.25 or key not in fields:
        fields[random.choice(_ADDED)] = "edited"
    elif draw < 0.45 and key not in ("type", "role"):
        del fields[key]
    elif key == "arguments" and draw < 0.8:
        fields[key] = fields[key].replace("}", ', "more": null}')
    elif isinstance(fields[key], list):
        fields[key] = [*fields[key], {"type": "added", "text": "edited"}]
    else:
        fields[key] = f"{fields[key]}~"

"""How clients send a reply's items back, and how they edit a history."""

import json
from collections.abc import Callable, Iterator
from random import Random
from typing import Any

from benchmarks.simulate.reading import Item, kind


def _without(item: Item, *keys: str) -> Item:
    return {key: value for key, value in item.items() if key not in keys}


def _without_ids(item: Item) -> Item:
    """As Codex does."""
    if kind(item) == "message":
        parts = [_without(part, "annotations") for part in item["content"]]
        return {"type": "message", "role": "assistant", "content": parts}
    if kind(item) == "reasoning":
        return item | {"content": None}
    return _without(item, "id", "status") if "call_id" in item else item


def _by_reference(item: Item) -> Item:
    """As the Vercel AI SDK does."""
    return item if "call_id" in item else {"type": "item_reference", "id": item["id"]}


def _sealed_reasoning(item: Item) -> Item:
    """As opencode does."""
    if kind(item) == "message":
        return {"role": "assistant", "content": item["content"][0]["text"]}
    if kind(item) == "function_call":
        arguments = json.dumps(json.loads(item["arguments"]), separators=(",", ":"))
        return _without(item, "id", "status") | {"arguments": arguments}
    return _without(item, "id") if kind(item) == "reasoning" else item


def _parsed(item: Item) -> Item:
    """As openai for Node does."""
    if kind(item) == "message":
        return item | {"content": [part | {"parsed": None} for part in item["content"]]}
    if kind(item) == "function_call":
        return item | {"parsed_arguments": json.loads(item["arguments"])}
    return item


def _reasoning_by_id(item: Item) -> Item:
    return _without(item, "encrypted_content") if kind(item) == "reasoning" else item


SPELLINGS: dict[str, Callable[[Item], Item]] = {
    "whole items": lambda item: item,
    "ids dropped": _without_ids,
    "item references": _by_reference,
    "reasoning without id": _sealed_reasoning,
    "reasoning by id": _reasoning_by_id,
    "parsed arguments": _parsed,
}
NEED_STORAGE = ("item references", "reasoning by id")
_ADDED = ("status", "phase", "id", "namespace", "output", "annotations", "new_field")


def edit(items: list[Item], dice: Random) -> list[Item]:
    """The history with one item dropped, repeated or moved, or one field of one changed."""
    items, roll = list(items), dice.random()
    # The last reply's items meet another rule than the rest, so half of the edits go there.
    index = dice.randrange(max(0, len(items) - 2) if dice.random() < 0.5 else 0, len(items))
    if roll < 0.1:
        del items[index]
    elif roll < 0.2:
        items.insert(dice.randrange(len(items)), items[index] if roll < 0.15 else items.pop(index))
    elif kind(items[index]) == "item_reference":  # The API gives it no other field.
        items[index] = {"type": "item_reference", "id": f"{items[index]['id']}~"}
    else:
        items[index] = json.loads(json.dumps(items[index]))
        _edit_field(dice.choice(list(_objects_in(items[index]))), dice)
    return items


def _objects_in(value: Any) -> Iterator[Item]:
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _objects_in(member)


def _edit_field(fields: Item, dice: Random) -> None:
    key, roll = dice.choice(list(fields) or ["type"]), dice.random()
    if roll < 0.25 or key not in fields:
        fields[dice.choice(_ADDED)] = "edited"
    elif roll < 0.45 and key not in ("type", "role"):
        del fields[key]
    elif key == "arguments" and roll < 0.8:
        fields[key] = fields[key].replace("}", ', "more": null}')
    elif isinstance(fields[key], list):
        fields[key] = [*fields[key], {"type": "added", "text": "edited"}]
    else:
        fields[key] = f"{fields[key]}~"

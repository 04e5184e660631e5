"""Whether a model saw what a client sent. This follows the manual, and uses none of the relay."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

type Item = dict[str, Any]
type Made = Mapping[str, list[Item]]
"""For each id that a server gave an item, every form in which it gave that item."""

_CLIENT_SIDE = ("parsed", "parsed_arguments", "internal_chat_message_metadata_passthrough")
_OPTIONAL = frozenset({"id", "status", "phase", "annotations", "logprobs"})
_FOUND_BY_ID = ("item_reference", "reasoning", "mcp_call", "web_search_call")


def kind(item: Item) -> str:
    named: str | None = item.get("type")
    if named:
        return named
    if "id" in item and "role" not in item:
        return "item_reference"
    return "message"


def agree(sent: list[Item], seen: list[Item], made: Made) -> bool:
    return len(sent) == len(seen) and all(
        ours == theirs or _stands_for(ours, theirs, made)
        for ours, theirs in zip(sent, seen, strict=True)
    )


def _stands_for(sent: Item, seen: Item, made: Made) -> bool:
    forms = made.get(seen.get("id", ""), [])
    if seen in forms:
        return sent in forms or any(_echoes(_plain(sent), _plain(form)) for form in forms)
    allowed = [sent]
    if kind(sent) == "reasoning":
        # An edited reasoning item that is named by its id is the server's, with the edit.
        for form in made.get(sent.get("id", ""), []):
            allowed.append(form | _said(sent) | {"id": form["id"]})
    return _plain(seen) in map(_plain, allowed)


def _plain(item: Item) -> Item:
    """An item in one spelling."""
    fields = _said(item)
    fields["type"] = kind(item)
    if fields["type"] == "message" and "content" in fields:
        fields["content"] = _plain_content(fields["content"])
    with suppress(ValueError):
        if "arguments" in fields:
            fields["arguments"] = (json.loads(fields["arguments"]),)
    return fields


def _plain_content(content: str | list[Item]) -> list[Item]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    parts = [_said(part) for part in content]
    for part in parts:
        if part.get("type", "input_text").endswith("put_text"):
            part["type"] = "text"
    return parts


def _said(fields: Item) -> Item:
    return {k: v for k, v in fields.items() if v is not None and v != [] and k not in _CLIENT_SIDE}


def _echoes(echo: Item, original: Item) -> bool:
    """An echo may leave out or refer to what the server made, but never change it."""
    by_id = "id" in echo and echo["type"] in _FOUND_BY_ID
    if echo["type"] == "item_reference":
        echo["type"] = original["type"]
    if "encrypted_content" in echo and "summary" not in echo:
        original.pop("summary", None)
    return _within(echo, original, by_id)


def _within(part: Any, whole: Any, by_id: bool) -> bool:
    if part == whole:
        return True
    if isinstance(part, dict) and isinstance(whole, dict):
        kept = by_id or whole.keys() - part.keys() <= _OPTIONAL
        return kept and all(k in whole and _within(v, whole[k], by_id) for k, v in part.items())
    if isinstance(part, list) and isinstance(whole, list) and len(part) == len(whole):
        return all(_within(a, b, by_id) for a, b in zip(part, whole, strict=True))
    return False

"""An item, or a part of a prompt, as a title and a text for a report."""

from dataclasses import dataclass
from typing import Any

from responses_relay.api import items
from responses_relay.api.jsontext import list_at, object_at, string_at
from responses_relay.usage.prompt import tool_name
from responses_relay.views import item_text
from responses_relay.views.layout import without_blobs

_PAYLOADS = ("arguments", "input", "output")
_PLUMBING = ("type", "id", "name", "call_id", "status")


@dataclass(frozen=True)
class Excerpt:
    title: str
    text: str


def of_item(item: Any) -> Excerpt:
    kind = items.type_of(item)
    if not isinstance(item, dict):
        return Excerpt("not an item", _text(item))
    if kind == "message":
        texts = [_text(item.get(key)) for key in ("reasoning_content", "content", "refusal")]
        calls = (object_at(call, "function") for call in list_at(item, "tool_calls"))
        texts += (f"{call.get('name')}({_text(call.get('arguments'))})" for call in calls)
        return Excerpt(string_at(item, "role") or kind, "\n".join(filter(None, texts)))
    title = " ".join(filter(None, (kind, string_at(item, "name"))))
    if kind == "reasoning" or "encrypted_content" in item:
        texts = [_text(item.get("summary")), _text(item.get("content"))]
        return Excerpt(title, "\n".join(filter(None, texts)))
    rest = {key: value for key, value in item.items() if key not in _PLUMBING}
    return Excerpt(
        title, _text(next((item[key] for key in _PAYLOADS if key in item), rest or None))
    )


def of_part(name: str, value: Any) -> Excerpt:
    """Tools are listed by name, so that a new order shows as one changed line."""
    if name != "tools" or not isinstance(value, list):
        return Excerpt(name, _text(value))
    order = "In this order: " + ", ".join(map(tool_name, value))
    return Excerpt(name, "\n\n".join([order, *map(_json, sorted(value, key=tool_name))]))


def _text(value: Any) -> str:
    if isinstance(value, list):
        parts = (string_at(p, "text") or string_at(p, "refusal") or _json(p) for p in value)
        return "\n".join(parts)
    return "" if value is None else value if isinstance(value, str) else _json(value)


def _json(value: Any) -> str:
    return without_blobs(item_text.plain(value))

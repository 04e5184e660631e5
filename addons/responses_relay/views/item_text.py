"""One item of a conversation, or one chat message, as lines for a person."""

import json
from collections.abc import Iterator
from typing import Any

from responses_relay.api import items
from responses_relay.api.jsontext import list_at, object_at, string_at
from responses_relay.api.text import size
from responses_relay.views.layout import block


def lines(item: Any, number: str, most: int) -> Iterator[str]:
    kind = items.type_of(item)
    if kind == "message":
        if thought := item.get("reasoning_content") or item.get("reasoning"):
            yield from block(f"{number}reasoning", parts(thought), most)
        said = parts(item.get("content") or item.get("refusal"))
        yield from block(f"{number}{item.get('role')}", said, most)
        for call in list_at(item, "tool_calls"):
            function = object_at(call, "function")
            title = f"tool call {function.get('name')} ({string_at(call, 'id')})"
            yield from filter(None, block(title, parts(function.get("arguments")), most))
    elif kind == "reasoning":
        thoughts = parts(item.get("summary")) + parts(item.get("content"))
        if secret := string_at(item, "encrypted_content"):
            thoughts.append(f"(encrypted, {size(len(secret))})")
        yield from block(f"{number}reasoning", thoughts, most)
    elif isinstance(item, dict):
        title = " ".join(filter(None, (kind, string_at(item, "name"))))
        title += f" ({item['call_id']})" if "call_id" in item else ""
        rest = {k: v for k, v in item.items() if k not in ("type", "name", "call_id", "status")}
        payload = next((item[k] for k in ("arguments", "input", "output") if k in item), rest)
        yield from block(number + title, parts(payload), most)
    else:
        yield from block(f"{number}not an item", parts(item), most)


def parts(value: Any) -> list[str]:
    if isinstance(value, list):
        return [string_at(p, "text") or string_at(p, "refusal") or plain(p) for p in value]
    return [] if value is None else [plain(value)]


def plain(value: Any) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, default=lambda number: number.text)

"""Putting a reply's events back together, for a person to read. A cut stream gives what it got."""

from collections.abc import Iterable
from typing import Any

from responses_relay.api.jsontext import Object, list_at, object_at, string_at

_GROWING = {
    "response.output_text.delta": {"type": "message", "role": "assistant"},
    "response.refusal.delta": {"type": "message", "role": "assistant"},
    "response.reasoning_summary_text.delta": {"type": "reasoning"},
    "response.reasoning_text.delta": {"type": "reasoning"},
    "response.function_call_arguments.delta": {"type": "function_call"},
    "response.custom_tool_call_input.delta": {"type": "custom_tool_call"},
}


def response_items(events: Iterable[Object]) -> list[Any]:
    found: dict[str, Object] = {}
    growing: dict[str, list[str]] = {}
    for number, event in enumerate(events):
        kind, item = string_at(event, "type"), object_at(event, "item")
        if output := list_at(object_at(event, "response"), "output"):
            # A failed response may list only the items that were finished.
            ids = {string_at(listed, "id") for listed in output}
            cut = growing.keys() - ids if kind == "response.failed" else set()
            return [*output, *(_grown(found[n], growing[n]) for n in growing if n in cut)]
        name = str(item.get("id") or event.get("item_id") or event.get("output_index", ""))
        if kind in ("response.output_item.added", "response.output_item.done"):
            found[name or str(number)] = item
            growing.pop(name, None)
        elif kind in _GROWING:
            found.setdefault(name, dict(_GROWING[kind]))
            growing.setdefault(name, []).append(string_at(event, "delta") or "")
    return [_grown(item, growing[n]) if n in growing else item for n, item in found.items()]


def _grown(item: Object, pieces: list[str]) -> Object:
    field = "arguments" if str(item.get("type")).endswith("_call") else "content"
    return item | {field: "".join(pieces)}


def chat_messages(chunks: Iterable[Object]) -> list[Any]:
    """One message for each choice, from a stream's chunks or a whole completion."""
    texts: dict[str, dict[str, list[str]]] = {}
    calls: dict[str, dict[str, Object]] = {}
    for choice in (c for chunk in chunks for c in list_at(chunk, "choices") if isinstance(c, dict)):
        index = str(choice.get("index", 0))
        part = object_at(choice, "delta") or object_at(choice, "message")
        for field in ("reasoning_content", "reasoning", "content", "refusal"):
            texts.setdefault(index, {}).setdefault(field, []).append(string_at(part, field) or "")
        for position, piece in enumerate(list_at(part, "tool_calls")):
            slot = str(piece.get("index", position) if isinstance(piece, dict) else position)
            empty = {"function": {"name": "", "arguments": ""}}
            call = calls.setdefault(index, {}).setdefault(slot, empty)
            call["id"] = call.get("id") or string_at(piece, "id")
            for field in ("name", "arguments"):
                call["function"][field] += string_at(object_at(piece, "function"), field) or ""
    return [
        {"role": "assistant", "tool_calls": list(calls.get(index, {}).values())}
        | {field: "".join(pieces) for field, pieces in fields.items()}
        for index, fields in texts.items()
    ]

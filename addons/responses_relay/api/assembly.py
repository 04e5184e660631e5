"""Putting a reply's events back together, for a person to read. A cut stream gives what it got."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from responses_relay.api.item_types import ITEM_TYPES, TextStream
from responses_relay.api.jsontext import Object, list_at, object_at, string_at

# A call's text is streamed under its type and field, unless its row names another event.
_STREAMS = [
    (name, stream)
    for name, row in ITEM_TYPES.items()
    for stream in row.streams or [TextStream(f"response.{name}_{key}", key) for key in row.text]
]
# For each event that carries a piece of text, the type of the item that it adds to, and its stream.
_GROWING = {f"{stream.event}.delta": (name, stream) for name, stream in _STREAMS}
_CHAT_TEXTS = ("reasoning_content", "reasoning", "content", "refusal")


def response_items(events: Iterable[Object]) -> list[Any]:
    found: dict[str, Object] = {}
    growing: dict[str, dict[TextStream, list[str]]] = {}
    for number, event in enumerate(events):
        kind = string_at(event, "type")
        output = list_at(object_at(event, "response"), "output")
        if output and kind == "response.failed":
            # A failed response may list only the items that were finished.
            listed = {string_at(item, "id") for item in output}
            cut = [_grown(found[name], growing[name]) for name in growing if name not in listed]
            return [*output, *cut]
        if output:
            return list(output)
        item = object_at(event, "item")
        name = str(item.get("id") or event.get("item_id") or event.get("output_index", ""))
        if kind in ("response.output_item.added", "response.output_item.done"):
            found[name or str(number)] = item
            growing.pop(name, None)
        elif kind in _GROWING:
            item_type, stream = _GROWING[kind]
            found.setdefault(name, _unannounced(item_type))
            pieces = growing.setdefault(name, defaultdict(list))
            pieces[stream].append(string_at(event, "delta") or "")
    for name, pieces in growing.items():
        found[name] = _grown(found[name], pieces)
    return list(found.values())


def _unannounced(name: str) -> Object:
    """An item whose text came with no event that added it."""
    return {"type": name, "role": "assistant"} if name == "message" else {"type": name}


def _grown(item: Object, pieces: dict[TextStream, list[str]]) -> Object:
    """The item with the texts that it has got, each where a finished one would have it."""
    fields: Object = {}
    for stream, texts in pieces.items():
        text = {stream.key: "".join(texts)}
        if stream.part:
            fields.setdefault(stream.part.holder, []).append({"type": stream.part.type} | text)
        else:
            fields |= text
    return item | fields


def chat_messages(chunks: Iterable[Object]) -> list[Any]:
    """One message for each choice, from a stream's chunks or a whole completion."""
    choices: dict[str, _GrowingChoice] = defaultdict(_GrowingChoice)
    for chunk in chunks:
        for choice in list_at(chunk, "choices"):
            if isinstance(choice, dict):
                part = object_at(choice, "delta") or object_at(choice, "message")
                choices[str(choice.get("index", 0))].add(part)
    return [choice.message() for choice in choices.values()]


class _GrowingChoice:
    def __init__(self) -> None:
        self._texts: dict[str, list[str]] = {field: [] for field in _CHAT_TEXTS}
        self._calls: dict[str, Object] = {}

    def add(self, part: Object) -> None:
        for field, pieces in self._texts.items():
            pieces.append(string_at(part, field) or "")
        for position, piece in enumerate(list_at(part, "tool_calls")):
            self._add_to_call(position, piece)

    def _add_to_call(self, position: int, piece: Any) -> None:
        index = position
        if isinstance(piece, dict):
            index = piece.get("index", position)
        call = self._calls.setdefault(str(index), {"function": {"name": "", "arguments": ""}})
        call["id"] = call.get("id") or string_at(piece, "id")
        for field in ("name", "arguments"):
            call["function"][field] += string_at(object_at(piece, "function"), field) or ""

    def message(self) -> Object:
        texts = {field: "".join(pieces) for field, pieces in self._texts.items()}
        return {"role": "assistant", "tool_calls": list(self._calls.values()), **texts}

"""The one way to take an item, or a chat message, apart for a person.

Every field of the item is in one of its sections. The mitmweb view, `show` and the report only
choose how much of them to lay out.
"""

import json
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from responses_relay.api import items
from responses_relay.api.jsontext import Object, object_at, string_at

_PAYLOADS = ("arguments", "input", "output")
_TEXTS = ("summary", "content", *_PAYLOADS, "text")


class SectionKind(Enum):
    THOUGHTS = auto()
    """The reasoning that comes with a chat message."""
    ITEM = auto()
    """The item itself. There is always exactly one."""
    ADDITION = auto()
    """A chat message's refusal, or one of its tool calls."""


@dataclass(frozen=True)
class Section:
    kind: SectionKind
    title: str
    parts: list[Any]
    """What it says: texts, and as JSON values whatever is no text, such as an image."""
    call_id: str | None = None
    details: Object = field(default_factory=dict)
    """All other fields."""
    needs_details: bool = False
    """It has no usual payload, so its details are what it says, as with a web search."""
    name: str | None = None
    """That of the tool, if it is a call."""


def sections_of(item: Any) -> list[Section]:
    if not isinstance(item, dict):
        return [Section(SectionKind.ITEM, "not an item", parts_of(item))]
    kind = items.type_of(item)
    # Each step takes what it shows out of this copy, and what is left are the details.
    rest = dict(item)
    before = []
    after = []
    if kind == "message":
        before = _take_thoughts(rest)
        after = _take_additions(rest)
    name = string_at(item, "name")
    title = _take_title(rest, kind)
    call_id = _take_text(rest, "call_id") or _take_text(rest, "tool_call_id")
    parts = _take_parts(rest, *_TEXTS)
    has_payload = kind in ("message", "reasoning") or any(key in item for key in _PAYLOADS)
    own = Section(SectionKind.ITEM, title, parts, call_id, rest, not has_payload, name)
    return [*before, own, *after]


def calls_in(item: Any) -> list[Section]:
    """The calls that a later item may answer. A chat message can have several."""
    if items.kind_of(item) not in items.FROM_MODEL:
        return []
    return [section for section in sections_of(item) if section.call_id]


def answered_call_id(item: Any) -> str | None:
    if items.kind_of(item) in items.FROM_MODEL:
        return None
    return string_at(item, "call_id") or string_at(item, "tool_call_id")


def is_written_by_hand(item: Any) -> bool:
    """Whether it is a prompt, whose spelling is its author's and is shown as it is."""
    return string_at(item, "role") in ("user", "system", "developer")


def parts_of(value: Any) -> list[Any]:
    """The parts of a text that stands outside any item, such as the instructions."""
    return _take_parts({"content": value}, "content")


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, default=lambda number: number.text)


def _take_text(rest: Object, key: str) -> str | None:
    text = string_at(rest, key)
    if text is not None:
        del rest[key]
    return text


def _take_title(rest: Object, kind: str) -> str:
    _take_text(rest, "type")
    role = _take_text(rest, "role")
    words = [role, kind, _take_text(rest, "namespace"), _take_text(rest, "name")]
    if role and kind == "message":
        del words[1]
    return " ".join(filter(None, words))


def _take_parts(rest: Object, *keys: str) -> list[Any]:
    parts = []
    for key in keys:
        if rest.get(key) is None:
            continue
        value = rest.pop(key)
        if not isinstance(value, list):
            parts.append(value)
            continue
        for index, part in enumerate(value):
            said, details = _split_part(part)
            parts.append(said)
            for name, detail in details.items():
                rest[f"{key}[{index}].{name}"] = detail
    return parts


def _split_part(part: Any) -> tuple[Any, Object]:
    """What a part says, and its other fields, such as annotations."""
    if string_at(part, "text") is not None:
        return part["text"], _without(part, "text", "type")
    if string_at(part, "refusal"):
        return part["refusal"], _without(part, "refusal")
    return part, {}


def _without(fields: Object, *keys: str) -> Object:
    return {key: value for key, value in fields.items() if key not in keys}


def _take_thoughts(rest: Object) -> list[Section]:
    for key in ("reasoning_content", "reasoning"):
        if rest.get(key):
            return [Section(SectionKind.THOUGHTS, "reasoning", _take_parts(rest, key))]
    return []


def _take_additions(rest: Object) -> list[Section]:
    additions = []
    if rest.get("refusal"):
        additions.append(Section(SectionKind.ADDITION, "refusal", _take_parts(rest, "refusal")))
    if isinstance(rest.get("tool_calls"), list):
        additions += map(_tool_call, rest.pop("tool_calls"))
    return additions


def _tool_call(call: Any) -> Section:
    if not isinstance(call, dict):
        return Section(SectionKind.ADDITION, "tool call", [call])
    rest = dict(call)
    call_id = _take_text(rest, "id")
    function = dict(object_at(rest, "function"))
    if not function:
        return Section(SectionKind.ADDITION, "tool call", [], call_id, rest, needs_details=True)
    del rest["function"]
    if rest.get("type") == "function":
        del rest["type"]
    name = _take_text(function, "name")
    title = f"tool call {name or ''}".rstrip()
    parts = _take_parts(function, "arguments")
    if function:
        rest["function"] = function
    return Section(SectionKind.ADDITION, title, parts, call_id, rest, name=name)

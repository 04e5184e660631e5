"""Reasoning as a chat server gave it, carried in a reasoning item's `encrypted_content`.

Some servers refuse a tool loop unless their reasoning, or a signature of it, comes back in the
field that it came in. The client echoes the item, so the relay need keep nothing. It is encoded,
not encrypted.
"""

import base64
from typing import Any

from responses_relay.api import jsontext
from responses_relay.api.items import REASONING_MARK
from responses_relay.api.jsontext import Object, list_at, object_at, string_at
from responses_relay.dialects.chat.think_tags import CLOSING_TAG
from responses_relay.dialects.chat.values import encode
from responses_relay.dialects.chat.workarounds import Workaround, Workarounds

_TEXTS = ("reasoning_content", "reasoning", "reasoning_text", "thinking")
_LISTS = ("reasoning_details", "thinking_blocks")
_SIGNATURES = (
    "extra_content",
    "thought_signature",
    "reasoning_signature",
    "reasoning_opaque",
    "encrypted_content",
)
FIELDS = frozenset({*_TEXTS, *_LISTS, *_SIGNATURES})
"""Of a message."""
CALL_FIELDS = frozenset({*_SIGNATURES, "provider_specific_fields"})
PARTS = ("thinking", "redacted_thinking", "reasoning")
"""Types of content part. They are carried under `content`, and a call's fields under `calls`."""
TAGGED = "think_tags"
"""The key for reasoning that came between tags at the start of the text."""
MID_TEXT = "mid_text"
"""The key that marks reasoning which came after the reply's text had begun."""
NO_SIGNATURE = {
    "extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}
}
"""Gemini's documented value for a call that another model made."""

_INNER_TEXTS = ("text", "summary", "thinking")
_STREAMED = frozenset({*_TEXTS, *_INNER_TEXTS, TAGGED})


def fields_in(holder: Object, names: frozenset[str] = FIELDS) -> Object:
    return {key: value for key, value in holder.items() if key in names and value}


def text_in(fields: Object, seen: set[str]) -> str:
    """Servers that use several fields say the same in each, not always in the same chunk.

    `seen` gathers the fields that have had text. Only the plainest kind among them is read.
    """
    for names in (_TEXTS, _LISTS, ("content",)):
        for name in names:
            if name not in fields:
                continue
            text = _text(fields[name])
            if text:
                seen.add(name)
                return text
        if not seen.isdisjoint(names):
            break
    return ""


def _text(value: Any) -> str:
    if isinstance(value, list):
        return "".join(map(_text, value))
    if isinstance(value, dict):
        return "".join(_text(value.get(key)) for key in _INNER_TEXTS)
    if isinstance(value, str):
        return value
    return ""


def merge(whole: Object, piece: Object) -> None:
    """Add a piece from a stream, giving what a reply that was not streamed would hold."""
    for key, value in piece.items():
        old = whole.get(key)
        if isinstance(value, list):
            if not isinstance(old, list):
                whole[key] = []
            _merge_entries(whole[key], value)
        elif isinstance(value, dict) and isinstance(old, dict):
            merge(old, value)
        elif key in _STREAMED and isinstance(value, str) and isinstance(old, str):
            whole[key] += value
        elif value or not old:
            whole[key] = value


def _merge_entries(entries: list[Any], more: list[Any]) -> None:
    for entry in more:
        if entries and _continues(entries[-1], entry):
            merge(entries[-1], entry)
        else:
            entries.append(entry)


def _continues(last: Any, entry: Any) -> bool:
    if not isinstance(last, dict) or not isinstance(entry, dict):
        return False
    if "data" in entry:
        return False  # An encrypted block comes whole.
    if last.get("signature") and (_text(entry) or entry.get("signature")):
        return False  # A signature ends the block that it signs.
    pairs = ((last.get(key), entry.get(key)) for key in ("type", "index", "id"))
    return all(old == new or old is None or new is None for old, new in pairs)


def pack(carried: Object) -> str:
    return REASONING_MARK + base64.urlsafe_b64encode(encode(carried)).decode()


def unpack(item: Object) -> Object | None:
    """None if the reasoning is another provider's."""
    packed = string_at(item, "encrypted_content") or ""
    if not packed.startswith(REASONING_MARK):
        return None
    try:
        return jsontext.load_object(base64.urlsafe_b64decode(packed.removeprefix(REASONING_MARK)))
    except ValueError:
        return None


def restore(carried: Object, message: Object, workarounds: Workarounds) -> None:
    """Put reasoning back into the assistant message that it came with."""
    tagged = string_at(carried, TAGGED)
    if tagged:
        if CLOSING_TAG not in tagged:
            tagged += CLOSING_TAG
        message["content"] = tagged + (message["content"] or "")
    fields = fields_in(carried)
    if carried.get("reasoning_content") == "":
        fields["reasoning_content"] = ""
    parts = list_at(carried, "content")
    if (fields or parts) and workarounds.use(Workaround.NO_REASONING):
        return
    message.update(fields)
    if parts:
        text = message["content"]
        message["content"] = list(parts)
        if text:
            message["content"].append({"type": "text", "text": text})


def of_call(carried: Object, call_id: str, workarounds: Workarounds) -> Object:
    """The fields that go back with one call."""
    fields = fields_in(object_at(object_at(carried, "calls"), call_id), CALL_FIELDS)
    if fields and workarounds.use(Workaround.NO_REASONING):
        return {}
    return fields

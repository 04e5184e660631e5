"""Whether a client's items are an *echo* of a response's output, which the upstream then has.

The rule: an echo may leave out or refer to what the server made, but never change it. A field with
another value, or a new one, makes it a different item. An item that its id does not stand for, such
as a message or a function call, must keep all that a model reads.

The output is remembered as its *shape*: each item's fields, with a digest in place of each value.
"""

import hashlib
from collections.abc import Iterator
from typing import Any

from responses_relay.api import items, jsontext
from responses_relay.api.jsontext import Object, string_at
from responses_relay.api.text import clip

type Shape = list[list[Object]]
"""For each item of an output, each form in which the server gave it."""

_MAY_LEAVE_OUT = frozenset({"id", *items.OFTEN_DROPPED})
# The API wants some of these even from a client that kept none, so empty means left out.
_EMPTY_IS_ABSENT = frozenset({"summary", "content", "annotations", "logprobs"})
# Deeper or larger values are compared whole.
_DEPTH, _MOST_FIELDS, _MOST_PARTS = 3, 32, 8


def shape_of(output: list[Any], finished: list[Any]) -> Shape:
    """`finished` has the items of the `output_item.done` events, which a client may echo instead.

    Servers encrypt reasoning and name items afresh each time. Any other difference is not trusted.
    """
    shape = [[_shape(_spelt_out(item))] for item in output]
    if finished != output and len(finished) == len(output):
        for forms, item, other in zip(shape, output, finished, strict=True):
            form = _shape(_spelt_out(other))
            differing = {k for k in form | forms[0] if form.get(k) != forms[0].get(k)}
            reasoning = items.type_of(item) == items.type_of(other) == "reasoning"
            if differing and (reasoning or differing <= _MAY_LEAVE_OUT):
                forms.append(form)
    return shape


def difference(sent: list[Any], shape: Shape, first: int) -> str | None:
    """Why `sent` does not start with an echo, in words. `first` is the index of its first item."""
    for number, (item, forms) in enumerate(zip(sent, shape, strict=False), first + 1):
        fields = _spelt_out(item)
        changes = [_change(fields, form) for form in forms]
        if all(changes):
            return f"item {number}: {clip(fields['type'], 40)} {changes[0]}"
    return None


def marks_of(item: Any) -> Iterator[bytes]:
    """What tells a reply that starts with this item from other replies to the same request.

    Any echo of the item has at least one of these: its id, or else what it cannot leave out.
    """
    if name := string_at(item, "id"):
        yield items.digest_of({"type": "item_reference", "id": name})
    yield items.digest_of(item)
    if items.type_of(item) == "reasoning" and (sealed := string_at(item, "encrypted_content")):
        yield jsontext.digest(sealed)
    elif name and items.type_of(item) in items.KNOWN_BY_ID:
        yield items.digest_of(item | {"id": None})


def _spelt_out(item: Any) -> Object:
    if not isinstance(item, dict):
        return {"type": "", "value": item}
    fields: Object = _present(item) | {"type": items.type_of(item)}
    if "arguments" in fields:  # Here a null is data.
        fields["arguments"] = jsontext.digest(items.arguments_of(item["arguments"])).hex()
    if fields["type"] == "message" and isinstance(content := fields.get("content"), str | list):
        parts = [{"type": "input_text", "text": content}] if isinstance(content, str) else content
        fields["content"] = [
            part | {"type": "input_text"} if string_at(part, "type") in items.TEXT_PARTS else part
            for part in parts
        ]
    return fields


def _present(value: Any) -> Any:
    if isinstance(value, list):
        return [_present(part) for part in value]
    if not isinstance(value, dict):
        return value
    return {
        key: _present(member)
        for key, member in value.items()
        if member is not None
        and key not in items.CLIENT_ONLY
        and not (member == [] and key in _EMPTY_IS_ABSENT)
    }


def _shape(value: Any, depth: int = 0) -> Any:
    if isinstance(value, dict) and (not depth or (depth < _DEPTH and len(value) <= _MOST_FIELDS)):
        return {key: _shape(member, depth + 1) for key, member in value.items()}
    if isinstance(value, list) and depth < _DEPTH and len(value) <= _MOST_PARTS:
        return [_shape(part, depth + 1) for part in value]
    return _digest(value)


def _digest(value: Any) -> str:
    if isinstance(value, str):  # Nearly all are, and need no JSON.
        return hashlib.sha256(b"$" + value.encode(errors="surrogatepass")).hexdigest()[:16]
    return jsontext.digest(value).hex()[:16]


def _change(fields: Object, form: Object) -> str | None:
    kind = fields["type"]
    if kind == "item_reference":
        fields = {key: value for key, value in fields.items() if key != "type"}
        if "id" not in fields:
            return "has no id"
    elif _digest(kind) != form["type"]:
        return "stands where the reply had another kind of item"
    by_id = "id" in fields and (kind == "item_reference" or kind in items.KNOWN_BY_ID)
    for key in fields | form:
        if key not in form:
            return f"has a new {clip(key, 40)}"
        if key not in fields:
            sealed = key == "summary" and "encrypted_content" in fields
            if not (by_id or sealed or key in _MAY_LEAVE_OUT):
                return f"has no {clip(key, 40)}"
        elif not _within(fields[key], form[key], by_id):
            return f"has other {clip(key, 40)}"
    return None


def _within(value: Any, shape: Any, by_id: bool) -> bool:
    if isinstance(shape, dict):
        return (
            isinstance(value, dict)
            and all(k in shape and _within(v, shape[k], by_id) for k, v in value.items())
            and (by_id or shape.keys() - value.keys() <= _MAY_LEAVE_OUT)
        )
    if isinstance(shape, list):
        return (
            isinstance(value, list)
            and len(value) == len(shape)
            and all(_within(part, held, by_id) for part, held in zip(value, shape, strict=True))
        )
    return bool(_digest(value) == shape)

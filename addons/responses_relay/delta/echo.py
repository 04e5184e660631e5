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
from responses_relay.api.item_types import KNOWN_BY_ID
from responses_relay.api.jsontext import Object, string_at
from responses_relay.support.text import clip

type Shape = list[list[Object]]
"""For each item of an output, each form in which the server gave it."""

_MAY_LEAVE_OUT = frozenset({"id", *items.OFTEN_DROPPED})
# The API wants some of these even from a client that kept none, so empty means left out.
_EMPTY_IS_ABSENT = frozenset({"summary", "content", "annotations", "logprobs"})
# Deeper or larger values are compared whole.
_DEPTH = 3
_MOST_FIELDS = 32
_MOST_PARTS = 8


def shape_of(output: list[Any], finished: list[Any]) -> Shape:
    """`finished` has the items of the `output_item.done` events, which a client may echo instead.

    Servers encrypt reasoning and name items afresh each time. Any other difference is not trusted.
    """
    shape = [[_shape(_spelt_out(item))] for item in output]
    if finished == output or len(finished) != len(output):
        return shape
    for forms, item, other in zip(shape, output, finished, strict=True):
        first = forms[0]
        second = _shape(_spelt_out(other))
        differing = {key for key in first | second if first.get(key) != second.get(key)}
        is_reasoning = items.type_of(item) == items.type_of(other) == "reasoning"
        if differing and (is_reasoning or differing <= _MAY_LEAVE_OUT):
            forms.append(second)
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
    name = string_at(item, "id")
    if name:
        yield items.digest_of({"type": "item_reference", "id": name})
    yield items.digest_of(item)
    kind = items.type_of(item)
    sealed = string_at(item, "encrypted_content")
    if kind == "reasoning" and sealed:
        yield jsontext.digest(sealed)
    elif name and kind in KNOWN_BY_ID:
        yield items.digest_of(item | {"id": None})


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


def _arguments_digest(arguments: Any) -> str:
    """Arguments are compared whole, since a null among them is data."""
    return jsontext.digest(items.arguments_of(arguments)).hex()


_ECHO = items.ItemRules(
    item_fields=_present,
    part_fields=dict,  # `_present` has been through the parts already.
    keeps_id=lambda kind, fields: True,
    arguments=_arguments_digest,
    output_is_data=False,
)


def _spelt_out(item: Any) -> Object:
    if not isinstance(item, dict):
        return {"type": "", "value": item}
    return items.normalised(item, _ECHO)


def _shape(value: Any, depth: int = 0) -> Any:
    if isinstance(value, dict):
        is_small = depth < _DEPTH and len(value) <= _MOST_FIELDS
        if depth == 0 or is_small:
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
    by_id = "id" in fields and (kind == "item_reference" or kind in KNOWN_BY_ID)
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
        if not isinstance(value, dict) or value.keys() - shape.keys():
            return False
        left_out = shape.keys() - value.keys()
        if not by_id and not left_out <= _MAY_LEAVE_OUT:
            return False
        return all(_within(member, shape[key], by_id) for key, member in value.items())
    if isinstance(shape, list):
        if not isinstance(value, list) or len(value) != len(shape):
            return False
        return all(_within(part, held, by_id) for part, held in zip(value, shape, strict=True))
    return bool(_digest(value) == shape)

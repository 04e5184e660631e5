"""Making a conversation short enough to be summarised, once the upstream has said that it is not.

Long texts lose their middles first, and then the oldest steps go. Instructions stay whole, and
every message of the user's stays, since that is where the task is.
"""

from typing import Any

from responses_relay.api import items, jsontext
from responses_relay.api.jsontext import Object

_SHORTEST_TEXT = 400
# A user's message may be an earlier summary, which is all that is left of what it tells.
_USER_TEXT_FACTOR = 8
_GAP = "\n[… left out …]\n"
_TEXTS = frozenset({"text", "content", "output", "input"})
_MEDIA = ("input_image", "input_file", "input_audio")


def shortened(conversation: list[Any], share: float) -> list[Any]:
    """About this share of the conversation's size, not counting its instructions."""
    size = _size(conversation)
    room = size * share
    longest = size
    clipped = conversation
    while size > room and longest > _SHORTEST_TEXT:
        longest = max(_SHORTEST_TEXT, longest * 2 // 3)
        clipped = [_clipped_item(item, longest) for item in conversation]
        size = _size(clipped)
    return _without_oldest(clipped, size - room)


def _size(conversation: list[Any]) -> int:
    return len(jsontext.dumps([i for i in conversation if items.kind_of(i) != items.SYSTEM]))


def _clipped_item(item: Any, longest: int) -> Any:
    kind = items.kind_of(item)
    if kind == items.SYSTEM or not isinstance(item, dict):
        return item
    if kind == items.USER:
        longest = max(longest, _SHORTEST_TEXT * _USER_TEXT_FACTOR)
    clipped = _clipped_fields(item, longest)
    arguments = item.get("arguments")
    if isinstance(arguments, str) and len(arguments) > longest:  # Some servers parse them.
        clipped["arguments"] = jsontext.dumps({"shortened": _clipped(arguments, longest)}).decode()
    return clipped


def _clipped_fields(holder: Object, longest: int) -> Object:
    if holder.get("type") in _MEDIA:
        return {"type": "input_text", "text": "[An attachment is left out.]"}
    return holder | {key: _clipped(holder[key], longest) for key in _TEXTS & holder.keys()}


def _clipped(value: Any, longest: int) -> Any:
    if isinstance(value, list):
        return [_clipped(part, longest) for part in value]
    if isinstance(value, dict):
        return _clipped_fields(value, longest)
    if isinstance(value, str) and len(value) > longest:
        return value[: longest // 2] + _GAP + value[-longest // 2 :]
    return value


def _without_oldest(conversation: list[Any], excess: float) -> list[Any]:
    """A step goes whole, because servers refuse a result without its call."""
    kept = []
    is_dropping = False
    follows_model = False
    for item in conversation:
        kind = items.kind_of(item)
        from_model = kind in items.FROM_MODEL
        if from_model and not follows_model:
            is_dropping = excess > 0
        follows_model = from_model
        if is_dropping and kind not in (items.USER, items.SYSTEM):
            excess -= len(jsontext.dumps(item))
        else:
            kept.append(item)
    return kept

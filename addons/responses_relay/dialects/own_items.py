"""Items that the relay made and a client has sent back, which no upstream could read.

A summary is a `compaction` item whose `encrypted_content` is `SUMMARY_MARK` and then the JSON
object `{"text": …}` in URL-safe base64. It is encoded, not encrypted. Clients keep it in their
threads, so every later version must read this format.
"""

import base64
from dataclasses import dataclass
from typing import Any

from responses_relay.api import items, jsontext
from responses_relay.api.jsontext import Object, string_at
from responses_relay.api.request import Request

_PREFACE = (
    "The earlier part of this conversation no longer fits in the context. This summary takes its "
    "place. Carry on from where it ends, and do not repeat work that is done.\n\n"
)


@dataclass(frozen=True)
class ReadableItems:
    array: bytes
    reasoning_left_out: bool


def summary_item(name: str, text: str) -> Object:
    packed = base64.urlsafe_b64encode(jsontext.dumps({"text": text})).decode()
    return {"type": "compaction", "id": name, "encrypted_content": items.SUMMARY_MARK + packed}


def user_message(text: str) -> Object:
    return {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}


def as_sent(item: Any) -> Any:
    """What a Responses server gets in an item's place. None if it gets nothing."""
    if not items.is_relays_own(item):
        return item
    if item["type"] == "reasoning":
        return None
    packed = item["encrypted_content"].removeprefix(items.SUMMARY_MARK)
    try:
        text = string_at(jsontext.load_object(base64.urlsafe_b64decode(packed)), "text")
    except ValueError:
        text = None
    if text is None:
        return item  # The error for an item that is damaged is better than a gap in the history.
    return user_message(_PREFACE + text)


def readable(request: Request, start: int, keeps_reasoning: bool) -> ReadableItems:
    """The items from `start` on. All but the relay's own keep the client's bytes."""
    arrays = []
    left_out = False
    index = request.history.traits.find(items.OWN, start)
    copied = start
    while index >= 0:
        sent = as_sent(request.items(index, index + 1)[0])
        if sent or not keeps_reasoning:
            arrays.append(request.items_from(copied, index))
            copied = index + 1
            if sent:
                arrays.append(jsontext.dumps([sent]))
            else:
                left_out = True
        index = request.history.traits.find(items.OWN, index + 1)
    return ReadableItems(jsontext.concatenate(*arrays, request.items_from(copied)), left_out)

"""What a server would send for a reply that someone wrote."""

import re
from collections.abc import Iterator
from typing import Any

from responses_relay.api.jsontext import Object, list_at, string_at

_WORDS = re.compile(r"\s*\S+|\s+")
_STREAMED_FIELDS = {
    "function_call": ("arguments", "response.function_call_arguments"),
    "custom_tool_call": ("input", "response.custom_tool_call_input"),
}
_STREAMED_PARTS = {"output_text": "text", "refusal": "refusal"}
_NO_USAGE = {
    "input_tokens": 0,
    "input_tokens_details": {"cached_tokens": 0},
    "output_tokens": 0,
    "output_tokens_details": {"reasoning_tokens": 0},
    "total_tokens": 0,
}
_NO_CHAT_USAGE = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}


def one_message(messages: list[Any]) -> Object:
    """In a chat reply, the text and every call are in one message."""
    texts = [string_at(message, "content") or "" for message in messages]
    calls = [call for message in messages for call in list_at(message, "tool_calls")]
    message: Object = {"role": "assistant", "content": "".join(texts) or None}
    if calls:
        message["tool_calls"] = calls
    return message


def response(items: list[Any], name: str, settings: Object) -> Object:
    return {
        "id": name,
        "object": "response",
        "created_at": 0,
        "model": settings.get("model", ""),
        "status": "completed",
        "output": items,
        "parallel_tool_calls": settings.get("parallel_tool_calls", True),
        "tool_choice": settings.get("tool_choice", "auto"),
        "tools": settings.get("tools", []),
        "usage": _NO_USAGE,
    }


def response_events(whole: Object) -> list[Any]:
    begun: Object = whole | {"status": "in_progress", "output": [], "usage": None}
    events = [
        {"type": "response.created", "response": begun},
        {"type": "response.in_progress", "response": begun},
    ]
    for number, item in enumerate(whole["output"]):
        events += _item_events(item, number)
    events.append({"type": "response.completed", "response": whole})
    return [event | {"sequence_number": number} for number, event in enumerate(events)]


def _item_events(item: Object, number: int) -> Iterator[Object]:
    added = {"type": "response.output_item.added", "output_index": number}
    place = {"item_id": item.get("id"), "output_index": number}
    kind = string_at(item, "type")
    if kind == "message":
        yield added | {"item": item | {"status": "in_progress", "content": []}}
        for position, part in enumerate(list_at(item, "content")):
            yield from _part_events(part, place | {"content_index": position})
    elif kind in _STREAMED_FIELDS:
        field, prefix = _STREAMED_FIELDS[kind]
        yield added | {"item": item | {"status": "in_progress", field: ""}}
        yield from _text_events(prefix, field, item[field], place)
    else:
        yield added | {"item": item}
    yield {"type": "response.output_item.done", "output_index": number, "item": item}


def _part_events(part: Object, place: Object) -> Iterator[Object]:
    added = {"type": "response.content_part.added", **place}
    field = _STREAMED_PARTS.get(part["type"])
    if field:
        yield added | {"part": part | {field: ""}}
        prefix = f"response.{part['type']}"
        yield from _text_events(prefix, field, part[field], place | {"logprobs": []})
    else:
        yield added | {"part": part}
    yield {"type": "response.content_part.done", **place, "part": part}


def _text_events(prefix: str, field: str, text: str, place: Object) -> Iterator[Object]:
    for word in _WORDS.findall(text):
        yield {"type": f"{prefix}.delta", **place, "delta": word}
    yield {"type": f"{prefix}.done", **place, field: text}


def completion(messages: list[Any], name: str, settings: Object) -> Object:
    choices = []
    for number, message in enumerate(messages):
        reason = "stop"
        if message.get("tool_calls"):
            reason = "tool_calls"
        choices.append({"index": number, "message": message, "finish_reason": reason})
    head = {"id": name, "object": "chat.completion", "created": 0}
    return {**head, "model": settings.get("model", ""), "choices": choices, "usage": _NO_CHAT_USAGE}


def completion_chunks(whole: Object) -> list[Any]:
    head = whole | {"object": "chat.completion.chunk", "usage": None}
    chunks: list[Any] = []
    for choice in whole["choices"]:
        delta = dict(choice["message"])
        if delta.get("tool_calls"):
            calls = enumerate(delta["tool_calls"])
            delta["tool_calls"] = [{"index": number, **call} for number, call in calls]
        start = {"index": choice["index"], "delta": delta, "finish_reason": None}
        end: Object = start | {"delta": {}, "finish_reason": choice["finish_reason"]}
        chunks += [head | {"choices": [start]}, head | {"choices": [end]}]
    return [*chunks, "data: [DONE]\n\n"]

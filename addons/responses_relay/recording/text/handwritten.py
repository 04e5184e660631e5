"""What a server would send for a reply that someone wrote."""

from typing import Any

from responses_relay.api.jsontext import Object, list_at, string_at
from responses_relay.api.writer import plain_response

_NO_USAGE = {
    "input_tokens": 0,
    "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
    "output_tokens": 0,
    "output_tokens_details": {"reasoning_tokens": 0},
    "total_tokens": 0,
}
_NO_CHAT_USAGE = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}


def one_message(messages: list[Any]) -> Object:
    """These chat messages as one, since a reply has its text and every call in one message."""
    texts = [string_at(message, "content") or "" for message in messages]
    calls = [call for message in messages for call in list_at(message, "tool_calls")]
    message: Object = {"role": "assistant", "content": "".join(texts) or None}
    if calls:
        message["tool_calls"] = calls
    return message


def response(items: list[Any], name: str, settings: Object) -> Object:
    return plain_response(name, settings, items) | {"usage": _NO_USAGE}


def completion(messages: list[Any], name: str, settings: Object) -> Object:
    choices = []
    for number, message in enumerate(messages):
        reason = "tool_calls" if message.get("tool_calls") else "stop"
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

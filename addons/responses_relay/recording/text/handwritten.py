"""A reply or an error that someone wrote: its checks, and what a server would send for it."""

from http.client import responses as reasons
from typing import Any

from responses_relay.api.errors import ApiError
from responses_relay.api.item_types import ITEM_TYPES
from responses_relay.api.jsontext import Object, object_at, string_at
from responses_relay.api.writer import plain_response
from responses_relay.recording.text.mistakes import Bracketed, Mistake, line_of
from responses_relay.recording.text.turn import BODY_KEYS, TextTurn

_NO_USAGE = {
    "input_tokens": 0,
    "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
    "output_tokens": 0,
    "output_tokens_details": {"reasoning_tokens": 0},
    "total_tokens": 0,
}
_NO_CHAT_USAGE = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}


def check_reply(given: Any) -> None:
    """Refuse JSON that was meant as the reply's text, and that YAML has read as items."""
    is_listed = isinstance(given, list)
    is_words = isinstance(given, Bracketed) and all(isinstance(one, str) for one in given)
    for written in given if is_listed else [given]:
        if is_words or not _is_reply_item(written, is_listed):
            problem = (
                "this is no item of a reply, such as `assistant: TEXT` or `call: NAME`. "
                "If it is the reply's text, put it in single quotes"
            )
            raise Mistake(problem, line_of(written))


def _is_reply_item(written: Any, is_listed: bool) -> bool:
    if not isinstance(written, dict):
        return isinstance(written, str)
    if written.get("role", "assistant") != "assistant":
        return False
    kind = string_at(written, "type")
    if kind is None and "role" in written:
        return any(key in written for key in ("content", "tool_calls", "refusal"))
    if kind is None:
        return any(key in written for key in ("assistant", "call", "wire", "$", "$json"))
    if kind == "message":
        return "content" in written
    if kind == "function_call":
        return "name" in written
    # The API gives every item an id, also one of a type that is new.
    return kind in ITEM_TYPES or (is_listed and bool(string_at(written, "id")))


def check_answer(document: Object, turn: TextTurn) -> None:
    """Refuse a `status` that does not go with the rest of a turn which has no `wire`."""
    status = document.get("status", 200)
    if status is None:
        return
    if status >= 400 and document.get("reply"):
        problem = f"a turn with status {status} has no `reply`. Give its message as `error`"
        raise Mistake(problem, line_of(document, "reply"))
    has_body = any(key in document for key in BODY_KEYS)
    if status >= 400 or has_body:
        return
    if "error" in document:
        problem = "`error` needs a `status` such as 500, or `status: null` for a lost connection"
        raise Mistake(problem, line_of(document, "error"))
    if turn.input is not None:
        raise Mistake("this turn has no `reply`", line_of(document))


def error_body(status: int, error: str | Object | None) -> Object:
    """The API's envelope round an error's message, or round its fields."""
    kind = "server_error" if status >= 500 else "invalid_request_error"
    usual = ApiError(status, reasons.get(status, "Error"), type=kind).envelope()["error"]
    if isinstance(error, str):
        error = {"message": error}
    return {"error": usual | (object_at(error, "error") or error or {})}


def one_message(messages: list[Any]) -> Object:
    """These chat messages as one, since a reply has its text and every call in one message."""
    joined: Object = {"role": "assistant", "content": None}
    for message in messages:
        kind = string_at(message, "type")
        if kind in ITEM_TYPES:
            raise Mistake(f"a chat completion has no `{kind}` item. Use `assistant` or `call`")
        for key, value in message.items():
            if value and key != "role":
                joined[key] = _joined(key, joined.get(key), value)
    return joined


def _joined(key: str, earlier: Any, later: Any) -> Any:
    if earlier is None:
        return later
    if any(isinstance(earlier, kind) and isinstance(later, kind) for kind in (str, list)):
        return earlier + later
    raise Mistake(f"a chat completion is one message, and these values of `{key}` cannot be joined")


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

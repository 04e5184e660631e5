"""The requests that `check` sends. Each differs from another in one thing, which a count shows."""

from typing import Any

from responses_relay.api.config import Api
from responses_relay.api.jsontext import Object
from responses_relay.checking.replies import ProbeReply

CODE_WORD = "marigold"
_SHORT_REPLY = 16  # OpenAI takes no less.
_ROOM_TO_REASON = 128
_QUESTION = "What was the code word? Answer in one word."
_PADDING = (
    "The harbour office keeps a table of the tides for each day of the year. It gives the time and "
    "the height of high and low water at the north pier, the south pier and the old ferry steps. "
    "Pilots read it before they bring a ship in, and so do the people who dig for bait on the sand."
)
_SCHEMA = {"type": "object", "properties": {"pier": {"type": "string"}}, "required": ["pier"]}
_FUNCTION = {"name": "tide_table", "description": _PADDING, "parameters": _SCHEMA}
FUNCTION_TOOL = {"type": "function", **_FUNCTION}
OTHER_TOOLS: dict[str, Object] = {
    "custom": {"type": "custom", "name": "tide_notes", "description": _PADDING},
    "namespace": {
        "type": "namespace",
        "name": "harbour",
        "description": "The harbour office.",
        "tools": [FUNCTION_TOOL | {"name": "tide_heights"}],
    },
}
"""Codex offers these kinds beside functions."""


def _message(role: str, text: str) -> Object:
    part = {"type": "input_text", "text": text}
    if role == "assistant":
        part["type"] = "output_text"
    return {"type": "message", "role": role, "content": [part]}


def _result(call_id: object) -> Object:
    return {"type": "function_call_output", "call_id": call_id, "output": "High water is at noon."}


def question(api: Api, with_tool: bool = False, padded: bool = False) -> Object:
    text = _QUESTION
    if padded:
        text = f"{_PADDING} {text}"
    if api is Api.RESPONSES:
        return turn([_message("user", text)], with_tool)
    body: Object = {
        "messages": [{"role": "user", "content": text}],
        "max_tokens": _SHORT_REPLY,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    if with_tool:
        body["tools"] = [{"type": "function", "function": _FUNCTION}]
    return body


def turn(items: list[Any], with_tool: bool) -> Object:
    body: Object = {"input": items, "max_output_tokens": _SHORT_REPLY}
    if with_tool:
        body["tools"] = [FUNCTION_TOOL]
    return body | {"store": False, "stream": True}


def opening(with_tool: bool) -> Object:
    """A parent with each common kind of item. It invites the model to reason, and to call."""
    items = [_message("user", f"The code word is {CODE_WORD}. {_PADDING}")]
    request = "Say OK."
    if with_tool:
        call_id = "tide00001"  # Mistral's templates take only nine letters and digits.
        call = {"type": "function_call", "call_id": call_id, "name": _FUNCTION["name"]}
        items += [call | {"arguments": '{"pier": "north"}'}, _result(call_id)]
        request = "Look up the south pier, and after that tell me the code word."
    items.append(_message("assistant", "I have noted that, and will keep it in mind."))
    items.append(_message("user", request))
    fields = {"max_output_tokens": _ROOM_TO_REASON, "include": ["reasoning.encrypted_content"]}
    return turn(items, with_tool) | fields


def follow_up(parent: ProbeReply) -> list[Object]:
    """Many templates show the model its reasoning only until the user's next message."""
    results = [_result(call.get("call_id")) for call in parent.items("function_call")]
    return results or bare_question()


def bare_question() -> list[Object]:
    return [_message("user", _QUESTION)]


def delta(parent_id: str, items: list[Object], with_tool: bool) -> Object:
    return turn(items, with_tool) | {"previous_response_id": parent_id}


def field_refused(body: Object, reply: ProbeReply) -> str | None:
    """A field of this request that the server names in its refusal, and that we can do without."""
    if "include" in body and reply.objects_to("encrypted(_content)?"):
        return "include"
    for field in ("max_tokens", "max_output_tokens", "include", "stream_options", "stream"):
        if field in body and reply.objects_to(field):
            return field
    if "stream" in body and reply.objects_to("streaming"):
        return "stream"
    return None


def without(body: Object, fields: set[str]) -> Object:
    result = {name: value for name, value in body.items() if name not in fields}
    if "max_tokens" in body and "max_tokens" in fields:
        result["max_completion_tokens"] = _SHORT_REPLY
    if "stream" in fields:
        result.pop("stream_options", None)
    return result

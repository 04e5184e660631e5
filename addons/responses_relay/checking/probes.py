"""The requests that `check` sends. Each differs from another in one thing, which a count shows."""

from typing import Any

from responses_relay.api.endpoints import Api
from responses_relay.api.jsontext import Object
from responses_relay.checking.replies import ProbeReply

_SHORT_REPLY = 16  # OpenAI takes no less.
ROOM_TO_REASON: Object = {"max_output_tokens": 256, "include": ["reasoning.encrypted_content"]}
FUNCTION_NAME = "tide_table"
QUESTION = "What was the code word? Answer in one word."
PADDING = (
    "The harbour office keeps a table of the tides for each day of the year. It gives the time and "
    "the height of high and low water at the north pier, the south pier and the old ferry steps. "
    "Pilots read it before they bring a ship in, and so do the people who dig for bait on the sand."
)
_SCHEMA = {"type": "object", "properties": {"pier": {"type": "string"}}, "required": ["pier"]}
FUNCTION_TOOL = {
    "type": "function",
    "name": FUNCTION_NAME,
    "description": PADDING,
    "parameters": _SCHEMA,
}
OTHER_KINDS = ("custom", "namespace")
"""Codex offers these kinds of tool beside functions."""
_OPTIONAL_FIELDS = (
    ("include", "encrypted(_content)?"),
    ("tool_choice", "tool.choice"),
    ("reasoning", "reasoning(_effort)?|effort"),
    ("instructions", "instructions"),
    ("max_tokens", "max_tokens"),
    ("max_output_tokens", "max_output_tokens"),
    ("include", "include"),
    ("stream_options", "stream_options"),
    ("stream", "stream(ing)?"),
)
"""Each with the words by which a refusal names it, the surest first."""


def message(role: str, text: str) -> Object:
    part = {"type": "input_text", "text": text}
    if role == "assistant":
        part["type"] = "output_text"
    return {"type": "message", "role": role, "content": [part]}


def question(api: Api, padded: bool = False) -> Object:
    text = QUESTION
    if padded:
        text = f"{PADDING} {text}"
    if api is Api.RESPONSES:
        return turn([message("user", text)], with_tool=False)
    return {
        "messages": [{"role": "user", "content": text}],
        "max_tokens": _SHORT_REPLY,
        "stream": True,
        "stream_options": {"include_usage": True},
    }


def offering(api: Api, kind: str, description: str = PADDING) -> Object:
    """The question, with a tool of this kind and description. A function comes before any other.

    A namespace has the description in its member.
    """
    function = FUNCTION_TOOL | {"description": description}
    tools: list[Object] = [FUNCTION_TOOL]
    if api is Api.CHAT:
        tools = [{"type": function.pop("type"), "function": function}]
    elif kind == "function":
        tools = [function]
    elif kind == "custom":
        tools.append({"type": kind, "name": "tide_notes", "description": description})
    else:
        members = [function | {"name": "tide_heights"}]
        tools.append({"type": kind, "name": "harbour", "description": "Tides.", "tools": members})
    return question(api) | {"tools": tools}


def turn(items: list[Any], with_tool: bool) -> Object:
    body: Object = {"input": items, "max_output_tokens": _SHORT_REPLY}
    if with_tool:
        body["tools"] = [FUNCTION_TOOL]
    return body | {"store": False, "stream": True}


def for_its_count(body: Object) -> Object:
    """The same prompt, with a short reply."""
    return body | {"max_output_tokens": _SHORT_REPLY}


def field_refused(body: Object, reply: ProbeReply) -> str | None:
    """A field of this request that the server names in its refusal, and that we can do without."""
    for field, words in _OPTIONAL_FIELDS:
        if field in body and reply.objects_to(words):
            return field
    return None


def without(body: Object, fields: set[str]) -> Object:
    result = {name: value for name, value in body.items() if name not in fields}
    if "max_tokens" in body and "max_tokens" in fields:
        result["max_completion_tokens"] = _SHORT_REPLY
    if "stream" in fields:
        result.pop("stream_options", None)
    return result

"""What some chat servers refuse and others take, each with a request that meets it.

A habit takes a request's body, and says whether the server refuses it. Its words follow public
reports of real servers.
"""

import json
import re
from dataclasses import dataclass

from responses_relay.dialects.chat import reasoning
from responses_relay.dialects.chat.workarounds import Workaround
from tests.harness.upstream import called, result, said, user

ONE = called("f", a=1)
TWO = called("f", a=2)
IMAGE = {"type": "input_image", "image_url": "data:image/png;base64,AA=="}
FILE = {"type": "input_file", "file_id": "file_1"}
THOUGHT = {"type": "reasoning", "encrypted_content": reasoning.pack({"reasoning_content": "Hm."})}
SCHEMA = {"type": "object", "properties": {"a": {"type": "integer", "exclusiveMinimum": 0}}}
EITHER = {"oneOf": [SCHEMA, {"properties": {"b": {"type": "string"}}, "required": ["b"]}]}
REQUEST = {
    "instructions": "Help.",
    "input": [
        *(user([IMAGE, FILE]), THOUGHT, said("Well."), user("Go.")),
        *(ONE, TWO, result(ONE, ""), result(TWO, [IMAGE]), user("Hurry."), said("Soon.")),
    ],
    "tools": [
        {"type": "function", "name": "f", "parameters": SCHEMA},
        {"type": "function", "name": "g", "parameters": EITHER},
    ],
    "tool_choice": "required",
    "parallel_tool_calls": True,
    "stream": True,
    "max_output_tokens": 50,
    "temperature": 0.5,
    "top_p": 0.5,
    "service_tier": "flex",
    "reasoning": {"effort": "xhigh"},
    "text": {"format": {"type": "json_schema", "schema": SCHEMA}},
}


@dataclass(frozen=True)
class Habit:
    refuses: object
    words: tuple


def habit(refuses, *words):
    return Habit(refuses, words)


def field(name):
    return lambda body: name in body


def anywhere(text):
    return lambda body: text in json.dumps(body)


def any_message(test):
    return lambda body: any(map(test, body["messages"]))


def any_call(test):
    return any_message(lambda message: any(map(test, message.get("tool_calls", []))))


def out_of_turn(messages):
    roles = [message["role"] for message in messages if message["role"] != "system"]
    return any(role != ("user", "assistant")[index % 2] for index, role in enumerate(roles))


def out_of_turn_but_for_calls(body):
    return out_of_turn(m for m in body["messages"] if m["role"] != "tool" and "tool_calls" not in m)


HABITS = {
    Workaround.ALTERNATE_ROLES: habit(
        out_of_turn_but_for_calls,
        "Unexpected role 'user' after role 'tool'",
        "After the optional system message, conversation roles must alternate user/assistant/...",
        "A conversation must start with a user message.",
    ),
    Workaround.CALLS_AS_TEXT: habit(
        lambda body: out_of_turn(body["messages"]),
        "Only user and assistant roles are supported, with the exception of a system message!",
        "Unknown role: tool",
    ),
    Workaround.END_WITH_USER: habit(
        lambda body: body["messages"][-1]["role"] == "assistant",
        "Expected last role User or Tool (or Assistant with prefix True) but got assistant",
        "Assistant response prefill is incompatible with enable_thinking.",
    ),
    Workaround.NO_SYSTEM_ROLE: habit(
        any_message(lambda message: message["role"] == "system"),
        "System role not supported",
        "Developer instruction is not enabled for models/gemma-3",
        "Unsupported value: 'messages[0].role' does not support 'system' with this model.",
    ),
    Workaround.ONE_CALL_EACH: habit(
        any_message(lambda message: len(message.get("tool_calls", [])) > 1),
        "This model only supports single tool-calls at once!",
    ),
    Workaround.SHORT_CALL_IDS: habit(
        any_call(lambda call: not re.fullmatch("[A-Za-z0-9]{9}", call["id"])),
        "Tool call id was call_1 but must be a-z, A-Z, 0-9, with a length of 9.",
        "Tool call IDs should be alphanumeric strings with length 9!",
        "Invalid 'messages[2].tool_calls[0].id': string too long.",
        "messages.3.content.1: `tool_use` ids must be unique",
    ),
    Workaround.NO_NULL_CONTENT: habit(
        any_message(lambda message: message["content"] is None),
        "invalid message content type: <nil>",
        "Invalid value for 'content': expected a string, got null.",
        "messages.1.content: Input should be a valid string",
    ),
    Workaround.NO_BLANK_CONTENT: habit(
        any_message(lambda message: message["content"] == ""),
        "messages: text content blocks must be non-empty",
        "Invalid request: text content is empty",
    ),
    Workaround.FILL_REASONING: habit(
        any_message(lambda message: "tool_calls" in message and "reasoning_content" not in message),
        "thinking is enabled but reasoning_content is missing in assistant tool call message",
        "The `reasoning_content` in the thinking mode must be passed back to the API.",
    ),
    Workaround.FILL_SIGNATURES: habit(
        any_message(lambda m: "tool_calls" in m and "extra_content" not in m["tool_calls"][0]),
        "Function call is missing a thought_signature in functionCall parts.",
    ),
    Workaround.NO_REASONING: habit(
        anywhere("reasoning_content"),
        "'messages.2' : for 'role:assistant' the following must be satisfied"
        "[('messages.2' : property 'reasoning_content' is unsupported)]",
        "Extra inputs are not permitted, field: 'messages[2].reasoning'",
    ),
    Workaround.TEXT_ONLY: habit(
        anywhere("image_url"),
        "messages[1]: unknown variant `image_url`, expected `text`",
        "image input is not supported - hint: you may need to provide the mmproj",
        "Invalid content type. image_url is only supported by certain models.",
        "qwen3 is not a multimodal model",
        "No endpoints found that support image input",
        "messages.content.type 参数非法\uff0c取值范围 ['text']",
        "messages[1].content must be a string",
        "This model does not support images.",
        "Invalid content type: image_url",
    ),
    Workaround.NO_FILES: habit(
        anywhere("file_id"), "messages[1]: unknown variant `file`, expected `text` or `image_url`"
    ),
    Workaround.FLAT_SCHEMA_ROOTS: habit(
        lambda body: any("oneOf" in tool["function"]["parameters"] for tool in body["tools"]),
        "input_schema does not support oneOf, allOf, or anyOf at the top level",
        "Invalid schema for function 'g': schema must have type 'object' and not have "
        "'oneOf'/'anyOf'/'allOf'/'enum'/'not' at the top level.",
    ),
    Workaround.BASIC_SCHEMAS: habit(
        lambda body: '"exclusiveMinimum"' in json.dumps(body["tools"]),
        "Unknown name \"exclusiveMinimum\" at 'tools[0].function_declarations[0].parameters'",
        "tools.function.parameters is not a valid moonshot flavored json schema",
        "JSON schema conversion failed: Pattern must start with '^' and end with '$'",
    ),
    Workaround.DECLARE_PAST_TOOLS: habit(
        lambda body: "tools" not in body and anywhere("tool_calls")(body),
        "The toolConfig field must be defined when using toolUse and toolResult content blocks.",
    ),
    Workaround.MAX_COMPLETION_TOKENS: habit(
        field("max_tokens"),
        "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.",
    ),
    Workaround.NO_STREAM_OPTIONS: habit(
        field("stream_options"), "Unrecognized request argument supplied: stream_options"
    ),
}

"""What must hold of the chat translator for any bytes, and inputs for a fuzzer to start from."""

import contextlib
import itertools
import json
from functools import partial

from responses_relay.config.values import Config
from responses_relay.dialects.base import Outgoing, Reply, Untranslatable
from responses_relay.dialects.chat.dialect import Chat
from responses_relay.dialects.chat.histories import Histories
from responses_relay.dialects.chat.workarounds import Workaround
from tests.harness import chat

TOOLS = [
    {"type": "function", "name": "ff"},
    {"type": "namespace", "name": "n", "tools": [{"type": "custom", "name": "c"}]},
    {"type": "tool_search", "execution": "client"},
]
SCHEMA = {
    "oneOf": [{"$ref": "#/$defs/a"}, {"properties": {"b": {"const": "c"}}, "required": ["b"]}],
    "$defs": {"a": {"properties": {"b": {"type": ["array"], "items": {"$ref": "#/$defs/a"}}}}},
}


def _stream(*deltas, end):
    return chat.sse(*({"choices": [{"delta": delta}]} for delta in deltas), *end)


def _call(index, name, arguments, **fields):
    function = {"name": name, "arguments": arguments}
    return {"tool_calls": [{"index": index, "id": name, "function": function, **fields}]}


def _request(*items, **fields):
    return json.dumps({"model": "m", "input": items, **fields}).encode()


STREAMS = [
    _stream(
        {"reasoning": "a", "reasoning_details": [{"text": "a", "index": 0}]},
        {"content": [{"type": "thinking", "thinking": [{"text": "b"}]}, {"text": "c"}]},
        end=[{"choices": [{"finish_reason": "length"}], "usage": {"prompt_tokens": 1}}],
    ),
    _stream(
        _call(0, "ff", '{"a"', extra_content={"s": 1}),
        _call(1, "n__c", '{"input":"\\ud83d'),
        _call(0, "", ":1}"),
        _call(1, "", '\\ude00\\n"}'),
        end=[chat.DONE],
    ),
    _stream(_call(0, "f", ""), _call(0, "f", "{}"), _call(0, "tool_search", "{}"), end=[chat.DONE]),
    _stream({"content": "a", "refusal": "b"}, end=[b': a\r\n\r\nerror: {"message":"c"}\n\n']),
    _stream({"content": " <thi"}, {"content": "nk>a</"}, {"content": "think> b"}, end=[chat.DONE]),
    _stream({"content": "<think>a", "reasoning_content": ""}, _call(0, "ff", "{"), end=[chat.DONE]),
    b'{"choices":[{"message":{"content":"a","tool_calls":[{"function":{"name":"c"}}]}}]}',
]
REQUESTS = [
    _request(
        {"role": "developer", "content": "a"},
        {"type": "function_call", "call_id": "1", "name": "f", "arguments": "{}"},
        {"role": "user", "content": [{"type": "input_file", "file_id": "a"}]},
        {
            "type": "function_call_output",
            "call_id": "1",
            "output": [{"type": "input_image", "image_url": "a"}],
        },
    ),
    _request(
        {"type": "reasoning", "encrypted_content": "relay-chat-1:eyJyZWFzb25pbmciOiJhIn0="},
        {"type": "tool_search_call", "call_id": "1", "arguments": {}},
        {"type": "tool_search_output", "call_id": "1", "tools": TOOLS},
    ),
    _request(
        {"role": "assistant", "content": "a"},
        tools=TOOLS,
        tool_choice={"type": "allowed_tools", "mode": "auto", "tools": TOOLS[:1]},
        text={"format": {"type": "json_schema", "schema": {}}},
    ),
    _request({"role": "user", "content": "a"}, tools=[TOOLS[0] | {"parameters": SCHEMA}]),
]


def check_reply(data, cuts):
    """The events are well formed under any chunking, and their items make a valid next request."""
    out = chat.streamed([data], tools=TOOLS)
    ends = [0, *sorted(cuts), len(data)]
    pieces = [data[start:end] for start, end in itertools.pairwise(ends)]
    assert chat.streamed(pieces, tools=TOOLS) == out
    items = chat.check_events(out)[-1].get("response", {}).get("output", [])
    _, outgoing = chat.translate(input=[{"role": "user", "content": "a"}, *items], tools=TOOLS)
    chat.check_request(json.loads(outgoing.body))
    for status in (200, 500):
        chat.translate(tools=TOOLS)[0].reply(Reply(status, data))


def check_translation(data):
    """A request is refused or becomes a valid one, and the same one when it is remembered."""
    histories = Histories(shortest=1, block=16)
    given = Outgoing("/responses", data)
    every = frozenset(Workaround)
    for workarounds in (frozenset(), every, every - {Workaround.CALLS_AS_TEXT}):
        with contextlib.suppress(Untranslatable):
            outgoing = Chat(Config(), "1", 1, workarounds=workarounds).request(given)
            for _ in range(2):
                remembering = Chat(Config(), "1", 1, partial(histories.read, b""), workarounds)
                assert remembering.request(given) == outgoing
            body = json.loads(outgoing.body)
            chat.check_request({key: body[key] for key in body.keys() & chat.FIELDS})

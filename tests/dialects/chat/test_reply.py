import json

import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from responses_relay.config.values import Config
from responses_relay.dialects.base import Reply
from tests.harness.chat import DONE, USAGE, check_events, chunk, sse, streamed, translate
from tests.harness.upstream import result, user

EVENT = TypeAdapter(ResponseStreamEvent)
TOOLS = [
    {"type": "function", "name": "get_time"},
    {"type": "namespace", "name": "a", "tools": [{"type": "custom", "name": "exec"}]},
    {"type": "tool_search", "execution": "client"},
]


def events(*chunks, **options):
    """Checked against the SDK's types, and the same when fed byte by byte."""
    data = sse(*chunks)
    out = streamed([data], tools=TOOLS, **options)
    assert out == streamed([data[i : i + 1] for i in range(len(data))], tools=TOOLS, **options)
    given = check_events(out)
    for event in given:
        error = event.get("response", {}).get("error") or {}
        if error.get("code") not in ("context_length_exceeded", "upstream_error"):
            EVENT.validate_python(event)
    return given


def output(*chunks):
    final = events(*chunks, chunk("stop"), DONE)[-1]
    assert final["type"] == "response.completed"
    return final["response"]["output"]


def piece(index=None, id=None, name=None, arguments=None, **fields):
    function = {"name": name, "arguments": arguments}
    return chunk(tool_calls=[{"index": index, "id": id, "function": function, **fields}])


def test_each_chunk_goes_out_as_it_arrives():
    translator = translate(stream=True, tools=TOOLS)[0].stream()
    for given, kind, text in [
        (chunk(reasoning="Hm"), "reasoning_summary_text", "Hm"),
        (chunk(content="é"), "output_text", "é"),
        (chunk(refusal="No"), "refusal", "No"),
        (piece(0, "1", "f", '{"a"'), "function_call_arguments", '{"a"'),
        (piece(1, "2", "a__exec", '{"input": "x\\n\\ud83d'), "custom_tool_call_input", "x\n"),
        (piece(1, arguments="\\ude00\\"), "custom_tool_call_input", "😀"),
    ]:
        event = json.loads(translator.feed(sse(given)).splitlines()[-2][6:])
        assert (event["type"], event["delta"]) == (f"response.{kind}.delta", text)


A, B = '{"a":1}', '{"b":2}'
TWO = [("f", A), ("f", B)]
CALLS = {
    "interleaved": (
        [(0, "1", "f", '{"a"'), (1, "2", "f", '{"b"'), (0, "", "", ":1}"), (1, "", "", ":2}")],
        TWO,
    ),
    "no index": ([(None, "1", "f", '{"a"'), (None, "", "", ":1}"), (None, "2", "f", B)], TWO),
    "one index": ([(0, "1", "f", A), (0, "2", "f", ""), (0, None, None, B)], TWO),
    "one index, interleaved": (
        [(0, "1", "f", '{"a"'), (0, "2", "f", B), (0, "1", None, ":1}")],
        TWO,
    ),
    "one id": ([(0, "1", "f", A), (1, "1", "f", B)], TWO),
    "one index and id": ([(0, "1", "f", A), (0, "1", "f", B)], TWO),
    "no index or id": ([(None, "", "f", A), (None, "", "f", A)], [("f", A), ("f", A)]),
    "head repeated": ([(0, "1", "f", '{"a"'), (0, "1", "f", ":1}"), (0, "1", "f", "")], TWO[:1]),
    "call repeated": ([(0, "1", "f", '{"a"'), (0, "", "", ":1}"), (0, "1", "f", A)], TWO[:1]),
    "new id each time": ([(0, "1", "f", '{"a"'), (0, "2", "f", ":1"), (0, "3", "", "}")], TWO[:1]),
    "new index each time": ([(0, "1", "f", ""), (1, "", "", '{"a"'), (2, "", "", ":1}")], TWO[:1]),
    "no arguments": ([(0, "", "f", None), (0, "", "g", "")], [("f", "{}"), ("g", "{}")]),
    "empty arguments first": ([(0, "1", "f", "{}"), (0, "", "", A)], TWO[:1]),
    "an object": ([(0, "1", "f", {"a": 1})], TWO[:1]),
    "name last": ([(0, "1", None, A), (0, None, "f", None)], TWO[:1]),
    "name in pieces": ([(0, "1", "get_", ""), (0, "", "time", A)], [("get_time", A)]),
    "nested braces": ([(0, "1", "f", '{"a":'), (0, "1", "f", "{}}")], [("f", '{"a":{}}')]),
    "an empty fragment": ([(0, "", "", "")], []),
}


@pytest.mark.parametrize(("fragments", "calls"), CALLS.values(), ids=CALLS)
def test_calls_are_told_apart_however_they_are_numbered(fragments, calls):
    items = output(*(piece(*fragment) for fragment in fragments))
    assert [(item["name"], item["arguments"]) for item in items] == calls


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("a__exec", '{"input": "a\\"\n"}', {"input": 'a"\n', "name": "exec", "namespace": "a"}),
        ("exec", '{"code": "x"}', {"type": "custom_tool_call", "input": "x", "namespace": "a"}),
        ("a__exec", "bare text", {"input": "bare text"}),
        ("tool_search", A, {"type": "tool_search_call", "arguments": {"a": 1}, "call_id": "1"}),
    ],
)
def test_a_call_comes_back_as_its_tools_own_item(name, arguments, expected):
    (item,) = output(piece(0, "1", name), *(piece(0, arguments=c) for c in arguments))
    assert item.items() >= expected.items()


def detail(**fields):
    return {"type": "reasoning.text", "index": 0, **fields}


def thinking(text):
    return {"type": "thinking", "thinking": [{"type": "text", "text": text}]}


SEALED = {"type": "reasoning.encrypted", "data": "x", "index": 0}
SIGNED = {"extra_content": {"google": {"thought_signature": "s"}}}


@pytest.mark.parametrize(
    ("before", "after", "fields", "shown"),
    [
        (
            [{"reasoning_content": "a"}, {"reasoning_content": "b"}],
            [],
            {"reasoning_content": "ab"},
            "ab",
        ),
        ([{"reasoning": "a"}], [{"reasoning": "b"}], {"reasoning": "ab"}, "ab"),
        (
            [{"reasoning": t, "reasoning_details": [detail(text=t)]} for t in "ab"],
            [{"reasoning_details": [detail(signature="s"), SEALED, SEALED]}],
            {
                "reasoning": "ab",
                "reasoning_details": [detail(text="ab", signature="s"), SEALED, SEALED],
            },
            "ab",
        ),
        ([{"content": [thinking(t)]} for t in "ab"], [], {"content": [thinking("ab")]}, "ab"),
        (
            [{"reasoning": "a"}],
            [{"reasoning_details": [detail(text="a")]}],
            {"reasoning": "a", "reasoning_details": [detail(text="a")]},
            "a",
        ),
        ([], [{"reasoning_opaque": "s"}], {"reasoning_opaque": "s"}, ""),
    ],
)
def test_reasoning_goes_back_with_its_call_as_it_came(before, after, fields, shown):
    items = output(
        *(chunk(**delta) for delta in before),
        piece(0, "1", "f", A, **SIGNED),
        piece(1, "2", "f", B),
        piece(1, **SIGNED),
        *(chunk(**delta) for delta in after),
    )
    assert "".join(part["text"] for item in items for part in item.get("summary", [])) == shown
    results = [result(item, "") for item in items if "call_id" in item]
    _, outgoing = translate(input=[user("Go."), *items, *results])
    message = json.loads(outgoing.body)["messages"][1]
    assert [call["extra_content"] for call in message.pop("tool_calls")] == [*SIGNED.values()] * 2
    assert message == {"role": "assistant", "content": None} | fields


def test_a_signature_does_not_divide_the_text():
    message, _ = output(
        chunk(content="a"), chunk(content=[{"type": "text", "text": "b"}], **SIGNED)
    )
    assert message["content"][0]["text"] == "ab"


HI, STOP = chunk(content="Hi"), chunk("stop")
ERROR = {"error": {"message": "Broke.", "code": 500}}


@pytest.mark.parametrize(
    ("chunks", "status", "detail"),
    [
        ([HI, DONE], "completed", ""),
        ([HI, STOP], "completed", ""),
        ([HI, b"data: [DONE]"], "completed", ""),
        ([HI, sse(STOP).strip()], "completed", ""),
        ([HI, b": ping\n\ndata: ping\n\n", DONE, ERROR], "completed", ""),
        ([HI, chunk("length"), STOP, DONE], "incomplete", "max_output_tokens"),
        ([piece(0, "1", "f", '{"a'), chunk("length"), DONE], "incomplete", "max_output_tokens"),
        ([chunk("content_filter"), DONE], "incomplete", "content_filter"),
        ([HI, STOP, ERROR, DONE], "failed", "Broke."),
        ([HI, b"event: error\ndata: Broke.\n\n"], "failed", "Broke."),
        ([HI, b'error: {"message": "Broke."}\n\n'], "failed", "Broke."),
        ([HI, json.dumps(ERROR).encode()], "failed", "Broke."),
        ([{"object": "error", "message": "Broke."}, DONE], "failed", "Broke."),
        ([{"choices": [{"finish_reason": "error"} | ERROR]}, DONE], "failed", "Broke."),
        ([HI, STOP | {"x_groq": {"error": "Broke."}}, DONE], "failed", "Broke."),
        ([HI, {"code": 0, "message": "Success"}, DONE], "completed", ""),
        ([HI, chunk("error"), DONE], "failed", "finish reason error"),
        ([{"error": {"code": "upstream_error"}}], "failed", "'code': 'upstream_error'"),
        ([{"error": "Context size has been exceeded."}], "failed", "context_length_exceeded"),
        ([HI, b'data: {"choi\n\n', STOP, DONE], "failed", "not valid JSON"),
        ([piece(0, "1", None, A), STOP, DONE], "failed", "no name"),
    ],
)
def test_how_a_response_ends(chunks, status, detail):
    response = events(*chunks)[-1]["response"]
    assert response["status"] == status
    assert detail in str(response["error"] or response["incomplete_details"])


def test_a_cut_stream_is_never_a_completion_and_finishes_no_call():
    data = sse(HI, piece(0, "1", "f", A))
    cut = [streamed([data[:n]], clean) for n in range(len(data) + 1) for clean in (True, False)]
    cut += [streamed([data, sse(STOP)], clean=False), streamed([data, sse(STOP), b'data: {"us'])]
    cut += [streamed([sse(piece(0, "1", "f", '{"a'), DONE)])]
    assert not any(b"response.completed" in out or b"arguments.done" in out for out in cut)


@pytest.mark.parametrize("limit", ["max_event", "max_request"])
def test_a_reply_is_held_only_up_to_a_limit(limit):
    final = events(chunk(content="a" * 300), DONE, config=Config(**{limit: 200}))[-1]
    assert f"relay_{limit}" in final["response"]["error"]["message"]


@pytest.mark.parametrize("client_streams", [False, True])
@pytest.mark.parametrize("server_streams", [False, True])
def test_the_client_gets_the_form_that_it_asked_for(client_streams, server_streams):
    whole = {"choices": [{"message": {"content": "Hi"}}], "usage": USAGE}
    body = sse(HI, {"usage": USAGE}, DONE) if server_streams else json.dumps(whole).encode()
    reply = translate(stream=client_streams)[0].reply(Reply(200, body, server_streams))
    assert (reply.status, reply.streamed) == (200, client_streams)
    given = check_events(reply.body)[-1]["response"] if client_streams else json.loads(reply.body)
    response = Response.model_validate(given)
    usage = response.usage
    assert (response.output_text, response.store, usage.total_tokens) == ("Hi", False, 29)
    assert usage.input_tokens_details.cached_tokens == 16
    assert usage.output_tokens_details.reasoning_tokens == 4


def test_a_json_reply_keeps_every_call():
    call = {"function": {"name": "f"}}
    choices = [{"message": {"content": "Hi"}}, {"message": {"tool_calls": [call, call]}}]
    reply = translate()[0].reply(Reply(200, json.dumps({"choices": choices}).encode()))
    assert [item.get("name") for item in json.loads(reply.body)["output"]] == [None, "f", "f"]


@pytest.mark.parametrize("body", [None, b"<html>", b"{}", json.dumps(ERROR).encode(), sse(HI)])
def test_a_200_that_is_no_completion_is_a_502(body):
    assert translate()[0].reply(Reply(200, body)).status == 502


@pytest.mark.parametrize(
    "words",
    [
        "This model's maximum context length is 8192 tokens. However, you requested 9000 tokens.",
        "request (3031 tokens) exceeds the available context size (512 tokens), try increasing it",
        "Context size has been exceeded.",
        "prompt is too long: 213462 tokens > 200000 maximum",
        "Input is too long for requested model.",
        "The input token count (1196265) exceeds the maximum number of tokens allowed (1048575)",
        "This model's maximum prompt length is 131072 but the request contains 537812 tokens",
        "Please reduce the length of the messages or completion.",
        "prompt token count of 130000 exceeds the limit of 128000",
        "The number of tokens to keep from the initial prompt is greater than the context length",
        "Trying to keep the first 9000 tokens when context the overflows. However, the model is "
        "loaded with context length of only 4096 tokens",
        "invalid params, context window exceeds limit",
        "Your request exceeded model token limit: 262144",
        "The input (9000 tokens) is longer than the model's context length (8192 tokens).",
        "The decoder prompt (length 9000) is longer than the maximum model length of 8192.",
        "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 8193.",
        "Range of input length should be [1, 30720]",
        "Prompt exceeds max length",
        "The context is full.",
    ],
)
def test_a_full_context_is_a_400_that_codex_acts_on(words):
    for status, body in [(500, json.dumps([{"error": {"message": words}}])), (413, words)]:
        reply = translate()[0].reply(Reply(status, body.encode()))
        error = json.loads(reply.body)["error"]
        assert (reply.status, error["code"], error["message"]) == (
            400,
            "context_length_exceeded",
            words,
        )


@pytest.mark.parametrize(
    "words",
    [
        "Request too large on tokens per minute (TPM): please reduce the length of the messages",
        "Too many tokens, please wait before trying again.",
        "Invalid 'messages[1].tool_calls[0].id': string too long.",
        "context deadline exceeded",
        "Invalid API key.",
    ],
)
def test_other_errors_pass_as_they_are(words):
    reply = Reply(400, json.dumps({"error": {"message": words}}).encode())
    assert translate()[0].reply(reply) is reply

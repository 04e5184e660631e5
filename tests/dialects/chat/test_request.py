import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from responses_relay.config.values import Config, Policy
from responses_relay.dialects.base import Outgoing, Untranslatable
from responses_relay.dialects.chat.dialect import Chat
from tests.harness.chat import check_request, translate
from tests.harness.upstream import called, result, said, thought, user

IMAGE = {"type": "input_image", "image_url": "data:image/png;base64,AA==", "detail": "low"}
CHAT_IMAGE = {"type": "image_url", "image_url": {"url": IMAGE["image_url"], "detail": "low"}}
SCHEMA = {"type": "object", "properties": {"a": {"type": "string"}}}
PATCH = {
    "type": "custom",
    "name": "patch",
    "description": "Edits.",
    "format": {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"},
}
SEARCH = {"type": "tool_search", "execution": "client", "parameters": SCHEMA}
HOSTED = ["file_search", "mcp", "code_interpreter", "image_generation", "shell", "x_search"]
HOSTED += ["tool_search", "clock", "programmatic_tool_calling"]


def function(name):
    return {"type": "function", "name": name, "parameters": SCHEMA}


def namespace(name, *tools):
    return {"type": "namespace", "name": name, "description": "A group.", "tools": list(tools)}


def sent(config=None, **fields):
    return json.loads(translate(config, **fields)[1].body)


def messages(*items, **fields):
    body = sent(input=list(items), **fields)
    check_request(body)
    return body["messages"]


def names(body):
    return [tool["function"]["name"] for tool in body["tools"]]


def test_leading_instructions_are_one_system_message_and_later_ones_keep_their_place():
    first, later = {"role": "developer", "content": "B"}, {"role": "system", "content": "D"}
    tools = {"type": "additional_tools", "tools": []}
    assert messages(tools, first, first, user("C"), later, instructions="A") == [
        {"role": "system", "content": "A\n\nB\n\nB"},
        user("C\n\nD"),
    ]


def test_one_reply_is_one_message_with_its_results_right_after_it():
    one, two = called("f", a=1), called("g")
    shown = [{"type": "input_text", "text": "Look."}, IMAGE]
    _, reply, first, second, aside = messages(
        user("Go."), one, said("Both."), two, user("Hurry."), result(one, shown), result(two, "2")
    )
    assert (reply["content"], [c["function"] for c in reply["tool_calls"]]) == (
        "Both.",
        [{"name": "f", "arguments": '{"a": 1}'}, {"name": "g", "arguments": "{}"}],
    )
    assert [(m["tool_call_id"], m["content"]) for m in (first, second)] == [
        (one["call_id"], "Look."),
        (two["call_id"], "2"),
    ]
    assert aside["content"][1:] == [CHAT_IMAGE, {"type": "text", "text": "Hurry."}]


def test_one_agent_reads_what_another_wrote():
    parts = [{"type": "encrypted_content", "encrypted_content": "Count the boats."}]
    assert messages({"type": "agent_message", "content": parts}) == [user("Count the boats.")]


def test_what_is_mended_or_left_out_is_named():
    unanswered, stray = called("f"), called("f")
    items = [thought(), {"type": "web_search_call"}, unanswered, result(stray, "Stray.")]
    _, outgoing = translate(input=items, tools=[{"type": "web_search"}], tool_choice="auto")
    check_request(json.loads(outgoing.body))
    assert b"Stray." in outgoing.body and b"sealed" not in outgoing.body
    assert outgoing.remarks == (
        "left out web_search, another provider's reasoning, web_search_call",
        f"no result for call {unanswered['call_id']}",
        f"no call for result {stray['call_id']}",
    )


def test_every_tool_that_the_client_runs_is_a_function():
    search = {"type": "tool_search_call", "call_id": "s", "arguments": {"a": "goal"}}
    found = {"type": "tool_search_output", "call_id": "s", "tools": [namespace("b", function("f"))]}
    edit = {"type": "custom_tool_call", "call_id": "p", "name": "patch", "namespace": "a"}
    more = {"type": "additional_tools", "tools": [namespace("a", PATCH)]}
    edited = {"type": "custom_tool_call_output", "call_id": "p", "output": "Done."}
    items = [more, search, found, edit | {"input": 'x\n"'}, edited]
    body = sent(input=items, tools=[function("f"), SEARCH])
    check_request(body)
    assert names(body) == ["f", "tool_search", "a__patch", "b__f"]
    patch = body["tools"][2]["function"]
    assert all(text in patch["description"] for text in ("Edits.", "A group.", "start: /.+/"))
    assert patch["parameters"]["required"] == ["input"]
    assert [m["tool_calls"][0]["function"] for m in body["messages"][::2]] == [
        {"name": "tool_search", "arguments": '{"a":"goal"}'},
        {"name": "a__patch", "arguments": json.dumps({"input": 'x\n"'}, separators=(",", ":"))},
    ]
    assert "b__f" in body["messages"][1]["content"]


NAMES = st.sampled_from(["a", "b", "a__b", "a_", "_b", "a.b", "é", "n" * 60, "n" * 64, "n" * 90])


@given(st.lists(st.tuples(st.none() | NAMES, NAMES), min_size=1, unique=True))
def test_flattened_names_are_legal_unique_and_end_in_the_tools_own(pairs):
    tools = [namespace(space, function(n)) if space else function(n) for space, n in pairs]
    body = sent(tools=tools)
    check_request(body)
    for (space, own), flat in zip(pairs, names(body), strict=True):
        assert flat.endswith(re.sub(r"[.é]", "_", own)[-56 if len(own) > 60 else 0 :])
        assert space or flat == own or not re.fullmatch(r"\w{1,63}", own, re.ASCII)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"max_output_tokens": 5, "top_p": 0.5}, {"max_tokens": 5, "top_p": 0.5}),
        ({"temperature": 0, "top_k": 3}, {"temperature": 0, "top_k": 3}),
        ({"reasoning": {"effort": "low", "summary": "auto"}}, {"reasoning_effort": "low"}),
        ({"stream": True}, {"stream": True, "stream_options": {"include_usage": True}}),
        (
            {"text": {"format": {"type": "json_object"}}},
            {"response_format": {"type": "json_object"}},
        ),
        (
            {
                "text": {
                    "format": {"type": "json_schema", "name": "n", "schema": {}, "strict": True}
                }
            },
            {
                "response_format": {
                    "type": "json_schema",
                    "json_schema": {"name": "n", "schema": {}, "strict": True},
                }
            },
        ),
        ({"store": True, "metadata": {"a": "b"}, "background": False, "prompt": None}, {}),
        ({"tools": [], "tool_choice": "auto", "parallel_tool_calls": True}, {}),
        ({"reasoning": {"mode": "standard", "context": "all_turns", "experimental": None}}, {}),
        ({"prompt_cache_options": {"prewarm": False, "ttl": "30m"}, "generate": True}, {}),
        ({"image": {"context_compression": "disabled"}}, {}),
    ],
)
def test_settings_carry_over(fields, expected):
    assert sent(**fields) == {"model": "m", "messages": [user("Hi")]} | expected


@pytest.mark.parametrize(
    ("choice", "expected", "offered"),
    [
        ("required", "required", 2),
        ({"type": "custom", "name": "patch"}, "required", 1),
        ({"type": "function", "name": "f"}, "required", 1),
        ({"type": "allowed_tools", "mode": "auto", "tools": [function("f")]}, "auto", 1),
    ],
)
def test_the_choice_of_tool_carries_over(choice, expected, offered):
    tools = [function("f"), namespace("a", PATCH)]
    body = sent(tools=tools, tool_choice=choice, parallel_tool_calls=False)
    assert body["tool_choice"] == expected
    assert (len(body["tools"]), body["parallel_tool_calls"]) == (offered, False)


def test_images_and_files_carry_over():
    file = {"filename": "a.pdf", "file_data": "data:application/pdf;base64,AA=="}
    (message,) = messages(user([IMAGE, {"type": "input_file"} | file]))
    assert message["content"] == [CHAT_IMAGE, {"type": "file", "file": file}]


def test_relay_chat_body_merges_and_removes_but_cannot_switch_storage_on():
    changes = {"stream_options": None, "extra": {"b": 2, "c": None}, "store": True}
    config = Config(store=Policy.NEVER, chat_body=json.dumps(changes).encode())
    body = sent(config, stream=True, extra={"a": 1, "c": 3})
    assert ("stream_options" in body, body["extra"], body["store"]) == (
        False,
        {"a": 1, "b": 2},
        False,
    )


def test_numbers_and_text_arrive_exactly_at_the_same_upstream():
    schema = b'{"type":"object","maximum":1e400,"const":0.10000000000000000001,'
    schema += b'"title":"\\ud83d\xc3\xa9"}'
    body = b'{"model":"m","input":"Hi","tools":[{"type":"function","name":"f","parameters":%b}]}'
    outgoing = Chat(Config(), "1", 1).request(Outgoing("/a/responses/?v=/1", body % schema))
    assert (schema in outgoing.body, outgoing.target) == (True, "/a/chat/completions?v=/1")


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"model": None}, "`model`"),
        ({"previous_response_id": "resp_1"}, "relay_store=local"),
        ({"input": [{"type": "item_reference", "id": "a"}]}, "relay_store=local"),
        ({"conversation": "c"}, "`conversation`"),
        ({"background": True}, "`background`"),
        ({"prompt": {"id": "p"}}, "`prompt`"),
        ({"top_logprobs": 2}, "`top_logprobs`"),
        ({"input": []}, "`input`"),
        ({"input": 7}, "`input`"),
        ({"input": [user("a"), 7]}, "input[1]"),
        ({"input": [{"type": "compaction"}]}, "`compaction`"),
        ({"input": [user([{"type": "input_image", "file_id": "f"}])]}, "`file_id`"),
        ({"input": [user([{"type": "input_file", "file_url": "u"}])]}, "`file_url`"),
        ({"input": [{"type": "function_call", "name": "f"}]}, "`call_id`"),
        ({"input": [{"type": "configuration_update", "tools": {"add": []}}]}, "configuration"),
        ({"tools": [{"type": "computer"}]}, "`computer`"),
        *(({"tools": [function("f"), {"type": kind}]}, f"`{kind}`") for kind in HOSTED),
        ({"input": [{"type": "additional_tools", "tools": [{"type": "mcp"}]}]}, "`mcp`"),
        ({"input": [user("a"), {"type": "mcp_call", "output": "Sent."}]}, "`mcp_call`"),
        ({"input": [{"type": "tool_search_call", "execution": "server"}]}, "`tool_search_call`"),
        ({"prompt_cache_options": {"prewarm": True}}, "`prompt_cache_options.prewarm`"),
        ({"generate": False}, "`generate`"),
        ({"reasoning": {"effort": "low", "mode": "pro"}}, "`reasoning.mode`"),
        ({"reasoning": {"context": "current_turn"}}, "`reasoning.context`"),
        ({"reasoning": {"experimental": {"persistent": {}}}}, "`reasoning.experimental`"),
        ({"input": [{"type": "configuration_update", "reasoning": {"mode": "pro"}}]}, ".mode`"),
        ({"text": {"tone": "dry"}}, "`text.tone`"),
        ({"image": {"context_compression": "enabled"}}, "`image.context_compression`"),
        ({"tools": [{"type": "function"}]}, "`name`"),
        ({"tools": [{"type": "web_search"}], "tool_choice": {"type": "web_search"}}, "web_search"),
        ({"tools": [{"type": "web_search"}], "tool_choice": "required"}, "web_search"),
        ({"tool_choice": {"type": "function", "name": "nope"}}, "`nope`"),
        ({"text": {"format": {"type": "grammar"}}}, "`grammar`"),
    ],
)
def test_what_cannot_be_served_is_named(fields, named):
    with pytest.raises(Untranslatable) as raised:
        translate(**fields)
    assert (raised.value.error.status, named in raised.value.error.message) == (400, True)

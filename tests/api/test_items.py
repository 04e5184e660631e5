import pytest

from responses_relay.api.items import digest_of

PART = {
    "type": "output_text",
    "text": "Hi",
    "annotations": [{"type": "url_citation"}],
    "logprobs": [],
}
MESSAGE = {
    "type": "message",
    "id": "msg_1",
    "status": "completed",
    "phase": "final_answer",
    "role": "assistant",
    "content": [PART],
}
CALL = {
    "type": "function_call",
    "id": "fc_1",
    "call_id": "call_1",
    "name": "f",
    "arguments": '{"a":1,"b":null}',
}
OUTPUT = {
    "type": "function_call_output",
    "call_id": "call_1",
    "output": [{"text": "x", "status": None}],
}
REASONING = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "one"}


@pytest.mark.parametrize(
    ("item", "echo"),
    [
        (MESSAGE, dict(reversed(MESSAGE.items()))),
        (MESSAGE, {"role": "assistant", "content": "Hi"}),
        (MESSAGE, MESSAGE | {"content": [{"type": "input_text", "text": "Hi", "parsed": None}]}),
        (MESSAGE, MESSAGE | {"internal_chat_message_metadata_passthrough": {"turn": 1}, "x": []}),
        (CALL, CALL | {"id": None, "arguments": '{"b": null, "a": 1}'}),
        (REASONING, REASONING | {"encrypted_content": "two", "content": None}),
        (
            {"type": "web_search_call", "id": "ws_1", "action": {}},
            {"type": "web_search_call", "id": "ws_1"},
        ),
    ],
)
def test_a_spelling_is_the_same_item(item, echo):
    assert digest_of(item) == digest_of(echo)


@pytest.mark.parametrize(
    ("item", "other"),
    [
        (MESSAGE, MESSAGE | {"content": "Hi "}),
        (MESSAGE, MESSAGE | {"role": "user"}),
        (MESSAGE, MESSAGE | {"content": [PART | {"text": "H"}, PART | {"text": "i"}]}),
        (MESSAGE, MESSAGE | {"content": [PART | {"type": "refusal"}]}),
        (MESSAGE, MESSAGE | {"unknown": False}),
        (CALL, CALL | {"call_id": "fc_1"}),
        (CALL, CALL | {"arguments": '{"a":1}'}),
        (CALL, CALL | {"arguments": '{"a":true,"b":null}'}),
        (CALL, CALL | {"arguments": '{"a":2,"a":1,"b":null}'}),
        (CALL | {"arguments": '"x"'}, CALL | {"arguments": "x"}),
        (CALL | {"arguments": '{"status":1}'}, CALL | {"arguments": '{"status":2}'}),
        (OUTPUT, OUTPUT | {"output": [{"text": "x"}]}),
        (OUTPUT | {"output": '{"a":1}'}, OUTPUT | {"output": '{"a": 1}'}),
        (OUTPUT | {"output": None}, OUTPUT | {"output": []}),
        (REASONING, REASONING | {"id": "rs_2"}),
        (REASONING | {"id": None}, REASONING | {"id": None, "encrypted_content": "two"}),
        ({"type": "item_reference", "id": "a"}, {"type": "item_reference", "id": "b"}),
        ({"id": "a"}, {"id": "b"}),
    ],
)
def test_anything_else_is_a_different_item(item, other):
    assert digest_of(item) != digest_of(other)

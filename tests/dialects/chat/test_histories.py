import json

from hypothesis import given, settings
from hypothesis import strategies as st

from responses_relay.dialects.chat import histories, messages, request
from tests.harness.chat import check_request
from tests.harness.upstream import user

TOOL = {"type": "function", "name": "f"}
GROUP = {"type": "namespace", "name": "a", "tools": [TOOL]}
IMAGE = {"type": "input_image", "image_url": "u"}


def call(name, **fields):
    return {"type": "function_call", "call_id": name, "name": "f", "arguments": "{}"} | fields


def result(name, output="é"):
    return {"type": "function_call_output", "call_id": name, "output": output}


STEPS = st.sampled_from(
    [
        [user("Go.")],
        [{"role": "developer", "content": "Mind."}],
        [{"role": "assistant", "content": "Well."}],
        [{"type": "reasoning", "encrypted_content": "sealed"}],
        [{"type": "additional_tools", "tools": [GROUP, {"type": "web_search"}]}],
        [{"type": "configuration_update", "reasoning": {"effort": "high"}}],
        [call("1"), call("2", namespace="a"), result("2", [IMAGE]), result("1")],
        [call("1")],
        [result("1")],
    ]
)
FIELDS = st.sampled_from(
    [{}, {"tools": [TOOL | {"name": "a__f"}]}, {"instructions": "Other."}, {"x": {"input": [{}]}}]
)


def translated(fields, conversation):
    return request.body(fields, conversation, {}), request.remarks(fields, conversation)


@settings(max_examples=200)
@given(st.lists(st.tuples(STEPS, FIELDS, st.integers(0, 3), st.booleans()), max_size=10))
def test_a_remembered_history_is_translated_as_a_new_one_is(turns):
    remembered, items = histories.Histories(shortest=1, block=32), []
    for step, fields, undone, input_first in turns:
        items = items[: -1 if undone == 3 else None] + step
        fields = {"model": "m", "instructions": "Help."} | fields
        body = {"input": items} | fields if input_first else fields | {"input": items}
        data = json.dumps(body, ensure_ascii=False).encode()
        plain = translated(*histories.read(data))
        assert translated(*remembered.read(b"caller", data)) == plain
        check_request({k: v for k, v in json.loads(plain[0]).items() if k != "x"})


@given(st.lists(STEPS), st.lists(STEPS))
def test_translation_only_appends(earlier, later):
    def chat(items):
        data = json.dumps({"model": "m", "input": items, "tools": [TOOL]}).encode()
        return json.loads(translated(*histories.read(data))[0])

    items = [user("A"), *(i for step in earlier if step != [call("1")] for i in step), user("B")]
    before, after = chat(items), chat(items + [item for step in later for item in step])
    for key in ("messages", "tools"):
        assert after[key][: len(before[key])] == before[key]


def test_only_new_items_are_translated_and_only_for_the_same_caller(monkeypatch):
    added, add = [], messages.ChatHistory.add
    monkeypatch.setattr(messages.ChatHistory, "add", lambda s, i: (added.append(i), add(s, i)))
    remembered = histories.Histories(shortest=1)
    for caller, texts in [(b"a", "12"), (b"a", "123"), (b"a", "123"), (b"b", "1234")]:
        remembered.read(caller, json.dumps({"input": [user(text) for text in texts]}).encode())
    assert "".join(item["content"] for item in added) == "1231234"

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from responses_relay.dialects.chat import histories, messages, request
from responses_relay.dialects.chat.workarounds import Workaround
from tests.harness.chat import check_request
from tests.harness.chat_habits import EITHER, HABITS, THOUGHT
from tests.harness.upstream import user

TOOL = {"type": "function", "name": "f"}
GROUP = {"type": "namespace", "name": "a", "tools": [TOOL | {"parameters": EITHER}]}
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
        [user([IMAGE])],
        [user("")],
        [THOUGHT],
        [call("3", arguments="{"), result("3", "")],
        [call("1")],
        [result("1")],
    ]
)
FIELDS = st.sampled_from(
    [{}, {"tools": [TOOL | {"name": "a__f"}]}, {"instructions": "Other."}, {"x": {"input": [{}]}}]
)
WORKAROUNDS = st.frozensets(st.sampled_from(Workaround))


def translated(fields, conversation):
    return request.translate(fields, conversation, {})


def chat(steps, workarounds):
    items = [item for step in steps for item in step]
    data = json.dumps({"model": "m", "input": items, "tools": [TOOL]}).encode()
    return json.loads(translated(*histories.read(data, workarounds)).body)


@settings(max_examples=200)
@given(
    st.lists(st.tuples(STEPS, FIELDS, st.integers(0, 4), st.booleans()), max_size=10),
    WORKAROUNDS,
    WORKAROUNDS,
)
def test_a_remembered_history_is_translated_as_a_new_one_is(turns, workarounds, others):
    remembered = histories.Histories(shortest=1, block=32)
    items = []
    for step, fields, change, input_first in turns:
        if change == 3:
            items = items[:-1]
        elif change == 4:
            workarounds, others = others, workarounds
        items = items + step
        fields = {"model": "m", "instructions": "Help."} | fields
        body = {"input": items} | fields if input_first else fields | {"input": items}
        data = json.dumps(body, ensure_ascii=False).encode()
        plain = translated(*histories.read(data, workarounds))
        assert translated(*remembered.read(b"caller", data, workarounds)) == plain
        check_request({k: v for k, v in json.loads(plain.body).items() if k != "x"})


@given(st.lists(STEPS), st.lists(STEPS), WORKAROUNDS)
def test_translation_only_appends(earlier, later, workarounds):
    steps = [[user("A")], *(step for step in earlier if step != [call("1")]), [user("B")]]
    before = chat(steps, workarounds)
    after = chat(steps + later, workarounds)
    assert after["tools"][: len(before["tools"])] == before["tools"]
    *finished, last = before["messages"]
    assert after["messages"][: len(finished)] == finished
    grown = after["messages"][len(finished)]["content"]
    if type(grown) is type(last["content"]):  # An image turns a text into a list of parts.
        assert grown[: len(last["content"])] == last["content"]


@given(st.lists(STEPS), st.sets(st.sampled_from([Workaround.CALLS_AS_TEXT])))
def test_roles_alternate_in_any_history(steps, more):
    workarounds = frozenset({Workaround.ALTERNATE_ROLES, *more})
    body = chat([*steps, [user("B")]], workarounds)
    assert not any(HABITS[workaround].refuses(body) for workaround in workarounds)


def test_only_new_items_are_translated_and_only_for_the_same_caller(monkeypatch):
    added, add = [], messages.ChatHistory.add
    monkeypatch.setattr(messages.ChatHistory, "add", lambda s, i: (added.append(i), add(s, i)))
    remembered = histories.Histories(shortest=1)
    for caller, texts in [(b"a", "12"), (b"a", "123"), (b"a", "123"), (b"b", "1234")]:
        remembered.read(caller, json.dumps({"input": [user(text) for text in texts]}).encode())
    assert "".join(item["content"] for item in added) == "1231234"

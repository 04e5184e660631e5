"""The forms that suit every server, which are sent with no error to ask for them."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness.chat import DONE, answered, call, chunk, sse, streamed, translate
from tests.harness.upstream import called, result, said, thought, user

IMAGE = {"type": "input_image", "image_url": "u"}
TOOLS = [{"type": "function", "name": "f"}, {"type": "function", "name": "find"}]


def messages(*items):
    return json.loads(translate(input=list(items))[1].body)["messages"]


def calling(**delta):
    return chunk(tool_calls=[call("f") | {"index": 0}], **delta)


def echoed(items):
    """The assistant's message, as it goes back on the next turn."""
    results = [result(item, "r") for item in items if "call_id" in item]
    return messages(user("Go."), *items, *results)[1]


@pytest.mark.parametrize(
    "between", [[], [thought()], [said("")], [user("")], [{"type": "web_search_call"}]]
)
def test_neighbouring_user_messages_are_joined(between):
    later = {"role": "developer", "content": "C"}
    assert messages(user('"é'), *between, user("B"), later) == [user('"é\n\nB\n\nC')]


def test_joined_user_messages_keep_their_images_in_place():
    (message,) = messages(user("A"), user([IMAGE]), user("B"))
    assert [part.get("text") for part in message["content"]] == ["A", None, "B"]


def test_a_late_result_leaves_no_two_assistant_messages_together():
    slow = called("f")
    sent = messages(user("A"), slow, user("B"), said("C"), result(slow, "r"), said("D"))
    assert sent[-2:] == [user("B"), {"role": "assistant", "content": "C\n\nD"}]


@pytest.mark.parametrize(
    "between",
    [
        [thought()],
        [{"type": "web_search_call"}],
        [{"type": "additional_tools", "tools": []}],
        [called("f")],
        answered(chunk(reasoning_content="A new reply.")),
    ],
)
def test_two_texts_never_run_together(between):
    sent = messages(user("Go."), said("It was 12"), *between, said("3 are left"))
    assert sent[1]["content"] == "It was 12\n\n3 are left"


def test_one_text_that_reasoning_or_a_call_divided_is_one_again():
    pieces = [chunk(content="Hel"), chunk(reasoning="Hm."), chunk(content="lo"), calling()]
    assert echoed(answered(*pieces, chunk(content=" you")))["content"] == "Hello you"


@pytest.mark.parametrize(
    "chunks",
    [
        [chunk(reasoning_content=""), calling()],
        [calling(reasoning_content=""), chunk(reasoning_content="")],
        [chunk(content="Well."), calling(), chunk(reasoning_content="")],
    ],
)
def test_empty_reasoning_goes_back_with_its_call(chunks):
    items = answered(*chunks)
    assert echoed(items)["reasoning_content"] == ""
    assert [item["type"] for item in items].count("reasoning") == 1


def test_empty_reasoning_adds_no_item_where_none_is_needed():
    assert len(answered(chunk(content="Hi", reasoning_content=""))) == 1
    assert len(answered(chunk(reasoning_content="Hm."), calling(reasoning_content=""))) == 2


def test_reasoning_from_the_last_release_is_read():
    old = {"type": "reasoning", "encrypted_content": "relay-chat-1:eyJyZWFzb25pbmciOiJhIn0="}
    assert echoed([old, called("f")])["reasoning"] == "a"


@pytest.mark.parametrize("root", [{}, {"type": None}, {"type": ["object", "null"]}])
def test_every_tool_takes_an_object(root):
    schema = {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]}
    tool = TOOLS[0] | {"parameters": schema | root, "strict": False}
    found = {"type": "additional_tools", "tools": [tool]}
    (sent,) = json.loads(translate(input=[found, user("Go.")])[1].body)["tools"]
    assert sent["function"] == {"name": "f", "parameters": schema | {"type": "object"}}


@pytest.mark.parametrize(
    "text",
    ['{"cmd": "ls é', "{}{}", "[1]", "null", "ls", '{"a":NaN}', '{"a":"\n"}', '{"a":"\\ud83d"}'],
)
@pytest.mark.parametrize("padding", [0, 200_000])
def test_broken_arguments_go_as_an_object_that_holds_them(text, padding):
    text = " " * padding + text
    broken = called("f") | {"arguments": text}
    _, outgoing = translate(input=[broken, result(broken, "r")])
    (sent,) = json.loads(outgoing.body)["messages"][0]["tool_calls"]
    assert list(json.loads(sent["function"]["arguments"]).values()) == [text]
    assert outgoing.remarks == (f"wrapped the invalid arguments of call {broken['call_id']}",)


def test_valid_arguments_go_as_they_are():
    text = '{ "a": 1e400, "b": "NaN \\ud83d\\ude00 \\\\ud83d" }'
    sent = echoed([called("f") | {"arguments": text}])
    assert sent["tool_calls"][0]["function"]["arguments"] == text


def test_a_named_tool_is_the_only_one_and_is_required():
    _, outgoing = translate(tools=TOOLS, tool_choice=TOOLS[1])
    body = json.loads(outgoing.body)
    assert [tool["function"]["name"] for tool in body["tools"]] == ["find"]
    assert body["tool_choice"] == "required"
    assert outgoing.remarks == ("offered only the chosen tool",)


@pytest.mark.parametrize("function", [{"name": "f"}, {"name": "fi"}, {"arguments": " "}, {}])
@pytest.mark.parametrize("before", [[], [calling()]])
def test_a_call_that_stops_at_its_name_is_not_done(before, function):
    begun = chunk(tool_calls=[{"index": 1, "id": "cut", "function": function}])
    out = streamed([sse(*before, begun, DONE)], tools=TOOLS)
    assert b"response.completed" not in out
    assert not any(b'.done"' in line and b'"cut"' in line for line in out.splitlines())


def texts(items):
    thoughts = [part["text"] for item in items for part in item.get("summary", [])]
    answers = [part["text"] for item in items for part in item.get("content", [])]
    return "".join(thoughts), "".join(answers)


@pytest.mark.parametrize(
    ("text", "reasoning", "answer"),
    [
        ("<think>a < b</think>Yes.", "a < b", "Yes."),
        ("\n<think>\nHm.</th</think>\n\nA </think> <think>", "Hm.</th", "A </think> <think>"),
        ("<think>\n\n</think>\n\nYes.", "", "Yes."),
        ("<think>Cut</thi", "Cut</thi", ""),
        ("Use <think>a</think>", "", "Use <think>a</think>"),
        (" <thinker>", "", " <thinker>"),
        (" <thi", "", " <thi"),
    ],
)
def test_a_reply_that_opens_with_think_is_reasoning(text, reasoning, answer):
    for pieces in ([text], text):
        assert texts(answered(*(chunk(content=piece) for piece in pieces))) == (reasoning, answer)


@given(
    st.lists(st.sampled_from(["<think>", "</think>", "<", "</", "think>", "\n", "a"])), st.data()
)
def test_think_tags_are_read_alike_wherever_the_chunks_end(words, data):
    text = data.draw(st.sampled_from(["", "<think>"])) + "".join(words)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(text)))))
    pieces = [text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    assert answered(*(chunk(content=piece) for piece in pieces)) == answered(chunk(content=text))


@pytest.mark.parametrize("text", ["<think>\nHm.\n</think>\n\nWell.", "<think>Hm.</think>", "<t"])
def test_thinking_in_tags_goes_back_as_it_came(text):
    message = echoed(answered(*(chunk(content=piece) for piece in text), calling()))
    assert message.keys() == {"role", "content", "tool_calls"}
    assert message["content"] == text

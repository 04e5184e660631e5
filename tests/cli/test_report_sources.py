"""How `report` splits input tokens and their cost by source."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.harness.recorded import Recording, usage
from tests.harness.upstream import called, result, said, thought, user

READ = {"type": "function", "name": "read", "description": "Read a file. " * 20}
FIELDS = {"instructions": "Be brief and kind. " * 40, "tools": [READ]}
IMAGE = {"role": "user", "content": [{"type": "input_image", "image_url": "data:," + "A" * 90_000}]}
INPUT_PRICE, CACHED_PRICE = 5e-6, 0.5e-6


@pytest.fixture
def recording(tmp_path):
    return Recording(tmp_path / "run.flows")


def sources(recording, key="input_tokens"):
    (conversation,) = recording.conversations()
    found = conversation["sources"]
    assert sum(one["input_tokens"] for one in found) == conversation["input_tokens"]
    return {" ".join(filter(None, (one["kind"], one["name"]))): one[key] for one in found}


@pytest.mark.parametrize("way", ["whole", "by id", "references"])
def test_an_output_counts_in_every_turn_that_carried_it(recording, way):
    history, parent = [user("Read it.")], None
    sent = history
    call = called("read", cmd=["bash", "-lc", "cat big.log"])
    turns = [
        (usage(300), [call], result(call, "8 7 6 5 " * 500)),
        (usage(3300, 256), [said("It is long.")], user("Why?")),
        (usage(3320, 3200), [said("It is a log.")], None),
    ]
    for used, output, following in turns:
        reply = recording.turn(sent, used, output, previous_response_id=parent, **FIELDS)
        if way == "references":
            output = [{"type": "item_reference", "id": item["id"]} for item in output]
        sent = history = [*history, *output, following]
        if way == "by id":
            sent, parent = [following], reply["id"]
    tokens, costs = sources(recording), sources(recording, "cost")
    kinds = ["tool_output read", "instructions", "tool_definition read", "tool_call read"]
    assert list(tokens)[:4] == kinds and set(tokens) == {*kinds, "user", "assistant"}
    assert tokens["tool_output read"] == pytest.approx(2 * 2970, rel=0.02)
    assert sum(costs.values()) == pytest.approx(3464 * INPUT_PRICE + 3456 * CACHED_PRICE)
    # The prompt's start is paid in full once, and then comes from the cache.
    each = tokens["tool_definition read"] / 3
    expected = each * (INPUT_PRICE + 2 * CACHED_PRICE)
    assert costs["tool_definition read"] == pytest.approx(expected, rel=0.02)
    (conversation,) = recording.conversations()
    (large,) = conversation["large_outputs"]
    assert (large["item"], large["turn"], large["command"]) == (3, 2, "cat big.log")
    assert (
        large["input_tokens"]
        == tokens["tool_output read"]
        == pytest.approx(2 * large["tokens"], abs=2)
    )
    assert conversation["largest_items"][0]["command"] == "cat big.log"
    assert all(words in recording.report() for words in ("an estimate", "read: cat big.log"))


def test_hidden_reasoning_has_its_reported_length_until_it_is_dropped(recording):
    call = called("read")
    thinking = usage(100, output=2020) | {"output_tokens_details": {"reasoning_tokens": 2000}}
    history = [user("Think. " * 45)]
    history += [*recording.turn(history, thinking, [thought(), call])["output"], result(call, "ok")]
    history += [*recording.turn(history, usage(2125))["output"], user("Thanks.")]
    recording.turn(history, usage(145))
    tokens = sources(recording)
    assert tokens["reasoning"] == pytest.approx(2000, rel=0.02)
    assert tokens["user"] == pytest.approx(300, rel=0.05)


def test_an_image_takes_what_the_text_leaves_and_not_its_bytes(recording):
    recording.turn([IMAGE], usage(1300), **FIELDS)
    assert sources(recording)["user"] == pytest.approx(950, rel=0.1)


def test_what_a_hosted_tool_found_is_its_output_in_that_turn_alone(recording):
    history = [user("Hello.")]
    history += [*recording.turn(history, usage(10))["output"], user("Any news?")]
    search = {"type": "web_search_call", "id": "ws_1", "action": {"query": "news"}}
    history += [
        *recording.turn(history, usage(9030), [search, said("None.")])["output"],
        user("Oh."),
    ]
    recording.turn(history, usage(70))
    assert sources(recording)["tool_output web_search"] == pytest.approx(9000, rel=0.01)


def test_a_prompt_that_the_upstream_adds_does_not_swell_later_outputs(recording):
    call = called("read")
    recording.turn([user("Go.")], usage(4000), [call])
    recording.turn([user("Go."), call, result(call, "word " * 2000)], usage(6020))
    (large,) = recording.conversations()[0]["large_outputs"]
    assert large["tokens"] == large["input_tokens"] == pytest.approx(2000, rel=0.01)


def test_a_history_that_the_recording_lacks_is_named_so(recording):
    recording.turn("And then?", usage(5000), previous_response_id="resp_elsewhere")
    assert sources(recording)["user (not in the recording)"] > 4950


def test_tools_in_an_item_and_chat_messages_have_their_kinds(recording):
    function = {"name": "read", "arguments": "{}"}
    messages = [
        {"role": "system", "content": "Be brief."},
        user("Read."),
        {"role": "assistant", "content": "Yes.", "reasoning_content": "Hm."}
        | {"tool_calls": [{"id": "1", "function": function}]},
        {"role": "tool", "tool_call_id": "1", "content": "Text."},
        {
            "type": "additional_tools",
            "tools": [{"type": "namespace", "name": "n", "tools": [READ]}],
        },
    ]
    body = {"messages": messages, "tools": [{"type": "function", "function": {"name": "write"}}]}
    reply = {"choices": [{"finish_reason": "stop"}], "usage": {"prompt_tokens": 200}}
    recording.exchange(body, reply, "/v1/chat/completions")
    assert sources(recording, "cost") == dict.fromkeys(
        [
            *("instructions", "user", "assistant", "reasoning", "tool_call read"),
            *("tool_output read", "tool_definition read", "tool_definition write"),
        ]
    )


def test_the_priced_part_what_is_left_out_and_a_subagents_parent_are_given(recording):
    child = {"thread_id": "child", "x_codex_parent_thread_id": "main"}
    recording.turn("a", usage(1000, output=0), headers={"thread_id": "main"})
    recording.turn("b", headers={"thread_id": "other"}, model="mine")
    recording.turn("c", usage(1000, output=0), headers=child)
    report = json.loads(recording.report("--json"))
    family = [(one["id"], one["parent"]) for one in report["conversations"]]
    assert family == [("main", None), ("child", "main"), ("other", None)]
    total = report["total"]
    assert (total["cost"], total["priced_cost"]) == (None, pytest.approx(2000 * INPUT_PRICE))
    assert [(one["why"], one["model"]) for one in total["left_out"]] == [("no_price", "mine")]
    text = recording.report()
    assert "\n    conversation child\n      subagent of     main\n" in text
    assert "$0.0100 or more" in text and "1 reply of mine (no price)" in text


NAMES = "id role content text call_id name arguments output tools tool_calls function summary"
KEYS = st.sampled_from(NAMES.split())
VALUES = st.recursive(
    st.none() | st.integers() | st.sampled_from(["", "a", "user", "tool", "é" * 900]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=4,
)
TYPES = "message reasoning function_call function_call_output mcp_call mcp_list_tools namespace"
ITEMS = VALUES | st.builds(
    lambda kind, fields: fields | {"type": kind},
    st.sampled_from([*TYPES.split(), "item_reference", "additional_tools", "web_search"]),
    st.dictionaries(KEYS, VALUES, max_size=4),
)
COUNTS = st.sampled_from([0, 1, 7, 1500, 10**9])
LISTS = st.lists(ITEMS, max_size=3)


@settings(max_examples=40)
@given(st.lists(st.tuples(LISTS, LISTS, LISTS, COUNTS, COUNTS, st.booleans()), max_size=4))
def test_sources_add_up_whatever_the_items_and_counts(tmp_path_factory, turns):
    recording = Recording(tmp_path_factory.mktemp("any") / "run.flows")
    history = [user("Go.")]
    reply = recording.turn(history, headers={"thread_id": "t"})
    for added, output, tools, tokens, cached, by_id in turns:
        history = [*history, *reply["output"], *added]
        fields = {"items": history, "tools": tools, "headers": {"thread_id": "t"}}
        if by_id:
            fields |= {"items": added, "previous_response_id": reply["id"]}
        reply = recording.turn(used=usage(tokens, cached), output=output, **fields)
    assert all(count > 0 for count in sources(recording).values())

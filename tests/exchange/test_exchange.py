import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from responses_relay.api.caller import Caller
from responses_relay.config.values import Policy
from responses_relay.storage import policy
from tests.harness.rig import Rig, output_of
from tests.harness.upstream import called, listed, result, said, seen, thought, user


def after_one_turn(rig, **fields):
    """The next request of a conversation."""
    _, shown = rig.send({"input": "a", **fields})
    return {"input": [user("a"), *output_of(shown), user("b")], **fields}


def respelt(item):
    if item.get("role") == "assistant":
        return {"role": "assistant", "content": seen([item])[0][1][0]}
    return {k: v for k, v in reversed(item.items()) if k != "status"}


EDITS = {
    "continue": lambda items, at: items,
    "respell": lambda items, at: [respelt(item) for item in items],
    "drop": lambda items, at: items[:at] + items[at + 1 :],
    "truncate": lambda items, at: items[:at],
    "rewrite": lambda items, at: [*items[:at], user("edited"), *items[at + 1 :]],
    "swap": lambda items, at: items[:at] + items[at : at + 2][::-1] + items[at + 2 :],
}
TURN = st.fixed_dictionaries(
    {
        "fork": st.integers(0, 3),
        "edit": st.sampled_from(["continue"] * 4 + list(EDITS)),
        "at": st.integers(0, 8),
        "text": st.sampled_from(["", "a", "é" * 1500]),
        "key": st.sampled_from(["one"] * 5 + ["two"]),
        "stream": st.booleans(),
        "refuse": st.sampled_from([None] * 6 + ["400", "404", "ignore"]),
        "fields": st.sampled_from([{}] * 6 + [{"store": False}, {"instructions": "x"}]),
    }
)


@settings(max_examples=300)
@given(st.lists(TURN, min_size=3, max_size=12), st.sampled_from([Policy.CLIENT, Policy.ALWAYS]))
def test_for_any_history_edit_or_fork_the_model_sees_what_the_client_sent(turns, policy):
    rig, histories = Rig(store=policy), [[]]
    rig.upstream.model = lambda c: [said("ok")] if len(c) % 3 else [thought(), called("f", a=None)]
    for turn in turns:
        items = EDITS[turn["edit"]](histories[-1 - turn["fork"] % len(histories)], turn["at"])
        items = items + ([user(turn["text"])] if turn["text"] else [])
        rig.upstream.refuse = turn["refuse"]
        body = {"input": items, "stream": turn["stream"], **turn["fields"]}
        report, shown = rig.send(body, turn["key"], chunk=211)
        assert report.outcome == "completed"
        assert seen(rig.upstream.calls[-1].context) == seen(items)
        output = output_of(shown)
        histories.append([*items, *output, *(result(i, "r") for i in output if "call_id" in i)])


@given(
    st.integers(1, 300), st.sampled_from(list(Policy)[:3]), st.sampled_from([b"\n", b"\r\n", b"\r"])
)
def test_any_chunking_gives_the_client_the_same_bytes(chunk, policy, ending):
    stream = (
        b'\xef\xbb\xbf: hi\ndata: {"type":"response.created",\ndata: "response":{"store":null}}\n\n'
    )
    stream = (stream + b"data: %b\n\ndata: [1]\n\ndata: {" % (b"x" * 200)).replace(b"\n", ending)
    rig = Rig(store=policy, max_event=100)
    rig.upstream.tamper = lambda call, events: [stream]
    report, shown = rig.send({"stream": True}, chunk=chunk)
    assert shown == stream.replace(b"null", json.dumps(policy.upstream_store).encode())
    assert (report.oversized_events, report.non_json_events, report.why) == (
        1,
        1,
        "cut inside an event",
    )


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (
            {"stream": True, "metadata": {"a": "b"}, "tool_choice": "none", "max_output_tokens": 9},
            None,
        ),
        ({"previous_response_id": None, "background": None, "include": ["x"]}, None),
        ({"model": "other"}, "model changed"),
        ({"instructions": "x", "novel": 1}, "instructions, novel changed"),
        ({"conversation": "c"}, "the client sent its own conversation"),
        ({"background": True}, "the client sent its own background"),
    ],
)
def test_only_fields_that_cannot_reach_the_context_may_change(change, reason):
    rig = Rig()
    report, _ = rig.send(after_one_turn(rig) | change)
    assert (report.decision, report.reason) == ("whole" if reason else "delta", reason)
    assert rig.upstream.calls[-1].body.items() >= {k: v for k, v in change.items() if v}.items()


def test_a_request_with_nothing_new_or_a_repeated_key_goes_whole():
    rig = Rig()
    body = after_one_turn(rig)
    assert (
        rig.send(b'{"input": [], ' + json.dumps(body).encode()[1:])[0].cause == "request not read"
    )
    assert rig.send({"input": body["input"][:-1]})[0].reason == "nothing new"


def test_no_checkpoint_unless_the_reply_says_it_was_stored():
    rig = Rig(store=Policy.ALWAYS)
    rig.upstream.stores = False
    assert (
        rig.send(after_one_turn(rig))[0].reason
        == "parent not stored: the upstream answered store=false"
    )


def test_the_longest_checkpoint_wins_and_checkpoints_expire():
    rig = Rig()
    body = after_one_turn(rig)
    body["input"] += [*output_of(rig.send(body)[1]), *[user("c")] * 100]
    assert rig.send(body)[0].items_sent == 100
    rig.now += 25 * 3600
    assert rig.send(body)[0].cause == "no checkpoint"


def test_a_checkpoint_far_back_is_still_found():
    rig = Rig()
    body = after_one_turn(rig)
    body["input"] += [said("From elsewhere."), user("c")] * 200
    assert rig.send(body)[0].items_sent == 401


@pytest.mark.parametrize("echo", ["completed", "finished"])
def test_either_spelling_of_the_output_may_be_echoed(echo):
    rig, message = Rig(), said("ok")
    finished, completed = [thought(), message], [thought(), message]
    rig.upstream.model = lambda context: finished
    rig.upstream.tamper = lambda call, events: [
        *events[:-1],
        events[-1] | {"response": events[-1]["response"] | {"output": completed}},
    ]
    rig.send({"input": "a", "stream": True})
    history = [user("a"), *(completed if echo == "completed" else finished), user("b")]
    assert rig.send({"input": history})[0].decision == "delta"


def test_an_empty_output_is_taken_from_the_finished_items_by_index():
    rig, output = Rig(), [said("one"), said("two")]
    rig.upstream.model = lambda context: output
    rig.upstream.tamper = lambda call, e: [
        e[0],
        e[6],
        e[3],
        e[-1] | {"response": e[-1]["response"] | {"output": []}},
    ]
    rig.send({"input": "a", "stream": True})
    assert rig.send({"input": [user("a"), *output, user("b")], "stream": True})[0].items_sent == 1


@pytest.mark.parametrize(
    ("fields", "model", "resent"),
    [
        ({"tools": [{"type": "function"}]}, lambda _: [called("f")], True),
        ({"tools": [{"type": "web_search"}]}, lambda _: [said("ok")], False),
        ({}, lambda _: [thought(), said("ok")], False),
    ],
)
def test_fewer_input_tokens_refuse_a_delta_only_in_a_plain_conversation(fields, model, resent):
    rig = Rig()
    rig.upstream.model = model
    history = [user("a"), user("b")]
    history += [*output_of(rig.send({"input": history, **fields})[1]), user("c")]
    rig.upstream.refuse = "forget"
    assert rig.send({"input": history, **fields})[0].resent is resent


def test_a_ping_before_the_first_event_refuses_nothing():
    rig = Rig()
    rig.upstream.tamper = lambda call, events: [b": wait\n\n", {"type": "keepalive"}, *events]
    report, shown = rig.send(after_one_turn(rig, stream=True), chunk=5)
    assert (report.decision, shown[:6]) == ("delta", b": wait")


def test_the_pause_needs_three_refusals_in_a_row_and_lasts_ten_minutes():
    rig = Rig()

    def delta_tried(refuse, key="key"):
        rig.upstream.refuse = refuse
        history = [user("a"), *output_of(rig.send({"input": "a"}, key)[1]), user("b")]
        return rig.send({"input": history}, key)[0].cause != "deltas paused"

    assert all(delta_tried(refuse) for refuse in ("400", "400", None, "400", "400", "400"))
    assert delta_tried(None, "another")
    rig.now += 599
    assert not delta_tried(None)
    rig.now += 2
    assert delta_tried(None)
    assert listed(rig.upstream.calls[-1].body) == [user("b")]


def test_the_record_has_each_attempt_with_its_usage_and_cannot_be_changed():
    rig = Rig()
    body = after_one_turn(rig, model="m")
    rig.upstream.refuse = "ignore"
    record, turn, shown = rig.play(body)
    refused, whole = record.attempts
    assert (refused.items_left_out, refused.usage.input) == (2, 10)
    assert (whole.parent, whole.usage.input, whole.size) == (None, 30, record.size)
    assert (record.model, record.response_id) == ("m", json.loads(shown)["id"])
    assert (record.outcome.result, turn.number) == ("completed", 2)
    with pytest.raises(AttributeError):
        record.model = "other"


def test_openai_gets_no_metadata_with_a_chat_completion_that_it_may_not_store():
    request = Rig().exchange({"store": True, "metadata": {"team": "a"}}).request
    caller = Caller.of("https://api.openai.com:443", "/v1/chat/completions", [])
    changes = policy.chat_changes(Policy.NEVER, request, caller)
    assert json.loads(request.document.edit(changes)) == {"store": False}

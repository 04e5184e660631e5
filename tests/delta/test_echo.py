"""An echo may leave out or refer to what the server made, but never change it."""

import typing

import pytest
from openai.types import responses
from pydantic import BaseModel

from responses_relay.config.values import Policy
from tests.harness.rig import Rig, output_of, response_of
from tests.harness.upstream import called, result, said, thought, user

MCP = {"type": "mcp_call", "id": "mcp_1", "name": "read", "arguments": "{}", "output": "A secret."}
SEARCH = {"type": "web_search_call", "id": "ws_1", "action": {"query": "tides", "sources": [1]}}
THOUGHT, CALL, SAID = thought(), called("f", a=1, b=None), said("Hello.")
PART = SAID["content"][0]


def without(item, *keys):
    return {key: value for key, value in item.items() if key not in keys}


def second_turn(output, echo, first=(), again=None, **fields):
    rig, first = Rig(), [user("a"), *first]
    rig.upstream.model = lambda context: output
    rig.send({"input": first})
    history = first if again is None else [first[0], *again]
    return rig.send({"input": [*history, *echo, user("b")], **fields})[0]


@pytest.mark.parametrize(
    ("output", "echo"),
    [
        ([THOUGHT, SAID], [{"type": "item_reference", "id": i["id"]} for i in (THOUGHT, SAID)]),
        ([THOUGHT, CALL], [{"id": THOUGHT["id"]}, without(CALL, "id", "status")]),
        ([THOUGHT, CALL], [without(THOUGHT, "id"), CALL]),
        ([THOUGHT], [without(THOUGHT, "id") | {"summary": [], "content": None}]),
        ([THOUGHT], [{"type": "reasoning", "id": THOUGHT["id"], "summary": []}]),
        ([CALL], [CALL | {"parsed_arguments": {"a": 1}, "arguments": '{"b":null,"a":1}'}]),
        ([SAID], [SAID | {"content": [PART | {"parsed": {"x": 1}, "logprobs": []}]}]),
        ([SAID], [{"role": "assistant", "content": "Hello."}]),
        ([SEARCH, MCP], [SEARCH | {"action": {"query": "tides"}}, MCP | {"output": None}]),
    ],
)
def test_an_echo_makes_a_delta(output, echo):
    report = second_turn(output, echo)
    assert (report.decision, report.items_sent) == ("delta", 1), report.reason


@pytest.mark.parametrize(
    ("output", "echo", "reason"),
    [
        ([MCP], [MCP | {"output": "[removed]"}], "item 2: mcp_call has other output"),
        ([MCP], [MCP | {"output": ""}], "item 2: mcp_call has other output"),
        (
            [THOUGHT],
            [THOUGHT | {"content": [{"text": "x"}]}],
            "item 2: reasoning has a new content",
        ),
        ([THOUGHT], [THOUGHT | {"encrypted_content": "x"}], "has other encrypted_content"),
        ([THOUGHT], [without(THOUGHT, "id", "encrypted_content")], "has no encrypted_content"),
        ([THOUGHT, SAID], [THOUGHT, SAID | {"content": []}], "item 3: message has no content"),
        ([THOUGHT, SAID], [THOUGHT, {"id": "msg_other"}], "item 3: item_reference has other id"),
        ([THOUGHT, SAID], [THOUGHT], "item 3: message has other role"),
        ([SAID], [SAID | {"content": "Goodbye."}], "item 2: message has other content"),
        ([SAID], [SAID | {"status": "incomplete"}], "item 2: message has other status"),
        ([CALL | {"namespace": "n"}], [CALL], "item 2: function_call has no namespace"),
        ([CALL], [CALL | {"arguments": '{"a":1}'}], "has other arguments"),
        ([SEARCH], [SEARCH | {"action": {"query": "x"}}], "has other action"),
        ([{"type": "compaction", "id": "c"}], [{"type": "compaction", "id": "c"}], "compacted"),
        ([{"type": "compaction_summary"}], [{"type": "compaction_summary"}], "compacted"),
    ],
)
def test_a_change_goes_whole_and_is_named(output, echo, reason):
    report = second_turn(output, echo)
    assert (report.decision, reason in report.reason) == ("whole", True), report.reason


def test_an_item_of_the_clients_own_differs_on_any_field():
    patched = {"type": "apply_patch_call_output", "call_id": "c", "status": "completed"}
    report = second_turn([SAID], [SAID], [patched], [patched | {"status": "failed"}])
    assert report.reason.startswith("item 2: apply_patch_call_output has other status")


def test_the_id_for_cache_diagnostics_is_no_setting():
    options = {"comparison_response_id": "resp_1"}
    assert second_turn([SAID], [SAID], prompt_cache_options=options).decision == "delta"
    changed = second_turn([SAID], [SAID], prompt_cache_options=options | {"ttl": "1h"})
    assert changed.reason == "prompt_cache_options changed"


def test_parent_not_stored_hides_no_other_change():
    rig = Rig()
    output = output_of(rig.send({"input": [user("a"), user("b")], "store": False})[1])
    body = {"input": [user("a"), user("B"), *output, user("c")], "store": False, "model": "new"}
    report = rig.send(body)[0]
    assert report.cause == "parent not stored"
    assert report.reason.endswith("; also item 2 differs; also model changed")


def test_replies_to_one_request_are_told_apart_in_every_spelling():
    rig = Rig()
    rig.upstream.model = lambda context: [thought(), said("The same words.")]
    outputs = [output_of(rig.send({"input": "a"})[1]) for _ in range(3)]
    parents = [response for _, response in rig.upstream.stored]
    for spell in (lambda item: {"id": item["id"]}, lambda item: without(item, "id")):
        reports = [rig.send({"input": [user("a"), *map(spell, o), user("b")]})[0] for o in outputs]
        assert [report.parent for report in reports] == parents


def sample(annotation, depth=0):
    """A value of one of the SDK's types, with every optional field set."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Literal or annotation in (int, float, bool):
        return arguments[0] if arguments else annotation(1)
    if origin in (list, typing.Sequence):
        return [sample(arguments[0], depth + 1)]
    if arguments and origin is not dict:
        return sample(arguments[0], depth)
    if isinstance(annotation, type) and issubclass(annotation, BaseModel) and depth < 5:
        annotation.model_rebuild()
        return {k: sample(f.annotation, depth + 1) for k, f in annotation.model_fields.items()}
    return "text" if annotation is str else {"key": "text"}


def changes(value):
    """Every value that differs from this one by one field, changed or added."""
    if isinstance(value, dict):
        yield value | {"novel": "x"}
        for key, member in value.items():
            yield from (value | {key: changed} for changed in changes(member))
    elif isinstance(value, list):
        yield [*value, *value]
        yield from ([changed] for changed in changes(value[0]))
    else:
        yield value + "!" if isinstance(value, str) else value + 1


def members(union):
    return typing.get_args(typing.get_args(union)[0])


ITEM_TYPES = {*members(responses.ResponseOutputItem), *members(responses.ResponseItem)}


@pytest.mark.parametrize("policy", [Policy.CLIENT, Policy.LOCAL])
@pytest.mark.parametrize("maker", ["server", "client"])
def test_the_model_sees_any_one_field_changed_in_or_added_to_any_item_type(policy, maker):
    assert len(ITEM_TYPES) > 25
    for kind in sorted(ITEM_TYPES, key=lambda kind: kind.__name__):
        item, rig = sample(kind), Rig(store=policy)
        rig.upstream.tamper = lambda call, events: events[-1:]
        output = [item] if maker == "server" else [SAID]
        rig.upstream.model = lambda context, output=output: output if len(context) < 3 else [CALL]
        rig.send({"input": [user("a"), *([] if maker == "server" else [item])]})
        for changed in changes(item):
            sent = [user("a"), changed, *([] if maker == "server" else [SAID]), user("b")]
            shown = rig.send({"input": sent})[1]
            if policy is Policy.LOCAL:  # What matters is what the next turn is expanded to.
                parent = response_of(shown)["id"]
                rig.send({"input": [result(CALL, "ok")], "previous_response_id": parent})
            assert rig.upstream.calls[-1].context[1] == changed, kind.__name__

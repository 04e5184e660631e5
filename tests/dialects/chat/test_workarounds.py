import json

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from responses_relay.dialects.chat import reasoning, wording, workarounds
from responses_relay.dialects.chat.workarounds import Workaround
from tests.harness.chat import check_request, translate
from tests.harness.chat_habits import HABITS, IMAGE, ONE, REQUEST, THOUGHT, out_of_turn
from tests.harness.upstream import result, said, user

REPORTS = [(workaround, words) for workaround in Workaround for words in HABITS[workaround].words]


def error(words, **fields):
    return json.dumps({"error": {"message": words, "type": "invalid_request_error", **fields}})


def suggested_by(status, body):
    return workarounds.suggested_by(wording.of_refusal(status, body))


def sent(*workarounds, **fields):
    return json.loads(translate(workarounds=workarounds, **fields)[1].body)


def request_for(workaround):
    if workaround is Workaround.DECLARE_PAST_TOOLS:
        return REQUEST | {"tools": [], "tool_choice": "auto"}
    return REQUEST


@pytest.mark.parametrize(("workaround", "words"), REPORTS)
def test_a_reported_error_suggests_its_cure_first_however_it_is_wrapped(workaround, words):
    for status, body in [
        (400, error(words)),
        (500, words),
        (422, json.dumps({"detail": [{"msg": words}]})),
        (400, f"[{error(words)}]"),
        (400, error("Param Incorrect", param=words)),
        (502, error("Provider returned error", metadata={"raw": json.dumps({"message": words})})),
    ]:
        if words.isascii() or "raw" not in body:
            assert suggested_by(status, body.encode())[0] is workaround


@pytest.mark.parametrize("workaround", Workaround)
def test_a_workaround_cures_its_refusal_and_is_named(workaround):
    request = request_for(workaround)
    assert HABITS[workaround].refuses(sent(**request))
    _, outgoing = translate(workarounds=[workaround], **request)
    assert not HABITS[workaround].refuses(json.loads(outgoing.body))
    assert outgoing.remarks == (workaround.value,)


@given(st.frozensets(st.sampled_from(Workaround)), st.sampled_from(["required", "none"]))
def test_workarounds_go_together(workarounds, choice):
    body = sent(*workarounds, **REQUEST | {"tool_choice": choice})
    check_request(body)
    assert all(text in json.dumps(body) for text in ("Help.", "Go.", "Hurry.", "Well.", "Soon."))


def test_a_workaround_that_changes_nothing_is_not_named():
    assert translate(workarounds=Workaround)[1] == translate()[1]


def test_roles_that_must_alternate_have_a_second_cure():
    words = error("Conversation roles must alternate user/assistant/user/assistant/...")
    cures = suggested_by(500, words.encode())
    assert cures == [Workaround.ALTERNATE_ROLES, Workaround.CALLS_AS_TEXT]
    messages = sent(*cures, input=[said("Hi."), ONE, result(ONE, "Low."), user("Go.")])["messages"]
    assert not out_of_turn(messages)
    assert 'f({"a": 1})' in messages[1]["content"]
    assert "Low." in messages[2]["content"]


def test_what_a_validator_repeats_of_the_request_suggests_nothing():
    echo = {"content": "Images are not supported"}
    place = ("body", "stream_options")
    report = [{"type": "extra_forbidden", "loc": place, "msg": "No.", "input": echo}]
    for body in (json.dumps({"message": {"detail": report}}), error(str(report * 2))):
        assert suggested_by(422, body.encode()) == [Workaround.NO_STREAM_OPTIONS]


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (429, "Rate limit reached for service_tier flex."),
        (401, "This key does not support image input."),
        (400, "max_tokens is not allowed to exceed the model's maximum context length."),
        (400, "max_tokens must be at most 8192."),
        (400, "temperature must be between 0 and 2."),
        (400, "You uploaded an unsupported image. Please make sure that it is a PNG."),
        (400, "Unsupported image format."),
        (400, "image/gif is not supported."),
        (400, "Unsupported value for image detail."),
        (400, "Unsupported value: max_tokens=9000."),
        (400, "Invalid parameter: 'temperature' must be between 0 and 2."),
        (404, "Unknown model llama-3.2-vision-preview."),
        (400, "llama3 does not support tools"),
        (500, "Internal error."),
        (400, ""),
    ],
)
def test_other_errors_suggest_nothing(status, words):
    assert suggested_by(status, error(words).encode()) == []


def test_a_note_stands_where_an_image_was_with_a_warning():
    items = [user([{"type": "input_text", "text": "Look."}, IMAGE]), ONE, result(ONE, [IMAGE])]
    _, outgoing = translate(workarounds=[Workaround.TEXT_ONLY], input=[*items, user("Go on.")])
    asked, _, answer, _ = json.loads(outgoing.body)["messages"]
    assert asked["content"] == f"Look.\n{answer['content']}"
    assert "image was left out" in answer["content"]
    assert "takes only text" in outgoing.warnings[0]


def test_renumbered_calls_are_unique_and_keep_their_signatures():
    carried = reasoning.pack({"calls": {ONE["call_id"]: {"thought_signature": "s"}}})
    step = [THOUGHT | {"encrypted_content": carried}, ONE, result(ONE, "r")]
    messages = sent(Workaround.SHORT_CALL_IDS, input=step * 2)["messages"]
    calls = [message["tool_calls"][0] for message in messages[::2]]
    assert [call["thought_signature"] for call in calls] == ["s", "s"]
    assert len({call["id"] for call in calls}) == 2


def parameters(workaround, schema):
    tool = {"type": "function", "name": "f", "parameters": schema}
    return sent(workaround, tools=[tool])["tools"][0]["function"]["parameters"]


@pytest.mark.parametrize("workaround", [Workaround.FLAT_SCHEMA_ROOTS, Workaround.BASIC_SCHEMAS])
def test_a_merged_root_takes_each_alternative(workaround):
    add = {"properties": {"do": {"const": "add"}, "n": {"type": "integer"}}}
    stop = {"properties": {"do": {"const": "stop"}}, "required": ["do"]}
    branches = [add | {"required": ["do", "n"]}, {"$ref": "#/$defs/stop"}]
    merged = parameters(workaround, {"oneOf": branches, "$defs": {"stop": stop}})
    validator = jsonschema.Draft202012Validator(merged)
    tried = [{"do": "add", "n": 1}, {"do": "stop"}, {"n": 1}, {"do": "add", "n": "1"}]
    assert [validator.is_valid(value) for value in tried] == [True, True, False, False]


def test_a_basic_schema_follows_references_and_describes_what_it_cannot_say():
    node = {"type": "object", "properties": {"next": {"$ref": "#/$defs/node"}}}
    properties = {
        "title": {"type": ["string", "null"], "description": "A name.", "format": "uri"},
        "node": {"anyOf": [{"$ref": "#/$defs/node"}, {"type": "null"}]},
    }
    schema = {"properties": properties, "$defs": {"node": node}, "additionalProperties": False}
    basic = parameters(Workaround.BASIC_SCHEMAS, schema)
    assert basic.keys() == {"type", "properties"}
    assert basic["properties"]["title"] == {
        "type": "string",
        "description": 'A name.\nMust also match: {"format":"uri"}',
    }
    assert basic["properties"]["node"]["properties"]["next"]["type"] == "object"


def test_references_that_multiply_stay_small():
    levels = {str(n): {"anyOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)}
    schema = {"properties": {"a": {"$ref": "#/$defs/0"}}, "$defs": levels}
    assert len(json.dumps(parameters(Workaround.BASIC_SCHEMAS, schema))) < 100_000

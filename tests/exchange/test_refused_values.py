"""What a client gets when a chat server refuses part of its request."""

import json

import pytest

from tests.exchange.test_forms import ChatOnly, Client, either_way, refusal, text_of
from tests.harness import chat
from tests.harness.chat_habits import EITHER, FILE, IMAGE, ONE, SCHEMA
from tests.harness.upstream import json_reply, result, said, user

TOOL = {"type": "function", "name": "f", "parameters": SCHEMA}
COMMON = ("low", "medium", "high")
NO_IMAGES = "This model does not support images."


def refusing(refuses, words, status=400):
    """A client of a server that has only chat. `words` is its error's message, or its body."""
    client = Client(ChatOnly(), chat_fallback=True)
    error = refusal(status, words) if isinstance(words, str) else json_reply(status, words)
    client.server.model = lambda body: error if refuses(body) else {"content": "Fine."}
    return client


def holds(text):
    return lambda body: text in json.dumps(body)


def formatted(schema=SCHEMA, **more):
    return {"text": {"format": {"type": "json_schema", "schema": schema, **more}}}


def effort_for(client, level, **fields):
    assert text_of(client.ask(user("Hi"), reasoning={"effort": level}, **fields)) == "Fine."
    return client.server.bodies[-1].get("reasoning_effort")


@either_way
@pytest.mark.parametrize(
    ("fields", "refused", "words"),
    [
        ({"tool_choice": "required"}, "tool_choice", "tool_choice is not supported"),
        ({"tool_choice": "required"}, '"required"', "tool_choice must be `auto` or `none`"),
        ({"tool_choice": TOOL}, "tool_choice", "Unknown field: tool_choice"),
        (formatted(strict=True), "json_schema", "This response_format type is unavailable now"),
        (formatted(strict=True), "strict", "json_schema.strict: Extra inputs are not permitted"),
        ({"tools": [TOOL | {"strict": True}]}, "strict", "tools.0.function.strict is unsupported"),
        ({"tools": [TOOL | {"strict": True}]}, "exclusive", "Invalid schema for function f"),
        (
            {"tools": [TOOL | {"strict": True, "parameters": EITHER}]},
            "oneOf",
            "input_schema does not support oneOf at the top level",
        ),
        ({"input": [user([IMAGE])]}, "image_url", NO_IMAGES),
        ({"input": [user([IMAGE]), ONE, result(ONE, [IMAGE])]}, "image_url", NO_IMAGES),
        ({"input": [user([FILE])]}, "file_id", "File input is not supported"),
        ({"temperature": 1.5}, "1.5", "Unsupported value: temperature must be between 0 and 1"),
        ({"temperature": 0}, "temperature", "This model does not support a temperature of 0.0."),
        ({"top_p": 0}, "top_p", "top_p=0 is not allowed"),
        ({"service_tier": "flex"}, "flex", "service_tier must be one of default, priority"),
        ({"parallel_tool_calls": False}, "parallel", "parallel_tool_calls=false is unsupported"),
        ({"max_output_tokens": 9000}, '"max_tokens', "max_tokens above 8192 is not supported"),
    ],
)
def test_a_refused_demand_gets_the_servers_error(fields, refused, words, stream):
    client = refusing(holds(refused), words)
    for _ in range(2):
        shown = client.ask(user("Hi"), stream=stream, **{"tools": [TOOL]} | fields)
        assert json.loads(shown)["error"]["message"] == words
    assert len(client.server.bodies) == 2


@pytest.mark.parametrize(
    ("mild", "demanding", "refused", "words"),
    [
        (
            {"tool_choice": "auto"},
            {"tool_choice": "required"},
            "tool_choice",
            "Unknown tool_choice",
        ),
        (formatted(), formatted(strict=True), "json_schema", "json_schema is not supported"),
        ({}, {"tools": [TOOL | {"strict": True}]}, 'Minimum": 0', "Invalid schema for function f"),
        (
            {"input": [user([IMAGE]), said("No."), user("Hi")]},
            {"input": [user([IMAGE]), said("No."), user([IMAGE])]},
            "image_url",
            NO_IMAGES,
        ),
    ],
)
def test_what_cured_one_request_does_not_weaken_a_later_demand(mild, demanding, refused, words):
    client = refusing(holds(refused), words)
    assert text_of(client.ask(user("Hi"), **{"tools": [TOOL]} | mild)) == "Fine."
    assert words.encode() in client.ask(user("Hi"), **{"tools": [TOOL]} | demanding)


def test_older_images_come_back_once_the_server_has_taken_one():
    client = refusing(holds("image_url"), NO_IMAGES)
    older = [user([IMAGE]), said("A boat."), user("Hi")]
    client.ask(*older)
    assert "image was left out" in json.dumps(client.server.bodies[-1])
    client.server.model = lambda body: {"content": "Fine."}
    for items in ([user([IMAGE])], older):
        client.ask(*items)
        assert IMAGE["image_url"] in json.dumps(client.server.bodies[-1])


@either_way
@pytest.mark.parametrize(
    "words",
    [
        "must be one of `low`, `medium`, or `high`",
        "`reasoning_effort` must be one of `low`, `medium`, or `high`",
        "Invalid reasoning_effort",
        "Unsupported reasoning effort level for this model.",
        "invalid think value (must be 'high', 'medium', 'low', true, or false)",
        "reasoning_effort is not supported here",
        "Error code: 400 - {'message': 'Effort is one of LOW, MEDIUM, HIGH', 'param': None}",
        {"detail": [{"loc": ["body", "reasoning_effort"], "msg": "Input should be 'low', 'high'"}]},
    ],
)
def test_a_refused_effort_becomes_the_nearest_level_for_that_value_alone(words, stream):
    client = refusing(lambda body: body.get("reasoning_effort", "low") not in COMMON, words)
    nearest = {"xhigh": "high", "low": "low", "max": "high", "none": "low", "minimal": "low"}
    for asked, sent in nearest.items():
        assert effort_for(client, asked, stream=stream) == sent
        assert (f"sent reasoning_effort {sent} for {asked}" in client.line) == (sent != asked)
    refusals = len(client.server.bodies)
    assert [effort_for(client, asked) for asked in nearest] == list(nearest.values())
    assert len(client.server.bodies) == refusals + len(nearest)


@pytest.mark.parametrize(
    ("taken", "asked", "sent"),
    [
        ("low medium high xhigh", "max", "xhigh"),
        ("minimal low medium high", "none", "minimal"),
        ("none low medium high", "minimal", "low"),
        ("low high", "medium", "high"),
        ("medium", "low", "medium"),
        ("none high", "low", "high"),
        ("none default", "low", None),
    ],
)
@pytest.mark.parametrize("words", ["reasoning_effort takes {taken}", "No effort '{asked}' here."])
def test_the_nearest_level_is_found_whether_or_not_the_error_lists_them(taken, asked, sent, words):
    allowed = [*taken.split(), None]
    words = words.format(taken=taken, asked=asked).replace("takes", "must be one of")
    client = refusing(lambda body: body.get("reasoning_effort") not in allowed, words)
    assert effort_for(client, asked) == sent


def test_a_server_that_does_not_know_the_effort_field_is_asked_once_more():
    client = refusing(holds("reasoning_effort"), "unknown field `reasoning_effort`")
    assert (effort_for(client, "max"), len(client.server.bodies)) == (None, 2)


def test_an_effort_that_an_item_sets_is_treated_as_the_requests():
    client = refusing(holds("xhigh"), "xhigh is not supported")
    update = {"type": "configuration_update", "reasoning": {"effort": "xhigh"}}
    client.ask(user("Hi"), update, reasoning={"effort": "low"})
    assert client.server.bodies[-1]["reasoning_effort"] == "high"
    assert effort_for(client, "low") == "low"


@pytest.mark.parametrize(
    ("first", "later", "refused", "words"),
    [
        ({"temperature": 0.25}, {"temperature": 0.75}, "0.25", "temperature is not supported"),
        ({"service_tier": "flex"}, {"service_tier": "priority"}, "flex", "Bad service_tier"),
        ({"tool_choice": "none"}, {"tool_choice": "auto"}, '"none"', "Unsupported tool_choice"),
        (
            {"parallel_tool_calls": True},
            {"parallel_tool_calls": False},
            'calls": true',
            "parallel_tool_calls=true is not supported",
        ),
        (
            {"top_p": 0.5, "temperature": 0.25},
            {"top_p": 0.5},
            '"top_p": 0.5, "temperature"',
            "`temperature` and `top_p` cannot both be specified",
        ),
        (
            formatted(EITHER),
            formatted(),
            '"oneOf"',
            "Invalid schema for response_format: 'oneOf' is not permitted.",
        ),
    ],
)
def test_a_field_left_out_for_one_value_is_still_sent_with_another(first, later, refused, words):
    client = refusing(holds(refused), words)
    for requests in (2, 3):
        assert text_of(client.ask(user("Hi"), tools=[TOOL], **first)) == "Fine."
        assert len(client.server.bodies) == requests
    client.ask(user("Hi"), tools=[TOOL], **later)
    untouched = chat.translate(tools=[TOOL], **later)[1].body
    assert client.server.bodies[-1] == json.loads(untouched)


@pytest.mark.parametrize(
    ("field", "words"),
    [
        ("reasoning_effort", "openai does not support parameters: {'reasoning_effort': 'low'}"),
        ("reasoning_effort", "Model grok-4 does not support parameter reasoningEffort."),
        ("reasoning_effort", '"llama3" does not support thinking'),
        ("parallel_tool_calls", "'parallel_tool_calls' is not supported with this model."),
        ("tool_choice", "No endpoints found that support the provided 'tool_choice' value."),
        ("temperature", "'temperature' does not support 0.5. Only the default (1) value is."),
        ("temperature", "invalid temperature: only 1 is allowed for this model"),
        ("temperature", "temperature is not supported when reasoning_effort is set"),
        ("top_p", "Unsupported parameter: 'top_p'. Use temperature."),
        ("top_p", "top_p Extra inputs are not permitted [input_value=0.5]"),
        ("service_tier", "Invalid service_tier argument"),
    ],
)
def test_a_field_that_the_server_lacks_is_left_out_alone_and_named(field, words):
    fields = {"temperature": 0.5, "top_p": 0.5, "service_tier": "flex", "tools": [TOOL]}
    fields |= {"parallel_tool_calls": False, "tool_choice": "auto", "reasoning": {"effort": "low"}}
    client = refusing(lambda body: field in body, words)
    assert text_of(client.ask(user("Hi"), **fields)) == "Fine."
    refused, taken = client.server.bodies
    assert refused.keys() - taken.keys() == {field}
    assert f"left out {field}" in client.line


def test_a_choice_of_no_tool_that_cannot_be_sent_leaves_out_the_tools():
    client = refusing(holds("tool_choice"), "tool_choice is not supported")
    client.ask(user("Hi"), tools=[TOOL], tool_choice="none", parallel_tool_calls=True)
    assert client.server.bodies[-1].keys() == {"model", "messages"}


def test_a_schema_that_is_not_strict_goes_in_the_prompt_with_a_warning():
    client = refusing(holds("json_schema"), "This response_format type is unavailable now")
    client.ask(user("Hi"), tools=[TOOL], **formatted())
    refused, taken = client.server.bodies
    assert (taken["response_format"], taken["tools"]) == ({"type": "json_object"}, refused["tools"])
    assert "exclusiveMinimum" in taken["messages"][0]["content"]
    assert "nothing enforces it" in client.record.translation.warnings[0]

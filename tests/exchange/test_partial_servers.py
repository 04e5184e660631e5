"""A server whose `/responses` answers, but only to say that it cannot serve the request."""

import json

import pytest

from tests.exchange.test_forms import (
    ChatOnly,
    Client,
    Gateway,
    either_way,
    fussy,
    refusal,
    text_of,
)
from tests.harness import chat
from tests.harness.rig import response_of
from tests.harness.server import Reply
from tests.harness.upstream import SSE, called, json_reply, result, said, sse, user

FUNCTION = {"type": "function", "name": "run", "parameters": {"type": "object"}}
NAMESPACE = {"type": "namespace", "name": "agents", "description": "A group.", "tools": [FUNCTION]}
TOOLS = [FUNCTION, NAMESPACE, {"type": "custom", "name": "patch"}, {"type": "web_search"}]
NO_NAMESPACE = refusal(400, "tool type namespace not supported")
ERROR_EVENT = {"type": "error", "message": "tool type namespace not supported"}
FAILED_EVENT = {
    "type": "response.failed",
    "response": {"id": "r", "status": "failed", "error": {"message": ERROR_EVENT["message"]}},
}


def invalid(*place, message, given):
    return json_reply(422, {"detail": [{"loc": ["body", *place], "msg": message, "input": given}]})


TOOL_REFUSALS = [
    NO_NAMESPACE,
    refusal(400, "Invalid", param="tools.1.type", code="invalid_string"),
    refusal(400, "'type' of tool must be 'function'"),
    refusal(400, "malformed request: failed to parse JSON for /v1/responses: unknown tool type"),
    refusal(400, "Unsupported Responses tool type: custom"),
    refusal(400, "Invalid value: 'namespace'. Supported values are: 'mcp'.", param="tools[1].type"),
    refusal(400, "Tool 'tool_search' is not supported with this model."),
    refusal(400, "Namespace tools are not implemented. Give each function a name of its own."),
    refusal(400, "Unknown parameter: 'input[13].namespace'."),
    refusal(400, "Only function tools are supported."),
    refusal(400, "tools[3].type: unknown variant `web_search`, expected `function`"),
    refusal(400, "tools.type: unknown variant namespace, expected one of function, mcp"),
    refusal(400, "Missing required parameter: 'tools[1].function'."),
    refusal(400, "'tools.1' : one of the following must be satisfied"),
    refusal(
        400,
        "{'type': 'literal_error', 'loc': ('body', 'tools', 1, 'CodeInterpreter', 'type'), "
        "'msg': \"Input should be 'code_interpreter'\", 'input': 'namespace'}",
    ),
    json_reply(
        400,
        {
            "error": {"code": "invalid_prompt", "message": "Invalid Responses API request"},
            "metadata": {"raw": json.dumps([{"code": "invalid_union", "path": ["tools", 1]}])},
        },
    ),
    Reply(422, {}, [b"Failed to deserialize: tools[2].type: unknown variant `custom`"]),
    invalid("tools", 1, "type", message="Input should be 'function'", given="namespace"),
    invalid("tools", 1, message="Input tag 'namespace' does not match any tag", given=NAMESPACE),
    refusal(500, 'litellm.APIConnectionError: {"message":"Unsupported tool type: namespace"}'),
    refusal(404, "No endpoints for this model support the native `namespace` tool type"),
]
NO_API = [
    refusal(500, "not implemented", type="new_api_error", code="convert_request_failed"),
    refusal(500, "not implemented (request id: 2026)"),
    refusal(500, "", code="not_implemented"),
    refusal(500, "NotImplementedError"),
    Reply(400, {}, [b"Not Implemented\n"]),
    json_reply(422, {"detail": "The Responses API is not implemented on this server"}),
    refusal(400, "This endpoint is not implemented yet."),
    refusal(400, "POST /v1/responses is not supported"),
    refusal(400, "Not implemented: /v1/responses"),
    refusal(400, "Sorry, the Responses API is not supported for this model."),
    refusal(400, "The model 'm' is not supported with the Responses API.", code="model_not_found"),
    refusal(400, "model m does not support Responses API."),
    refusal(400, "No.", code="unsupported_api_for_model"),
    refusal(400, "The requested operation is unsupported."),
    refusal(400, "Please use /v1/chat/completions instead."),
    refusal(400, "Unsupported endpoint: /v1/responses"),
    refusal(404, "The model m does not support the /v1/responses endpoint"),
    refusal(502, "upstream error: not implemented"),
    json_reply(200, {"error": "Unexpected endpoint or method. (POST /v1/responses)."}),
]
OTHER_ERRORS = [
    refusal(400, "Invalid Responses API request"),
    refusal(400, "`seed` is not implemented"),
    refusal(500, "Background mode is not implemented."),
    refusal(400, "Not implemented: logprobs"),
    refusal(400, "'temperature' is not supported with the Responses API."),
    refusal(400, "The Responses API does not support `seed`."),
    refusal(400, "Streaming responses are not supported."),
    refusal(400, "Storage in the Responses API is not enabled."),
    refusal(400, "This response format is not supported."),
    refusal(400, "The requested model is not supported.", code="model_not_supported"),
    refusal(400, "Hosted tool 'web_search' is not supported with this model."),
    refusal(400, "Unsupported tool type: web_search"),
    refusal(400, "Invalid", param="tools.3.type"),
    refusal(400, "Invalid 'tools[1].name': string too long."),
    refusal(400, "Invalid type for 'tools[0].parameters.properties.namespace'."),
    refusal(400, "Invalid schema for function 'run': 'namespace' is not allowed in a tool."),
    refusal(400, "No tool output found for custom tool call c_1."),
    refusal(400, "Invalid value for the custom tool's grammar: unexpected token."),
    refusal(400, "tools[1]: two tools have this name."),
    refusal(400, "Unknown namespace 'production'."),
    refusal(400, "Invalid value for input[0].type"),
    refusal(500, "The tool call could not be parsed: unexpected end of input"),
    refusal(500, "Internal error"),
    refusal(403, "Tool type namespace is not allowed for this key."),
    refusal(429, "The Responses API is not enabled until your quota is renewed."),
    refusal(504, "not implemented"),
    invalid("tools", 0, "strict", message="Input should be a valid boolean", given=NAMESPACE),
]


def words(reply):
    return reply.parts[0].decode()[:90]


@pytest.mark.parametrize("reply", TOOL_REFUSALS + NO_API, ids=words)
def test_an_error_that_says_that_responses_cannot_serve_it_sends_a_request_to_chat(reply):
    client = Client(ChatOnly(reply), chat_fallback=True)
    for attempts in (2, 2, 1):
        assert text_of(client.ask(user("Hi"), tools=TOOLS, stream=True)) == "Hello there."
        assert client.attempts == attempts


@pytest.mark.parametrize("reply", OTHER_ERRORS, ids=words)
def test_an_error_that_says_anything_else_is_passed_on(reply):
    client = Client(ChatOnly(reply), chat_fallback=True)
    assert client.ask(user("Hi"), tools=TOOLS) == reply.parts[0]
    assert client.server.bodies == []


def test_a_refusal_of_a_kind_of_tool_that_was_not_offered_is_passed_on():
    client = Client(ChatOnly(NO_NAMESPACE), chat_fallback=True)
    assert client.ask(user(json.dumps(NAMESPACE)), tools=[FUNCTION]) == NO_NAMESPACE.parts[0]


def test_tools_that_an_item_offers_count_too():
    client = Client(ChatOnly(refusal(400, "Invalid", param="input.0.type")), chat_fallback=True)
    offer = {"type": "additional_tools", "role": "developer", "tools": [NAMESPACE]}
    assert text_of(client.ask(offer, user("Hi"))) == "Hello there."


class NoNamespaces(Gateway):
    refuses = True

    def respond(self, request):
        if self.refuses and "chat" not in request.path and b'"namespace"' in request.raw:
            return NO_NAMESPACE
        return super().respond(request)


@pytest.mark.parametrize("reply", [NO_NAMESPACE, NO_API[0]], ids=words)
def test_a_model_that_responses_has_served_does_not_fall_back(reply):
    client = Client(Gateway(missing=reply), chat_fallback=True)
    client.ask(user("Hi"))
    client.server.lacking.add("m")
    assert client.ask(user("Hi"), tools=TOOLS) == reply.parts[0]


def test_a_job_stays_on_chat_while_requests_without_such_tools_go_as_they_were_sent():
    client = Client(NoNamespaces(), chat_fallback=True)
    call = called("run") | {"namespace": "agents"}
    for seconds in (0, 0, 0, 1000):
        client.rig.now += seconds
        assert text_of(client.ask(user("Hi"), tools=TOOLS)) == "Hello there."
        assert text_of(client.ask(user("Sum up."), call, result(call, "Done."))) == "Hello there."
        client.ask(user("Hi"), tools=[FUNCTION])
        assert (client.attempts, client.record.translation) == (1, None)


def test_a_server_that_learns_such_tools_gets_them_from_then_on():
    client = Client(NoNamespaces(), chat_fallback=True)
    client.ask(user("Hi"), tools=TOOLS)
    client.server.refuses = False
    assert response_of(client.ask(user("Hi"), tools=TOOLS))["status"] == "completed"
    client.server.refuses = True
    assert client.ask(user("Hi"), tools=TOOLS) == NO_NAMESPACE.parts[0]


@pytest.mark.parametrize("hosted", ["file_search", "mcp"])
def test_a_request_that_chat_cannot_carry_gets_the_servers_own_error(hosted):
    client = Client(NoNamespaces(), chat_fallback=True)
    for _ in range(3):
        assert client.ask(user("Hi"), tools=[*TOOLS, {"type": hosted}]) == NO_NAMESPACE.parts[0]
        client.ask(user("Hi"), tools=TOOLS)


@either_way
@pytest.mark.parametrize("first", [NO_NAMESPACE, refusal(400, "Not implemented")], ids=words)
@pytest.mark.parametrize(
    "second",
    [
        refusal(500, "The tools parameter needs a template."),
        refusal(404, "The model m is unknown."),
        refusal(403, "This key is not for chat."),
        refusal(400, "Unsupported parameter: 'reasoning_effort'"),
    ],
    ids=words,
)
def test_if_chat_refuses_too_the_client_gets_what_it_would_get_directly(first, second, stream):
    client = Client(ChatOnly(first), chat_fallback=True)
    client.server.model = lambda body: second
    for _ in range(3):
        shown = client.ask(user("Hi"), tools=TOOLS, reasoning={"effort": "low"}, stream=stream)
        assert shown == first.parts[0]


@pytest.mark.parametrize("first", [NO_NAMESPACE, Reply(200, SSE, sse([ERROR_EVENT]))], ids=words)
def test_an_error_that_opens_chats_stream_does_not_take_the_place_of_the_first(first):
    client = Client(ChatOnly(first), chat_fallback=True)
    client.server.model = lambda body: Reply(200, SSE, [chat.sse({"error": {"message": "Oh."}})])
    for _ in range(3):
        assert client.ask(user("Hi"), tools=TOOLS, stream=True).endswith(first.parts[0])
        assert "chat failed too: Oh." in client.line


@pytest.mark.parametrize(
    "parts",
    [
        [ERROR_EVENT],
        [b":\n\n", ERROR_EVENT, FAILED_EVENT],
        [FAILED_EVENT],
        [chat.sse({"error": {"message": "not implemented"}})],
    ],
)
def test_a_refusal_that_opens_a_stream_sends_the_request_to_chat(parts):
    client = Client(ChatOnly(Reply(200, SSE, sse(parts))), chat_fallback=True)
    for attempts in (2, 2, 1):
        shown = client.ask(user("Hi"), tools=TOOLS, stream=True)
        assert (text_of(shown), client.attempts) == ("Hello there.", attempts)
        assert b"not supported" not in shown


def test_a_refusal_in_a_stream_is_what_the_client_gets_if_chat_fails_too():
    client = Client(ChatOnly(Reply(200, SSE, sse([ERROR_EVENT]))), chat_fallback=True)
    client.server.model = lambda body: refusal(500, "Oh.")
    failed = response_of(client.ask(user("Hi"), tools=TOOLS, stream=True))
    assert failed["error"]["message"] == ERROR_EVENT["message"]


@pytest.mark.parametrize(
    "reply",
    [
        Reply(200, SSE, sse([{"type": "response.created", "response": {"id": "r"}}, FAILED_EVENT])),
        json_reply(200, FAILED_EVENT["response"] | {"output": [said("So")]}),
    ],
)
def test_a_turn_that_was_accepted_is_not_run_again_by_chat(reply):
    client = Client(ChatOnly(reply), chat_fallback=True)
    assert client.ask(user("Hi"), tools=TOOLS, stream=True) == b"".join(reply.parts)
    assert client.server.bodies == []


def test_a_workaround_is_still_found_after_a_refusal_of_tools():
    client = Client(ChatOnly(NO_NAMESPACE), chat_fallback=True)
    client.server.model = fussy("status")
    assert text_of(client.ask(user("Hi"), tools=TOOLS, reasoning={"effort": "low"})) == "Fine."

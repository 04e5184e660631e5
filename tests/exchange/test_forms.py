"""A request that its upstream cannot take as it is goes again, unseen, in another form."""

import json
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest

from responses_relay.config.values import Policy
from responses_relay.dialects.shortening import shortened
from responses_relay.exchange.driver import Driver
from responses_relay.exchange.offline import OfflineRequest
from responses_relay.exchange.sources import ReplyEnd, ReplyHead, ScriptedReply
from responses_relay.usage.exchange_report import report_of
from tests.harness import chat
from tests.harness.long_job import SEALED, TRIGGER, ChatWindow, Job, ResponsesWindow
from tests.harness.rig import Rig, at_once, output_of, response_of
from tests.harness.server import Reply, Request
from tests.harness.upstream import (
    SSE,
    Upstream,
    called,
    error,
    json_reply,
    result,
    said,
    seen,
    user,
)

STORED_SUMMARY = json.loads((Path(__file__).parents[1] / "fixtures/summary-1.json").read_text())
OWN_REASONING = {"type": "reasoning", "id": "rs_1", "encrypted_content": "relay-chat-1:e30="}
NOT_FOUND = json_reply(404, {"detail": "Not Found"})
either_way = pytest.mark.parametrize("stream", [True, False])


class Routed(OfflineRequest):
    """The reply comes in small pieces, from the server at the path that the driver chose."""

    def __init__(self, driver, server):
        super().__init__(driver)
        self.server = server

    def post(self, send):
        assert not self.shown.strip(b":\n"), "the client had something of an earlier attempt"
        path = send.translated.target if send.translated else "/v1/responses"
        reply = self.server.respond(Request("POST", path, {}, send.body, ""))
        data = b"".join(reply.parts)
        pieces = [data[start : start + 50] for start in range(0, len(data), 50)]
        return ScriptedReply([ReplyHead(reply.status, reply.headers), *pieces, ReplyEnd()])


class Client:
    def __init__(self, server, **config):
        self.rig = Rig(**config)
        self.server = server

    def ask(self, *items, key="key", **fields):
        """Returns the reply's bytes, and sets `record` and `line`."""
        exchange = self.rig.exchange({"model": "m", "input": list(items)} | fields, key)
        exchange = replace(exchange, target="/v1/responses")
        place = self.rig.tracker.place(exchange)
        driver = Driver(self.rig.services, exchange)
        request = Routed(driver, self.server)
        self.record = at_once(request.play(at_once(driver.start())))
        self.line = report_of(self.record, place, None).line
        return request.shown

    @property
    def attempts(self):
        return len(self.record.attempts)


class ChatOnly(chat.ChatServer):
    def __init__(self, missing=NOT_FOUND):
        super().__init__()
        self.missing = missing

    def respond(self, request):
        return self.missing if request.path == "/v1/responses" else super().respond(request)


def refusal(status, message, **fields):
    return json_reply(status, {"error": {"message": message, **fields}})


def text_of(shown):
    return output_of(shown)[-1]["content"][0]["text"]


@either_way
@pytest.mark.parametrize(
    "missing",
    [
        NOT_FOUND,
        Reply(404, {}, [b'<html><li class="nav item">No such model page</li></html>']),
        refusal(404, "Unknown path /v1/responses. Try /v1/models or /v1/chat/completions."),
        Reply(405),
        refusal(501, "Not implemented"),
    ],
)
def test_an_upstream_without_responses_is_served_by_chat_and_remembered(missing, stream):
    client = Client(ChatOnly(missing), chat_fallback=True)
    assert text_of(client.ask(user("Hi"), stream=stream)) == "Hello there."
    assert f"as chat completions (/responses answered {missing.status})" in client.line
    assert client.attempts == 2
    for attempts in (2, 1):
        client.ask(user("Again"), stream=stream)
        assert client.attempts == attempts
    client.ask(user("Hi"), key="another caller's")
    assert client.attempts == 2


@pytest.mark.parametrize(
    "reply",
    [
        refusal(404, "It does not exist.", code="model_not_found"),
        refusal(404, "model 'm' not found, try pulling it first"),
        refusal(404, "Previous response with id 'resp_1' not found."),
        refusal(404, "Item with id 'rs_1' not found."),
        refusal(404, "No such thing.", code="DeploymentNotFound"),
        refusal(404, "No endpoints found that support image input"),
        refusal(501, "Audio input is not implemented."),
        json_reply(200, {"id": "resp_1", "status": "failed", "error": {"code": "not_found"}}),
        refusal(400, "Not found"),
        refusal(500, "Not found"),
    ],
)
def test_an_error_from_an_endpoint_that_exists_is_passed_on(reply):
    client = Client(ChatOnly(reply), chat_fallback=True)
    assert client.ask(user("Hi")) == reply.parts[0]
    assert client.server.bodies == []


def test_there_is_no_fallback_unless_it_is_asked_for():
    assert Client(ChatOnly()).ask(user("Hi")) == NOT_FOUND.parts[0]


@either_way
@pytest.mark.parametrize(
    "second",
    [Reply(404, {}, [b"No."]), refusal(500, "Oh."), refusal(400, "Eh?"), Reply(200, {}, [b"<p>"])],
)
def test_if_chat_fails_too_the_client_gets_the_first_error(second, stream):
    client = Client(ChatOnly(), chat_fallback=True)
    client.server.model = lambda body: second
    for _ in range(2):
        assert client.ask(user("Hi"), stream=stream) == NOT_FOUND.parts[0]
        assert client.attempts == 2


@pytest.mark.parametrize(
    "second",
    [
        refusal(401, "A wrong key."),
        refusal(429, "Slow down."),
        refusal(400, "The prompt exceeds the context window."),
        refusal(404, "The model m is unknown."),
    ],
)
def test_an_error_that_only_a_chat_endpoint_could_give_is_the_one_that_helps(second):
    client = Client(ChatOnly(), chat_fallback=True)
    client.server.model = lambda body: second
    message = json.loads(second.parts[0])["error"]["message"]
    assert json.loads(client.ask(user("Hi")))["error"]["message"] == message


def test_a_request_that_cannot_be_translated_gets_the_first_error():
    client = Client(ChatOnly(), chat_fallback=True)
    assert client.ask(user("Hi"), background=True) == NOT_FOUND.parts[0]
    assert "not resent" in client.line


class Gateway(chat.ChatServer):
    """It has both APIs, but gives `missing` from `/responses` for the models in `lacking`."""

    def __init__(self, *lacking, missing=NOT_FOUND):
        super().__init__()
        self.lacking = set(lacking)
        self.missing = missing
        self.responses = Upstream()

    def respond(self, request):
        if "chat" in request.path:
            return super().respond(request)
        if json.loads(request.raw)["model"] in self.lacking:
            return self.missing
        return self.responses.respond(request)


@either_way
@pytest.mark.parametrize("missing", [NOT_FOUND, refusal(501, "Not implemented")])
def test_fallback_is_for_one_model_and_never_for_one_that_responses_has_served(missing, stream):
    client = Client(Gateway("other", missing=missing), chat_fallback=True)
    for _ in range(3):
        client.ask(user("Hi"), model="other", stream=stream)
    parent = response_of(client.ask(user("Hi"), stream=stream))["id"]
    client.server.lacking.add("m")
    for _ in range(3):
        assert client.ask(user("Hi"), stream=stream) == missing.parts[0]
    client.server.lacking.remove("m")
    assert response_of(client.ask(user("More"), previous_response_id=parent))["output"]
    assert [body["model"] for body in client.server.bodies] == ["other"] * 3


def test_one_404_costs_only_its_own_turn():
    client = Client(Gateway("m"), chat_fallback=True)
    client.ask(user("Hi"))
    client.server.lacking.clear()
    client.ask(user("Hi"))
    assert (client.attempts, client.record.translation) == (1, None)


def test_responses_is_tried_again_after_a_pause_that_grows_to_ten_minutes():
    client = Client(Gateway("m"), chat_fallback=True)
    tried = []
    for seconds in range(0, 2200, 5):
        client.ask(user("Hi"))
        if client.attempts == 2:
            tried.append(seconds)
        client.rig.now += 5
    assert [b - a for a, b in pairwise(tried)] == [5, 15, 30, 60, 120, 240, 480, 600, 600]


def test_what_chat_cannot_serve_is_still_offered_to_responses():
    client = Client(Gateway("m"), chat_fallback=True)
    for _ in range(2):
        client.ask(user("Hi"))
    search = [{"type": "file_search", "vector_store_ids": ["vs_1"]}]
    error = json.loads(client.ask(user("Hi"), tools=search))["error"]
    assert (error["code"], "`file_search`" in error["message"]) == ("unsupported_parameter", True)
    client.server.lacking.clear()
    assert response_of(client.ask(user("Hi"), tools=search))["status"] == "completed"
    client.ask(user("Hi"))
    assert len(client.server.bodies) == 2


def test_a_known_chat_servers_error_is_not_hidden_by_another_try_of_responses():
    client = Client(ChatOnly(), chat_fallback=True)
    client.ask(user("Hi"))
    client.server.model = lambda body: refusal(500, "Oh.")
    assert b"Oh." in client.ask(user("Hi"))


def test_a_responses_server_that_takes_over_the_address_is_noticed():
    client = Client(ChatOnly(), chat_fallback=True)
    for _ in range(2):
        client.ask(user("Hi"))
    upstream = client.rig.upstream
    client.server.respond = lambda r: NOT_FOUND if "chat" in r.path else upstream.respond(r)
    for attempts in (2, 1):
        assert response_of(client.ask(user("Hi")))["status"] == "completed"
        assert client.attempts == attempts


@pytest.mark.parametrize("store", [Policy.NEVER, Policy.LOCAL])
def test_the_store_policy_holds_through_the_fallback(store):
    client = Client(ChatOnly(), chat_fallback=True, store=store)
    first = response_of(client.ask(user("Hi"), store=True))
    assert first["store"] is (store is Policy.LOCAL)
    shown = client.ask(user("More"), previous_response_id=first["id"])
    if store is Policy.LOCAL:
        assert len(client.server.bodies[-1]["messages"]) == 3
    else:
        assert b"relay_store=never forbids" in shown


def fussy(how):
    def model(body):
        if "reasoning_effort" not in body:
            return {"content": "Fine."}
        message = "Unsupported parameter: 'reasoning_effort' is not supported with this model."
        if how == "status" or not body.get("stream"):
            return refusal(400, message)
        return Reply(200, SSE, [b": wait\n\n", chat.sse({"error": {"message": message}})])

    return model


@either_way
@pytest.mark.parametrize("how", ["status", "first event"])
def test_a_workaround_is_found_named_and_remembered_for_that_model(how, stream):
    client = Client(ChatOnly(), chat_fallback=True)
    client.server.model = fussy(how)
    fields = {"stream": stream, "reasoning": {"effort": "low"}}
    for model, attempts in (("m", 3), ("m", 2), ("m", 1), ("other", 3)):
        shown = client.ask(user("Hi"), model=model, **fields)
        assert (text_of(shown), client.attempts) == ("Fine.", attempts)
        assert "reasoning_effort" in client.line
        assert shown.count(b"event: response.created") == stream


def test_a_workaround_that_changes_nothing_or_does_not_help_is_not_kept():
    client = Client(ChatOnly(), chat=True)
    refused = refusal(400, "Unsupported parameter: 'reasoning_effort'")
    client.server.model = lambda body: refused
    assert (client.ask(user("Hi")), client.attempts) == (refused.parts[0], 1)
    for _ in range(2):
        shown = client.ask(user("Hi"), reasoning={"effort": "low"})
        assert (shown, client.attempts) == (refused.parts[0], 2)


def steps(count, size=10):
    items = [{"type": "message", **user("Work.")}]
    for number in range(1, count + 1):
        call = called("exec_command", cmd="work")
        items += [call, result(call, f"step {number} is done {'x' * size}")]
    return items


def no_compaction(kind, job):
    if kind == "chat":
        return Client(ChatWindow(job), chat_fallback=True)
    return Client(ResponsesWindow(job, kind))


@either_way
@pytest.mark.parametrize("kind", ["chat", "refuses", "ignores"])
def test_an_upstream_with_no_compaction_is_asked_for_a_summary(kind, stream):
    client = no_compaction(kind, Job(steps=2))
    tools = [{"type": "function", "name": "exec_command"}]
    for attempts in (2, 1 + (kind == "chat"), 1):
        shown = client.ask(*steps(2), TRIGGER, stream=stream, tools=tools)
        [item] = output_of(shown)
        assert (item["type"], client.attempts) == ("compaction", attempts)
        assert shown.count(b"event: response.output_item.done") == stream
        assert "compacted by the relay" in client.line
        assert client.record.usage.input > 0
    assert text_of(client.ask(user("Work."), item, stream=stream)) == "Finished after 2 steps."


def test_an_ignored_trigger_is_in_the_record_with_its_usage():
    client = no_compaction("ignores", Job())
    client.ask(*steps(2), TRIGGER, stream=True)
    assert [attempt.usage.output for attempt in client.record.attempts] == [20, 20]


@pytest.mark.parametrize("kind", ["chat", "refuses", "ignores"])
@pytest.mark.parametrize(("count", "size"), [(3, 9000), (200, 10)])
def test_a_history_too_long_to_summarise_is_shortened(kind, count, size):
    client = no_compaction(kind, Job(window=3000, steps=count))
    client.ask(*steps(1), TRIGGER)
    [item] = output_of(client.ask(*steps(count, size), TRIGGER, stream=True))
    assert "of the history to fit the window" in client.line
    assert text_of(client.ask(item)) == f"Finished after {count} steps."


def test_a_summary_that_never_fits_ends_in_the_upstreams_error():
    client = no_compaction("refuses", Job(window=10))
    assert b"context_length_exceeded" in client.ask(*steps(3), TRIGGER)
    assert client.attempts == 6


def test_shortening_keeps_instructions_the_task_and_whole_steps():
    rules = {"role": "developer", "content": "r" * 5000}
    kept = shortened([rules, *steps(100)], 0.3)
    assert kept[:2] == [rules, steps(0)[0]]
    assert [item["type"] for item in kept[2:4]] == ["function_call", "function_call_output"]
    assert "step 100 " in kept[-1]["output"]
    assert 50 < len(kept) < 70


def test_a_model_that_gives_no_summary_is_an_error_and_not_an_empty_history():
    client = no_compaction("ignores", Job())
    client.server.model = lambda context: [called("exec_command", cmd="more")]
    assert b"got no text" in client.ask(*steps(1), TRIGGER, stream=True)


@either_way
def test_an_upstream_that_compacts_keeps_its_own_compaction(stream):
    client = Client(ResponsesWindow(Job(), "compacts"), chat_fallback=True)
    items = [*steps(1), TRIGGER]
    for _ in range(2):
        assert output_of(client.ask(*items, stream=stream)) == [SEALED]
        assert (client.attempts, client.server.calls[-1].body["input"]) == (1, items)
    client.ask(SEALED, steps(0)[0])
    assert client.server.calls[-1].body["input"][0] == SEALED


@either_way
@pytest.mark.parametrize(
    "trouble",
    [
        *(error(status) for status in (400, 401, 404, 413, 422, 429, 500, 501, 502, 503)),
        error(400, "context_length_exceeded", "The input exceeds the context window."),
        error(400, "invalid_value", "Invalid type for 'input[1].id': expected a string."),
        error(500, "server_error", "The worker died while it served compaction_trigger."),
        error(503, "server_error", "Compaction is unavailable. Try again later."),
    ],
)
def test_passing_trouble_does_not_cost_an_upstream_its_compaction(trouble, stream):
    client = Client(ResponsesWindow(Job(), "compacts"))
    usual = client.server.tamper
    client.server.tamper = lambda call, events: [trouble]
    for _ in range(3):
        assert "error" in json.loads(client.ask(*steps(1), TRIGGER, stream=stream))
        assert client.attempts == 1
    client.server.tamper = usual
    assert output_of(client.ask(*steps(1), TRIGGER, stream=stream)) == [SEALED]


def test_a_compaction_that_a_limit_cut_short_is_not_an_ignored_one():
    client = Client(ResponsesWindow(Job(), "compacts"))
    cut = {"object": "response", "id": "resp_1", "status": "incomplete", "output": []}
    client.server.respond = lambda request: json_reply(200, cut)
    assert (json.loads(client.ask(*steps(1), TRIGGER)), client.attempts) == (cut, 1)


def refusing_triggers(reply):
    client = no_compaction("ignores", Job())
    usual = client.server.respond
    client.server.respond = lambda r: reply if b"compaction_trigger" in r.raw else usual(r)
    return client


@pytest.mark.parametrize(
    "reply",
    [
        refusal(400, "Invalid value: 'compaction_trigger'. Supported values are: 'message'."),
        refusal(400, "This server does not support compaction."),
        refusal(400, "Cannot determine type of 'item'"),
        refusal(400, "Unsupported input item type"),
        refusal(500, "Unknown item type: compaction_trigger"),
        refusal(500, "KeyError: 'compaction_trigger'"),
        json_reply(422, {"detail": [{"msg": "Field required", "input": TRIGGER}]}),
    ],
)
def test_a_trigger_that_is_refused_by_name_gets_a_summary(reply):
    client = refusing_triggers(reply)
    assert output_of(client.ask(*steps(1), TRIGGER))[0]["type"] == "compaction"


@pytest.mark.parametrize(
    ("reply", "attempts"),
    [
        (refusal(400, "Unknown item type: compaction_trigger"), 2),
        (refusal(500, "Unknown item type: compaction_trigger"), 1),
        (None, 1),
    ],
)
def test_a_request_whose_hosted_tool_may_have_run_is_not_sent_again(reply, attempts):
    client = refusing_triggers(reply) if reply else no_compaction("ignores", Job())
    tools = [{"type": "mcp", "server_label": "mail", "server_url": "http://127.0.0.1:9"}]
    client.ask(*steps(1), TRIGGER, tools=tools)
    assert client.attempts == attempts
    [item] = output_of(client.ask(*steps(1), TRIGGER, tools=tools))
    assert (item["type"], client.attempts) == ("compaction", 1)
    assert "tools" not in client.server.calls[-1].body


@pytest.mark.parametrize(("status", "attempts"), [(404, 2), (501, 1)])
def test_a_compaction_with_a_hosted_tool_goes_to_chat_only_if_it_did_not_run(status, attempts):
    client = Client(ChatOnly(Reply(status)), chat_fallback=True)
    client.ask(*steps(1), TRIGGER, tools=[{"type": "code_interpreter"}])
    assert client.attempts == attempts


def test_a_summary_in_the_first_stored_format_is_still_read():
    client = Client(Rig().upstream)
    client.ask(STORED_SUMMARY)
    [[role, [text]]] = seen(client.server.calls[0].context)
    assert role == "user"
    assert text.endswith("\n\nThe tide is high at 6:40 in Tórshavn.")


def test_the_relays_own_items_never_reach_a_responses_server_and_deltas_go_on():
    client = Client(Rig().upstream)
    items = [STORED_SUMMARY, user("Hi"), OWN_REASONING, said("Hello."), user("More")]
    items += output_of(client.ask(*items))
    assert "left out a chat server's reasoning" in client.line
    client.ask(*items, user("Again"), OWN_REASONING, said("Yes."), user("Last"))
    assert client.line.startswith("relay: delta")
    context = client.server.calls[-1].context
    assert [item.get("type", "message") for item in context] == ["message"] * 8

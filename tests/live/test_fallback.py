"""The fallback to chat completions and the relay's compaction, through a real mitmdump."""

import json

import pytest
from websockets.exceptions import InvalidStatus

from tests.harness import chat, clients
from tests.harness.long_job import SEALED, TRIGGER, ChatWindow, Job, ResponsesWindow
from tests.harness.server import RESET, Reply
from tests.harness.upstream import SSE, error, json_reply, result, said, user

AS_UNDER_RUN = {"relay_chat_fallback": True, "relay_bridge": True, "relay_bridge_stored": False}
OWN_REASONING = {"type": "reasoning", "summary": [], "encrypted_content": "relay-chat-1:e30="}


def post(relay, *items, **fields):
    body = {"model": "m", "store": False, "stream": True, "input": items} | fields
    return clients.http(relay.url).post("/v1/responses", json=body)


def output(relay, *items, **fields):
    return clients.response_in(post(relay, *items, **fields))["output"]


def upgrade_status(relay):
    with pytest.raises(InvalidStatus) as refused:
        clients.socket(relay.url)
    return refused.value.response.status_code


def test_a_chat_server_is_found_with_no_warning_and_sockets_are_sent_to_http(start, stack):
    server = stack.enter_context(ChatWindow(Job(steps=0)))
    relay = start(target=server.url, **AS_UNDER_RUN)
    assert upgrade_status(relay) == 426
    for _ in range(3):
        assert output(relay, user("Hi"))[0]["content"][0]["text"] == "Finished after 0 steps."
    assert upgrade_status(relay) == 426
    assert server.paths == [*["/v1/responses", "/v1/chat/completions"] * 2, "/v1/chat/completions"]
    assert "/responses answered 404" in relay.lines(2)[0]
    assert "no socket" not in relay.log
    assert "relay_chat=true" not in relay.log


def test_a_responses_server_without_sockets_costs_no_retries_either(start, upstream):
    relay = start(**AS_UNDER_RUN)
    for given, shown in ((403, 426), (404, 426), (401, 401)):
        upstream.upgrade_status = given
        assert upgrade_status(relay) == shown
    output(relay, user("Hi"), *output(relay, user("Hi")), user("More"))
    relay.lines(2)
    assert "the bridge got no socket" in relay.log


def test_a_model_that_was_served_on_the_clients_socket_never_falls_back(start, upstream):
    relay = start(relay_chat_fallback=True)
    with clients.socket(relay.url) as socket:
        socket.send(json.dumps({"type": "response.create", "model": "m", "input": "Hi"}))
        clients.until_final(socket)
    upstream.tamper = lambda call, events: [error(404)]
    assert post(relay, user("Hi")).status_code == 404
    assert "as chat completions" not in relay.lines(2)[-1]


def test_the_client_gets_the_first_error_if_chat_fails_too(start, stack):
    server = stack.enter_context(chat.ChatServer())
    relay = start(target=server.url, **AS_UNDER_RUN)
    for second in (json_reply(500, {"error": "Oh."}), Reply(200, {}, [b"<p>Welcome"]), RESET):
        first = Reply(405, {"content-type": "text/plain"}, [b"Not here."])
        server.respond = lambda r, first=first, second=second: second if "chat" in r.path else first
        reply = post(relay, user("Hi"))
        assert (reply.status_code, "Not here." in reply.text) == (405, True)


@pytest.mark.parametrize("retry", [0, 60])
def test_a_refusal_in_a_stream_falls_back_and_no_error_of_chats_hides_one(start, stack, retry):
    server = stack.enter_context(chat.ChatServer())
    relay = start(target=server.url, relay_retry=retry, **AS_UNDER_RUN)
    refusal = {"error": {"message": "Not implemented"}}
    event = chat.sse(refusal)
    by_chat = server.respond
    first = Reply(200, SSE, [event[:20], 0.05, event[20:]])
    server.respond = lambda request: by_chat(request) if "chat" in request.path else first
    assert output(relay, user("Hi"))[-1]["content"][0]["text"] == "Hello there."
    first = json_reply(400, refusal)
    server.model = lambda body: Reply(200, SSE, [chat.sse({"error": {"message": "Oh."}})])
    reply = post(relay, user("Hi"), model="other")
    assert (reply.status_code, reply.json()) == (400, refusal)


def test_an_error_that_opens_a_stream_is_cured_unseen_and_a_loss_is_warned_of_once(start, stack):
    def model(body):
        if "image_url" not in json.dumps(body):
            return {"content": "I see nothing."}
        return Reply(200, SSE, [chat.sse({"error": {"message": "image input is not supported"}})])

    server = stack.enter_context(chat.ChatServer())
    server.model = model
    relay = start(target=server.url, relay_chat=True)
    image = user([{"type": "input_image", "image_url": "data:image/png;base64,AAAA"}])
    for _ in range(2):
        events = chat.check_events(post(relay, image, said("Hm."), user("Well?")).content)
        assert events[-1]["response"]["output"][0]["content"][0]["text"] == "I see nothing."
    lines = relay.lines(2)
    assert len(server.bodies) == 3
    assert sum("image" in line for line in relay.log.splitlines()) == len(lines) + 1
    *_, last = chat.check_events(post(relay, image).content)
    assert last["response"]["error"]["message"] == "image input is not supported"


@pytest.mark.parametrize("stream", [True, False])
def test_what_a_chat_server_cannot_do_is_an_error_with_its_reason(start, stack, stream):
    server = stack.enter_context(chat.ChatServer())
    relay = start(target=server.url, **AS_UNDER_RUN)
    searching = {"tools": [{"type": "file_search"}], "stream": stream}
    assert post(relay, user("Hi"), **searching).status_code == 404
    relay.lines(1)
    assert "a request was not resent: relay_chat cannot serve a tool of type `file" in relay.log
    output(relay, user("Hi"))
    reply = post(relay, user("Hi"), **searching)
    assert (reply.status_code, reply.headers["content-type"]) == (400, "application/json")
    assert "`file_search`" in reply.json()["error"]["message"]
    assert len(server.bodies) == 1


@pytest.mark.parametrize("on_socket", [True, False])
def test_server_errors_in_a_row_do_not_tie_a_thread_to_the_relay(start, stack, on_socket):
    server = stack.enter_context(ResponsesWindow(Job(), "compacts"))
    relay = start(target=server.url, **AS_UNDER_RUN)

    def compact():
        if not on_socket:
            return post(relay, user("Work."), TRIGGER).text
        message = {"type": "response.create", "model": "m", "input": [user("Work."), TRIGGER]}
        with clients.socket(relay.url) as socket:
            socket.send(json.dumps(message))
            return json.dumps(clients.until_final(socket))

    usual, server.tamper = server.tamper, lambda call, events: [error(500)]
    assert all("It went wrong." in compact() for _ in range(3))
    server.tamper = usual
    assert SEALED["id"] in compact()
    assert server.job.summaries == 0


@pytest.mark.parametrize("trigger", ["refuses", "ignores", "compacts"])
def test_compaction_on_the_bridge_is_followed_by_deltas(start, stack, trigger):
    server = stack.enter_context(ResponsesWindow(Job(steps=3), trigger))
    relay = start(target=server.url, **AS_UNDER_RUN)
    [call] = output(relay, user("Work."))
    [item] = output(relay, user("Work."), call, result(call, "step 1 is done"), TRIGGER)
    assert item["type"] == "compaction"
    assert (item == SEALED) == (trigger == "compacts")
    items = [user("Work."), OWN_REASONING, item]
    [call] = output(relay, *items)
    items += [call, result(call, "step 2 is done")]
    [call] = output(relay, *items)
    output(relay, *items, call, result(call, "step 3 is done"))
    assert relay.lines(5)[-1].startswith("delta, bridged")
    assert server.job.commands == [1, 1 if trigger == "compacts" else 2, 3]


@pytest.mark.parametrize("store", ["client", "never", "local"])
@pytest.mark.parametrize("trigger", ["refuses", "ignores", "compacts"])
def test_a_trigger_that_comes_as_the_clients_own_delta_is_served(start, stack, trigger, store):
    server = stack.enter_context(ResponsesWindow(Job(steps=2), trigger))
    socket = stack.enter_context(clients.socket(start(target=server.url, relay_store=store).url))

    def turn(*items, **fields):
        message = {"type": "response.create", "model": "m", "store": False, "input": items}
        socket.send(json.dumps(message | fields))
        events = clients.until_final(socket)
        assert [event["type"] for event in events].count("response.created") == 1, events
        done = [event["item"] for event in events if event["type"].endswith("item.done")]
        assert done == events[-1]["response"]["output"]
        return events[-1]["response"]["id"], done

    for _ in range(2):
        parent, [call] = turn(user("Work."), OWN_REASONING)
        parent, _ = turn(result(call, "step 2 is done"), previous_response_id=parent)
        _, [item] = turn(TRIGGER, previous_response_id=parent)
        _, [last] = turn(user("Work."), item)
        if trigger == "compacts":
            assert item == SEALED
        else:
            assert last["content"][0]["text"] == "Finished after 2 steps."
    assert len(server.calls) == 8 + (trigger != "compacts")
    assert server.stored == {}

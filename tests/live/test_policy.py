import gzip
import http.client
import json

import pytest

from tests.harness import clients, processes
from tests.harness.clients import Conversation
from tests.harness.server import Canned, Reply
from tests.harness.upstream import JSON, SSE, Upstream, json_reply, sse, user


@pytest.mark.parametrize(("policy", "store"), [("never", False), ("always", True)])
def test_policy_sets_store_in_requests_replies_and_events(start, upstream, policy, store):
    def contradict(call, events):
        for event in events:
            event.get("response", {})["store"] = not store
        body = b"".join(sse(events))
        sized = Reply(200, SSE | {"content-length": str(len(body))}, [body[:99], 0.01, body[99:]])
        return sized if call.body["stream"] else events

    upstream.tamper = contradict
    relay = start(relay_store=policy)
    for fields in ({}, {"store": True}, {"store": False}, {"store": None}):
        assert (
            Conversation(clients.http(relay.url), stream=False, **fields).say("é")["store"] is store
        )
        events = clients.events_in(
            Conversation(clients.http(relay.url), stream=True, **fields).post("é").text
        )
        assert [e["response"]["store"] for e in events if "response" in e] == [store, store]
    assert {call.body["store"] for call in upstream.calls} == {store}
    assert relay.log.count("the upstream keeps every conversation") == store
    assert relay.log.count("but answered store=true") == (not store)


def test_never_changes_nothing_but_store(start, upstream):
    odd = b'\t{"n": 123456789012345678901234567890, "store":true, "x": [1e400, "\\ud83d"],\r\n'
    body = odd + b' "st\\u006fre" : true, "input": "\xc3\xa9"}'
    upstream.tamper = lambda call, events: Reply(200, JSON, [body])
    reply = clients.http(start(relay_store="never").url).post(
        "/openai/responses/?v=1", content=body
    )
    expected = body.replace(b' "store":true,', b"").replace(b": true", b": false")
    assert upstream.calls[0].request.raw == reply.content == expected


def test_never_refuses_what_needs_storage(start, upstream):
    client = clients.http(start(relay_store="never").url)
    for field, value in {
        "previous_response_id": "r",
        "conversation": "c",
        "background": True,
    }.items():
        reply = client.post("/v1/responses", json={"input": "a", field: value})
        assert (reply.status_code, reply.json()["error"]["param"]) == (400, field)
    reference = client.post(
        "/v1/responses", json={"input": [{"type": "item_reference", "id": "a"}]}
    )
    assert (reference.status_code, "relay_store=local" in reference.text) == (400, True)
    hidden = b'{"input": "a", "background": true, "background": false}'
    assert client.post("/v1/responses", content=hidden).status_code == 400
    assert upstream.calls == []
    Conversation(client, previous_response_id=None, background=False).say("a")


@pytest.mark.parametrize("chunked", [False, True])
def test_stream_large_bodies_lets_nothing_past(start, upstream, chunked):
    client = clients.http(
        start(relay_store="never", stream_large_bodies="1k", relay_max_request="300k").url
    )

    def post(length):
        body = json.dumps({"store": True, "input": "x" * length}).encode()
        return client.post(
            "/v1/responses", content=iter([body[:5000], body[5000:]]) if chunked else body
        )

    assert post(400_000).status_code == 413
    assert post(200_000).status_code == 200
    assert [call.body["store"] for call in upstream.calls] == [False]


@pytest.mark.parametrize("policy", ["never", "local"])
def test_neither_chat_nor_conversations_can_store(start, stack, policy):
    upstream = stack.enter_context(Canned())
    upstream.reply = json_reply(200, {"choices": []})
    relay = start(target=upstream.url, relay_store=policy, stream_large_bodies="1k")
    client = clients.http(relay.url)
    chat = {"messages": [user("x" * 5000)], "metadata": {"team": "a"}}
    for asked in ({"store": True}, {"store": "true"}, {}, {"store": False}):
        assert client.post("/v1/chat/completions", json=chat | asked).status_code == 200
    sent = [json.loads(request.raw) for request in upstream.requests]
    assert sent == [chat | {"store": False}] * 2 + [chat, chat | {"store": False}]

    upstream.requests.clear()
    unreadable = client.post("/v1/chat/completions", content=b'{"store": true')
    assert unreadable.status_code == 400
    for path in ("conversations", "Conversations/", "conversations/c", "conversations/c/items?a"):
        reply = client.post(f"/v1/{path}", json={"items": chat["messages"]})
        assert (reply.status_code, f"relay_store={policy}" in reply.text) == (400, True)
    for method in ("GET", "DELETE"):
        assert client.request(method, "/v1/conversations/c").status_code == 200
    assert [request.method for request in upstream.requests] == ["GET", "DELETE"]

    upstream.reply = Reply(307, {"location": "http://127.0.0.1:1/v1/chat/completions"})
    statuses = [
        client.post("/v1/chat/completions", json=chat | asked).status_code
        for asked in ({"store": True}, {})
    ]
    assert statuses == [400, 307]


def test_body_size_limit_still_applies(start, upstream):
    reply = clients.http(start(body_size_limit="1k").url).post("/v1/responses", content=b" " * 2000)
    assert (reply.status_code, upstream.calls) == (413, [])


def test_first_matching_route_wins(start, upstream):
    routes = [
        "|~u /a/|store=never",
        "!~bq 'private|secret'!store=never",
        "|~u /(a|b)/|store=always,delta=false",
    ]
    client = clients.http(start(relay_route=routes).url)
    for path in "abc":
        client.post(f"/{path}/responses", json={"input": "a"})
    packed = gzip.compress(b'{"input": "a secret"}')
    client.post("/b/responses", content=packed, headers={"content-encoding": "gzip"})
    assert [call.body.get("store") for call in upstream.calls] == [False, True, None, False]
    assert (
        client.post("/c/responses", content=b"?", headers={"content-encoding": "gzip"}).status_code
        == 400
    )


def test_cache_key_is_the_conversation_id(start, upstream):
    client = clients.http(start(relay_cache_key=True).url)
    talk = Conversation(client)
    talk.say("a")
    talk.say("b")
    Conversation(client).say("other")
    Conversation(client, prompt_cache_key="mine").say("a")
    client.post("/v1/responses", json={"input": "a"}, headers={"session-id": "s", "thread-id": "t"})
    first, second, other, *own = (call.body["prompt_cache_key"] for call in upstream.calls)
    assert first == second != other
    assert own == ["mine", "t"]
    assert upstream.deltas == 1


def test_a_socket_that_the_relay_could_not_read_gets_426(start, upstream):
    relay = start(relay_store="never", websocket=False)
    with pytest.raises(Exception, match="426"):
        clients.socket(relay.url).recv(1)
    assert upstream.upgrades == []


@pytest.mark.parametrize(
    ("broken", "policy", "status"),
    [
        ("Plan.wanted", "client", 200),
        ("Plan.wanted", "never", 500),
        ("Event.read", "never", 200),
        ("MemoryState.put", "client", 200),
        ("Totals.add", "client", 200),
    ],
)
def test_a_fault_lets_traffic_through_unless_it_could_be_stored(
    start, upstream, tmp_path, broken, policy, status
):
    (tmp_path / "fault.py").write_text(
        "from responses_relay.delta.plan import Plan\n"
        "from responses_relay.api.events import Event\n"
        "from responses_relay.usage.totals import Totals\n"
        "from responses_relay.storage.state.memory import MemoryState\n"
        f"{broken} = lambda *_: 1 / 0\n"
    )
    relay = start(scripts=[processes.SCRIPT, tmp_path / "fault.py"], relay_store=policy, faults=1)
    talk = Conversation(clients.http(relay.url), stream=True)
    if status == 200:
        talk.say("a")
        talk.say("b")
        assert "wanted" not in broken or relay.lines(2)[1].startswith("whole (relay fault)")
    else:
        assert (talk.post("a").status_code, upstream.calls) == (500, [])


@pytest.mark.parametrize("policy", ["never", "local"])
def test_no_spelling_of_the_path_and_no_redirect_gets_past(start, upstream, stack, policy):
    relay = start(relay_store=policy, relay_route="|~u /open/|store=client")
    elsewhere = stack.enter_context(Upstream())
    odd = ["Responses", "responses;v=1", "responses/.", "responses/x/..//", "%52esponses%20"]
    for path in odd:  # A client that tidies no path.
        connection = http.client.HTTPConnection("127.0.0.1", relay.port, timeout=20)
        connection.request("POST", f"/v1/{path}", b'{"store": true}')
        assert connection.getresponse().status == 200

    def respond(request, stock=upstream.respond):
        moved = request.path.startswith("/old")
        return Reply(307, {"location": request.headers["x-to"]}) if moved else stock(request)

    upstream.respond, client = respond, clients.http(relay.url, follow_redirects=True)
    for there, status in {
        f"{upstream.url}/v2/responses": 200,
        "../v2/responses?a=1": 200,
        f"{upstream.url}/v2/answers": 400,
        "/open/responses": 400,
        f"{elsewhere.url}/v1/responses": 400,
        f"{elsewhere.url.removeprefix('http:')}/v1/responses": 400,
    }.items():
        reply = client.post("/old/responses", json={"store": True}, headers={"x-to": there})
        assert reply.status_code == status
    assert [call.body["store"] for call in upstream.calls] == [False] * (len(odd) + 2)
    upstream.upgrade_status = 307
    with pytest.raises(Exception, match="400"):
        clients.socket(relay.url).recv(1)
    assert (elsewhere.calls, len(upstream.upgrades)) == ([], 1)

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.harness import clients, processes
from tests.harness.clients import Conversation
from tests.harness.processes import wait_for
from tests.harness.server import RESET
from tests.harness.upstream import Upstream, error, fingerprint, user

STREAMS = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture
def talk(start, request):
    stream = getattr(request.node, "callspec", None) and request.node.callspec.params.get("stream")
    relay = start(relay_bridge=True)
    talk = Conversation(clients.http(relay.url), store=False, stream=stream is not False)
    talk.relay = relay
    return talk


@STREAMS
def test_the_sdk_gets_deltas_without_storage(start, upstream, stream):
    relay, history = start(relay_bridge=True, relay_store="never"), []
    for text in ("a", "雪" * 5000, "c"):
        history.append(user(text))
        with clients.sdk(relay.url) as client:  # A socket outlives the client's connection.
            reply = client.responses.create(model="m", input=history, stream=stream)
            response = list(reply)[-1].response if stream else reply
        assert response.output_text == fingerprint(history)
        history += [item.model_dump() for item in response.output]
    assert (len(upstream.upgrades), upstream.deltas, upstream.stored) == (1, 2, {})
    assert not any("stream" in call.body for call in upstream.calls)
    assert upstream.upgrades[0].headers["authorization"] == f"Bearer {clients.KEY}"
    assert relay.lines(3)[2].startswith("delta, bridged, 1 of 5 items")


def test_a_json_reply_gets_the_output_that_came_only_in_events(talk, upstream):
    def hollow(call, events):
        events[-1]["response"]["output"] = []
        return [{"type": "codex.rate_limits"}, *events]

    upstream.tamper, talk.fields["stream"] = hollow, False
    talk.say("a")
    talk.say("b")
    assert upstream.deltas == 1


def test_callers_and_forks_get_sockets_of_their_own(talk, upstream):
    talk.say("a")
    other = Conversation(clients.http(talk.relay.url, "other"), **talk.fields)
    fork = Conversation(talk.client, **talk.fields)
    other.items, fork.items = list(talk.items), list(talk.items)
    for conversation in (other, talk, fork):
        conversation.say(str(id(conversation)))
    assert [bool(call.parent) for call in upstream.calls] == [False, False, True, False]
    assert len({call.socket for call in upstream.calls}) == 3


@STREAMS
@pytest.mark.parametrize("trouble", ["400", "404", "ignore", "lost"])
def test_a_refusal_or_lost_socket_goes_whole_on_a_new_one(talk, upstream, stream, trouble):
    talk.say("This shows that the server echoes.")
    talk.say("a")
    del upstream.calls[0]
    if trouble == "lost":
        upstream.tamper = lambda call, events: RESET if call.parent else events
    else:
        upstream.refuse = trouble
    talk.say("b")
    assert [bool(call.parent) for call in upstream.calls] == [True, True, False]
    assert upstream.calls[1].socket is not upstream.calls[2].socket
    wait_for(lambda: len(upstream.sockets) == 1)


def test_sockets_that_are_always_lost_give_way_to_http(talk, upstream):
    upstream.tamper = lambda call, events: RESET if call.socket else events
    talk.say("a")
    talk.say("b")
    assert [bool(call.socket) for call in upstream.calls] == [True, True, False, False]


@STREAMS
def test_an_accepted_turn_is_never_run_twice(talk, upstream, stream):
    talk.say("a")
    upstream.tamper = lambda call, events: [events[0], RESET]
    if stream:
        with pytest.raises(clients.httpx2.RemoteProtocolError):
            talk.post("b")
        assert talk.relay.lines(2)[1].endswith("interrupted (ended between events)")
    else:
        assert talk.post("b").json()["error"]["code"] == "socket_lost"
    assert len(upstream.calls) == 2


@pytest.mark.parametrize("events_before", [0, 1])
def test_a_client_that_leaves_stops_the_upstream(talk, upstream, events_before):
    upstream.tamper = lambda call, events: [*events[:events_before], threading.Event()]
    with pytest.raises(clients.httpx2.ReadTimeout):
        talk.client.post("/v1/responses", json=talk.body("a"), timeout=1)
    wait_for(lambda: not upstream.sockets)
    assert talk.relay.lines(1)[0].endswith("interrupted (client left)")
    assert len(upstream.calls) == 1


@STREAMS
def test_an_error_frame_becomes_that_status(talk, upstream, stream):
    upstream.tamper = lambda call, events: [error(429, "rate_limit_exceeded", "Slow down.")]
    with pytest.raises(openai.RateLimitError, match="Slow down") as raised:
        clients.sdk(talk.relay.url).responses.create(model="m", input="a", stream=stream)
    assert raised.value.code == "rate_limit_exceeded"


@pytest.mark.parametrize("status", [404, 307])
def test_a_refused_upgrade_means_http_for_a_while(talk, upstream, status):
    upstream.upgrade_status = status
    talk.fields["store"] = True
    talk.say("a")
    talk.say("b")
    assert (len(upstream.upgrades), upstream.deltas) == (1, 1)


def test_background_requests_use_http(talk, upstream):
    talk.fields["background"] = True
    talk.say("a")
    assert upstream.upgrades == []


def test_a_silent_socket_times_out(start, upstream):
    relay = start(relay_bridge=True, tcp_timeout=1)
    upstream.tamper = lambda call, events: [events[0], threading.Event()]
    with pytest.raises(clients.httpx2.RemoteProtocolError):
        Conversation(clients.http(relay.url), stream=True).post("a")
    assert relay.lines(1)[0].endswith("interrupted (idle timeout)")


@pytest.mark.parametrize("trust", ["none", "ca", "insecure"])
def test_mitmproxys_tls_settings_apply(start, stack, tls, trust):
    upstream = stack.enter_context(Upstream(tls.server))
    options = {
        "ca": {"ssl_verify_upstream_trusted_ca": tls.authority},
        "insecure": {"ssl_insecure": True},
    }
    relay = start(target=upstream.url, relay_bridge=True, **options.get(trust, {}))
    status = Conversation(clients.http(relay.url)).post("a").status_code
    assert (status, len(upstream.upgrades)) == ((502, 0) if trust == "none" else (200, 1))


def test_the_parent_proxy_is_used_and_no_credential_is_logged(start, upstream):
    parent = start(target="regular", scripts=(), proxyauth="pilot:harbour/9")
    relay = start(
        "-v",
        target=f"upstream:{parent.url}",
        relay_bridge=True,
        upstream_auth="pilot:harbour/9",
        flow_detail=0,
    )
    talk = Conversation(clients.http(upstream.url, proxy=relay.url), store=False)
    talk.say("a")
    talk.say("b")
    assert upstream.deltas == 1
    assert "WebSocket text message" in parent.log
    assert "proxy-authorization" not in upstream.upgrades[0].headers
    assert clients.KEY not in "".join(
        line for line in relay.log.splitlines() if line.startswith("[")
    )


@pytest.mark.slow
def test_fifty_conversations_with_sockets_closed_at_random(start, upstream, tmp_path):
    (tmp_path / "tasks.py").write_text(
        "import asyncio, threading\nfrom mitmproxy import http\n"
        "def request(flow):\n    if flow.request.path == '/tasks':\n"
        # At start-up, this thread holds a file open.
        "        for thread in threading.enumerate():\n"
        "            if thread.name == 'relay-authorities': thread.join()\n"
        "        flow.response = http.Response.make(200, str(len(asyncio.all_tasks())))\n"
    )
    relay = start(
        scripts=[processes.SCRIPT, tmp_path / "tasks.py"], relay_bridge=True, relay_bridge_idle=3
    )
    probe = clients.http(relay.url)
    before = int(probe.get("/tasks").text), relay.usage.num_fds()

    def converse(number):
        dice = random.Random(number)
        with clients.http(relay.url, f"key-{number % 3}", verify=False) as client:
            talk = Conversation(client, store=False, stream=number % 2 == 0)
            for turn in range(6):
                response = talk.say(f"{number}.{turn}" if turn else "The same opening.")
                if dice.random() < 0.3:
                    upstream.close_sockets(lambda s, r=response: r["id"] in s.latest.get(None, ()))

    with ThreadPoolExecutor(50) as pool:
        list(pool.map(converse, range(50)))
    assert sum(call.context is not None for call in upstream.calls) == 300
    assert upstream.deltas > 100
    wait_for(lambda: not upstream.sockets)
    wait_for(lambda: (int(probe.get("/tasks").text), relay.usage.num_fds()) == before)

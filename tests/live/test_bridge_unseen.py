"""A client gets from the bridge what it would get without it."""

import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.harness import clients, processes
from tests.harness.clients import Conversation, SocketConversation
from tests.harness.server import Socket
from tests.harness.upstream import error, tool_loop

LIMITS = {
    "type": "codex.rate_limits",
    "rate_limits": {"primary": {"used_percent": 12.5, "window_minutes": 300, "reset_at": 99}},
    "credits": {"has_credits": True, "unlimited": False, "balance": "7"},
}
USED_UP = {
    "type": "error",
    "status_code": 429,
    "error": {"type": "usage_limit_reached", "message": "The usage limit has been reached"},
    "headers": {"retry-after": 7, "x-codex-primary-used-percent": "100", "bad name": "x"},
}


def talk_to(relay, key=clients.KEY, **fields):
    return Conversation(clients.http(relay.url, key), **{"store": False, "stream": True} | fields)


def test_headers_go_both_ways(start, upstream):
    upstream.upgrade_headers = [("openai-model", "m-2"), ("x-codex-turn-state", "first")]
    upstream.tamper = lambda call, events: [LIMITS, *events]
    relay = start(relay_bridge=True)
    talk = talk_to(relay)
    first = talk.post("a")
    talk.accept("a", clients.response_in(first))
    talk.client.headers["x-codex-turn-state"] = first.headers["x-codex-turn-state"]
    second = talk.post("b")
    assert clients.events_in(second.text)[0]["type"] == "response.created"
    assert {k: v for k, v in second.headers.items() if k.startswith(("x-", "openai"))} == {
        "openai-model": "m-2",
        "x-codex-primary-used-percent": "12.5",
        "x-codex-primary-window-minutes": "300",
        "x-codex-primary-reset-at": "99",
        "x-codex-credits-has-credits": "true",
        "x-codex-credits-unlimited": "false",
        "x-codex-credits-balance": "7",
    }
    assert upstream.calls[1].body["client_metadata"] == {"x-codex-turn-state": "first"}
    assert "permessage-deflate" in upstream.upgrades[0].headers["sec-websocket-extensions"]

    upstream.tamper = lambda call, events: [LIMITS, events[0], events[-1]]
    with clients.sdk(relay.url).responses.stream(model="m", input="a") as stream:
        assert stream.get_final_response().status == "completed"

    nested = {"type": "error", "status": 429, "error": {"headers": {"retry-after": "7"}}}
    for frame in (USED_UP, nested):
        upstream.tamper = lambda call, events, frame=frame: [frame]
        with pytest.raises(openai.RateLimitError) as raised:
            clients.sdk(relay.url).responses.create(model="m", input="a", stream=True)
        assert raised.value.response.headers["retry-after"] == "7"


@pytest.mark.codex
@pytest.mark.parametrize(
    ("frames", "reason"),
    [
        (lambda events: [USED_UP], "usage limit"),
        (lambda events: [events[0], error(400, "bad", "No such tool.")], "No such tool."),
    ],
)
def test_an_error_frame_costs_codex_one_call(start, upstream, tmp_path, frames, reason):
    upstream.tamper = lambda call, events: frames(events)
    status, output = processes.codex(start(relay_bridge=True).url, tmp_path)
    assert (status, len(upstream.calls), reason in output.splitlines()[-1]) == (1, 1, True), output


@pytest.mark.codex
def test_codex_keeps_its_usage_figures_and_its_turn_state(start, upstream, tmp_path):
    state = {"type": "response.metadata", "headers": {"x-codex-turn-state": "sticky"}}
    upstream.model, upstream.tamper = tool_loop(1), lambda call, events: [LIMITS, state, *events]
    assert processes.codex(start(relay_bridge=True).url, tmp_path)[0] == 0
    assert upstream.calls[1].parent
    assert upstream.calls[1].body["client_metadata"]["x-codex-turn-state"] == "sticky"
    (rollout,) = tmp_path.glob("sessions/**/*.jsonl")
    assert '"used_percent":12.5' in rollout.read_text()


def test_keepalives_on_the_socket_reach_the_client_and_a_refusal_is_still_mended(start, upstream):
    talk, heard = talk_to(start(relay_bridge=True)), threading.Event()
    talk.say("a")
    waiting = [1.1, {"type": "keepalive"}, heard, error(400)]
    upstream.tamper = lambda call, events: waiting if call.parent else events
    with talk.client.stream("POST", "/v1/responses", json=talk.body("b")) as reply:
        chunks = reply.iter_text()
        assert next(chunks) == ":\n\n"
        heard.set()
        events = clients.events_in("".join(chunks))
    assert events[0]["type"] == "response.created"
    talk.accept("b", events[-1]["response"])


def test_a_message_limit_is_learnt_or_read(start, upstream):
    relay, upstream.largest_message = start(relay_bridge=True), 5000
    for key, announced in (("learns", []), ("reads", ["x-codex-websocket-max-message-bytes"])):
        upstream.upgrade_headers = [(name, "5000") for name in announced]
        talk = talk_to(relay, key)
        for text in ("x" * 6000, "b", "c"):
            talk.say(text)
        assert upstream.too_large == 1
        small = talk_to(relay, key)
        for text in "xyz":  # Its history outgrows the limit, but no delta does.
            small.say(text * 3000)
    assert [bool(call.socket) for call in upstream.calls] == ([False] * 3 + [True] * 3) * 2


@pytest.mark.slow
def test_a_silent_socket_is_replaced_and_a_slow_one_is_not(start, upstream):
    relay = start(relay_bridge=True)
    silent, slow = talk_to(relay, "silent"), talk_to(relay, "slow")
    silent.say("a")
    upstream.close_sockets(how=Socket.go_silent)
    slow.say("a")
    answered = threading.Event()
    upstream.tamper = lambda call, events: [answered, 0.5, *events] if call.parent else events
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(slow.say, "b")
        silent.say("b")
        answered.set()
        waiting.result()
    assert [line.split(",")[0] for line in relay.lines(4)[2:]] == [
        "whole (socket lost: resent)",
        "delta",
    ]
    assert len(upstream.calls) == 4


@pytest.mark.parametrize("ignores", [False, True])
def test_a_server_that_does_not_echo_costs_each_caller_one_call(start, upstream, stack, ignores):
    relay, upstream.echoes = start(relay_bridge=True), False
    upstream.refuse = "ignore" if ignores else None
    upstream.tamper = lambda call, events: [events[0], 0.02, *events[1:]]
    sockets = [stack.enter_context(clients.socket(relay.url, "native")) for _ in range(3)]
    groups = [
        [talk_to(relay, "stream") for _ in range(3)],
        [talk_to(relay, "json", stream=False) for _ in range(3)],
        [SocketConversation(socket, store=False) for socket in sockets],
    ]
    with ThreadPoolExecutor(3) as pool:
        for talks in groups:
            upstream.calls.clear()
            for turn in range(4):
                list(pool.map(lambda talk, turn=turn: talk.say(f"{id(talk)} {turn}"), talks))
            assert len(upstream.calls) == 3 * 4 + 1
            assert [bool(call.parent) for call in upstream.calls[-6:]] == [not ignores] * 6


def test_another_addon_can_forbid_the_connection(start, upstream, tmp_path):
    (tmp_path / "veto.py").write_text(
        "import os\ndef server_connect(data):\n"
        "    if os.path.exists('closed'):\n        data.server.error = 'Closed.'\n"
    )
    relay = start(scripts=[processes.SCRIPT, tmp_path / "veto.py"], relay_bridge=True)
    talk = talk_to(relay)
    talk.say("a")
    (tmp_path / "confdir" / "closed").touch()
    assert [t.post("b").status_code for t in (talk, talk_to(relay))] == [502, 502]
    assert (len(upstream.upgrades), len(upstream.calls)) == (1, 1)


def test_stored_requests_can_be_left_to_http(start, upstream):
    relay = start(relay_bridge=True, relay_bridge_stored=False)
    for store in (True, False):
        talk = talk_to(relay, store=store)
        talk.say("a")
        talk.say("b")
    assert [bool(call.socket) for call in upstream.calls] == [False, False, True, True]
    assert upstream.deltas == 2

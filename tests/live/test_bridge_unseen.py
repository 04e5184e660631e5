"""A client gets from the bridge what it would get without it."""

import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.harness import clients, processes
from tests.harness.clients import Conversation
from tests.harness.server import Socket
from tests.harness.upstream import Upstream, error, said, tool_loop, user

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


def test_the_bridge_can_be_kept_to_turns_that_gain_by_it(start, upstream):
    relay = start(relay_bridge=True, relay_bridge_stored=False)
    for store in (True, False):
        talk = talk_to(relay, store=store)
        for text in "abc":
            talk.say(text)
    assert [bool(call.socket) for call in upstream.calls] == [False] * 4 + [True] * 2
    assert [bool(call.parent) for call in upstream.calls] == [False, True, True, False, False, True]
    examples = talk_to(relay)
    examples.items = [user("Two and two?"), said("Four.")]
    examples.say("Three and three?")
    assert len(upstream.upgrades) == 1


def sent_with(upstream, name):
    return [call.request.headers.get(name) for call in upstream.calls]


def test_each_turn_reaches_the_upstream_with_its_own_headers(start, upstream):
    relay = start(relay_bridge=True)
    keyed, guarded = talk_to(relay), talk_to(relay)
    for number in "123":
        keyed.client.headers["idempotency-key"] = number
        keyed.say(number)
    assert (sent_with(upstream, "idempotency-key"), upstream.upgrades) == (["1", "2", "3"], [])
    upstream.calls.clear()
    levels = ["low", "low", "high", None, "low"]
    for level in levels:
        guarded.client.headers.pop("x-guardrails", None)
        guarded.client.headers.update({"x-guardrails": level} if level else {})
        guarded.say("a")
    assert sent_with(upstream, "x-guardrails") == levels
    assert [bool(call.socket) for call in upstream.calls] == [True, True, False, False, True]
    assert "a socket cannot carry the change in x-guardrails" in relay.lines(8)[5]


def test_tracing_retry_counters_and_the_upstreams_own_cookies_keep_a_socket(start, upstream):
    upstream.upgrade_headers = [("set-cookie", "bot=1; Path=/"), ("set-cookie", "node=2; Path=/")]
    talk = talk_to(start(relay_bridge=True))
    for number in "123":
        talk.client.headers.update({"traceparent": number, "x-stainless-retry-count": number})
        talk.say(number)
    assert (bool(talk.client.cookies), upstream.deltas) == (True, 2)
    talk.client.cookies["team"] = "legal"
    talk.say("4")
    assert "team=legal" in sent_with(upstream, "cookie")[-1]


@pytest.mark.parametrize(
    "setting",
    [
        {"ciphers_server": "ECDHE-RSA-AES128-GCM-SHA256"},
        {"tls_ecdh_curve_server": "secp384r1"},
        {"tls_version_server_max": "TLS1_2"},
        {"scripts": [processes.SCRIPT, "pin.py"]},
    ],
)
def test_a_tls_setting_that_the_bridge_cannot_apply_means_http(start, stack, tls, confdir, setting):
    (confdir / "pin.py").write_text("def tls_start_server(data):\n    pass\n")
    upstream = stack.enter_context(Upstream(tls.server))
    relay = start(target=upstream.url, relay_bridge=True, ssl_insecure=True, **setting)
    talk = talk_to(relay)
    talk.say("a")
    talk.say("b")
    assert (upstream.upgrades, relay.log.count("it cannot apply")) == ([], 1)


def test_an_upgrade_that_gets_no_answer_is_not_waited_for_again(start, upstream):
    upstream.upgrade_status = None
    relay = start(relay_bridge=True)
    talk = talk_to(relay)
    for text in "abc":
        talk.say(text)
    assert len(upstream.upgrades) == 1
    assert "(no answer within a second); using HTTP for 15 s." in relay.log


def test_a_socket_that_opens_too_late_for_its_turn_carries_the_next(start, upstream):
    opens = threading.Event()
    upstream.before_upgrade = [opens]
    talk = talk_to(start(relay_bridge=True))
    talk.say("a")
    opens.set()
    processes.wait_for(lambda: talk.say("b") and upstream.calls[-1].socket)
    talk.say("c")
    assert (len(upstream.upgrades), upstream.deltas, upstream.calls[0].socket) == (1, 1, None)


@pytest.mark.codex
def test_codex_goes_on_over_http_after_one_upgrade_with_no_answer(start, upstream, tmp_path):
    upstream.upgrade_status = None
    patience = "websocket_connect_timeout_ms = 1500\n"
    status, output = processes.codex(start().url, tmp_path, sockets=True, more=patience)
    assert (status, len(upstream.upgrades), len(upstream.calls)) == (0, 1, 1), output

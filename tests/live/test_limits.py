"""A run's limits, the warning of a loop and the quota, through a real mitmdump."""

import contextlib
import json

import pytest

from tests.harness import chat, clients
from tests.harness.recorded import run_report
from tests.harness.upstream import called, json_reply, result, user

WAYS = ["http", "by id", "socket"]


def looping(context):
    return [called("run", cmd="make test")]


def agent(url, way, model="gpt-5.5", steps=8):
    """Runs each call, always with the same result. Returns the error that stopped it, if any."""
    items, fields = [user("Fix it.")], {"model": model}
    with contextlib.ExitStack() as stack:
        client = stack.enter_context((clients.socket if way == "socket" else clients.http)(url))
        for _ in range(steps):
            if way == "socket":
                client.send(json.dumps({"type": "response.create", **fields, "input": items}))
                last = clients.until_final(client)[-1]
                status, reply = last.get("status", 200), last.get("response", last)
            else:
                answer = client.post("/v1/responses", json={**fields, "input": items})
                status, reply = answer.status_code, answer.json()
            if status != 200:
                assert (status, reply["error"]["code"]) == (400, "limit_reached")
                return reply["error"]["message"]
            results = [result(call, "failed") for call in reply["output"]]
            items = [*items, *reply["output"], *results]
            if way in ("by id", "socket"):
                items, fields["previous_response_id"] = results, reply["id"]
    return None


@pytest.mark.parametrize("way", WAYS)
def test_repeats_stop_the_run_for_good(start, upstream, way):
    upstream.model = looping
    relay = start(relay_max_repeats=2)
    message = agent(relay.url, way)
    assert "same result 3 times" in message and "--max-repeats 2" in message
    assert (agent(relay.url, "http"), len(upstream.calls)) == (message, 3)
    assert relay.log.count("the run is stopped") == 1


def embed(url):
    with clients.http(url) as client:
        return client.post("/v1/embeddings", json={"model": "m", "input": "a"}).status_code


@pytest.mark.parametrize("name", ["job.flows", "job.yaml"])
@pytest.mark.parametrize("way", ["http", "socket"])
def test_a_run_that_a_limit_stopped_is_resumed(start, upstream, tmp_path, way, name):
    upstream.model = looping
    file = tmp_path / name
    relay = start(relay_max_turns=2, relay_record=file)
    assert "--max-turns 2" in agent(relay.url, way)
    assert embed(relay.url) == 400
    relay.stop()
    assert b"limit_reached" not in file.read_bytes()
    relay = start(relay_replay=file, relay_record=file)
    assert (agent(relay.url, way, steps=4), len(upstream.calls)) == (None, 4)


@pytest.mark.parametrize("way", ["http", "socket"])
def test_a_refusal_that_a_recording_holds_is_not_replayed(start, upstream, tmp_path, way):
    upstream.model = looping
    file = tmp_path / "job.flows"
    relay = start(target=start(relay_max_turns=2).url, relay_record=file)
    assert "--max-turns 2" in agent(relay.url, way)
    assert embed(relay.url) == 400
    relay.stop()
    assert b"limit_reached" in file.read_bytes()
    relay = start(relay_replay=file, relay_record=file)
    assert (agent(relay.url, way, steps=4), len(upstream.calls)) == (None, 4)
    assert embed(relay.url) == 200


def test_polling_is_no_repeat_but_counts_as_turns(start, upstream):
    upstream.model = lambda context: [called("write_stdin", session_id=1, chars="")]
    relay = start(relay_max_repeats=1, relay_max_turns=6)
    assert "--max-turns 6" in agent(relay.url, "socket")
    assert len(upstream.calls) == 6


def test_the_turn_that_reaches_the_cost_is_the_last(start, upstream, tmp_path):
    (tmp_path / "prices.json").write_text('{"mine": {"input_mtok": 0, "output_mtok": 20000}}')
    upstream.model = looping
    relay = start(relay_max_cost="$0.30", relay_prices=tmp_path / "prices.json")
    assert "$0.3000 has reached --max-cost 0.3" in agent(relay.url, "http", "mine")
    embeddings = clients.http(relay.url).post("/v1/embeddings", json={"input": "a"})
    assert (embeddings.json()["error"]["code"], len(upstream.calls)) == ("limit_reached", 3)


def test_a_limit_on_cost_says_at_once_what_it_cannot_price(start, upstream):
    upstream.model = looping
    relay = start(relay_max_cost=5)
    assert agent(relay.url, "http", "mine", steps=1) is None
    relay.until(lambda: "--max-cost cannot count 1 reply of mine (no price)" in relay.log)
    assert "relay_prices" in agent(relay.url, "http")
    assert len(upstream.calls) == 1


def test_a_loop_in_watched_chat_is_stopped(start, stack):
    server = stack.enter_context(chat.ChatServer())
    server.model = lambda messages: {"content": None, "tool_calls": [chat.call("run", cmd="a")]}
    client = clients.http(start(target=server.url, relay_max_repeats=3).url)
    body = {"model": "m", "messages": [user("Fix it.")]}
    body["tools"] = [
        {"type": "function", "function": {"name": "run", "parameters": {"type": "object"}}}
    ]
    for _ in range(4):
        message = client.post("/v1/chat/completions", json=body).json()["choices"][0]["message"]
        output = {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "no"}
        body["messages"] += [message, output]
    refused = client.post("/v1/chat/completions", json=body)
    assert (refused.status_code, refused.json()["error"]["code"]) == (400, "limit_reached")


@pytest.mark.parametrize("way", ["http", "socket", "bridged"])
def test_a_loop_warns_once_as_it_happens_and_the_quota_is_followed(start, upstream, tmp_path, way):
    def with_quota(call, events):
        window = {"used_percent": 40 + len(upstream.calls), "window_minutes": 300}
        if call.socket:
            return [{"type": "codex.rate_limits", "rate_limits": {"primary": window}}, *events]
        reply = json_reply(200, events[-1]["response"])
        for name, value in window.items():
            reply.headers[f"x-codex-primary-{name.replace('_', '-')}"] = str(value)
        return reply

    upstream.model, upstream.tamper = looping, with_quota
    relay = start(relay_record=tmp_path / "run.flows", relay_bridge=way == "bridged")
    assert agent(relay.url, way) is None
    relay.lines(8)
    assert all(bool(call.socket) == (way != "http") for call in upstream.calls)
    warning = "relay: loop from turn 2: the same call to run gave the same result 4 times"
    assert relay.log.count("relay: loop") == relay.log.count(warning) == 1
    relay.stop()
    assert "make test" not in relay.log
    for text in (relay.log, run_report(tmp_path / "run.flows")[1]):
        assert "the same result 7 times" in text
        assert "7% of the 5-hour limit (now at 48%)" in text

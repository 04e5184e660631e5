"""`--max-cost` holds, through a real mitmdump, however the money is spent."""

import contextlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import httpx2
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from tests.harness import clients, processes
from tests.harness.recorded import Recording, usage
from tests.harness.server import RESET, Reply
from tests.harness.upstream import SSE, error, failing, json_reply, sse, user

DEAR = "word " * 16_000
"""About 20,000 tokens, which are $0.10 as input to gpt-5.5."""
IMAGE = {"data": [{"b64_json": "AAAA"}], "usage": {"input_tokens": 0, "output_tokens": 6000}}


def ask(relay, way="http", text="Hi.", **fields):
    """Returns the message of a limit that refused the turn, or else None."""
    body = {"model": "gpt-5.5", "input": text, "store": False} | fields
    if way == "socket":
        with clients.socket(relay.url) as connection, contextlib.suppress(ConnectionClosed):
            connection.send(json.dumps({"type": "response.create", **body}))
            return refusal_in(clients.until_final(connection)[-1])
        return None
    with contextlib.suppress(httpx2.TransportError):
        return post(relay, "responses", body | {"stream": True})
    return None


def post(relay, path, body):
    with clients.http(relay.url) as client:
        answer = client.post(f"/v1/{path}", json=body)
    return refusal_in(answer.json()) if answer.status_code == 400 else None


def socket_to(relay, path):
    return connect(relay.url.replace("http", "ws", 1) + path, proxy=None)


def refusal_in(reply):
    found = reply.get("error") or {}
    return found["message"] if found.get("code") == "limit_reached" else None


def cut(call, events):
    return [*events[:3], 0.02, RESET]


def without_counts(status):
    def tamper(call, events):
        ended = events[-1]["response"] | {"status": status, "usage": None}
        return [*events[:-1], {"type": f"response.{status}", "response": ended}]

    return tamper


ENDINGS = {
    "cut": cut,
    "incomplete": without_counts("incomplete"),
    "completed": without_counts("completed"),
    "failed late": without_counts("failed"),
}


@pytest.mark.parametrize("way", ["http", "socket", "bridge"])
@pytest.mark.parametrize("ending", ENDINGS)
def test_a_turn_with_no_counts_is_charged_by_its_size(start, upstream, way, ending):
    upstream.tamper = ENDINGS[ending]
    relay = start(relay_max_cost=0.05, relay_bridge=way == "bridge")
    assert ask(relay, way) is None
    assert ask(relay, way, DEAR) is None
    relay.lines(2)
    assert "its cost of about $0.10" in ask(relay, way, "More.")
    assert len(upstream.calls) == 2
    assert relay.log.count("--max-cost charges an estimate") == 1


@pytest.mark.parametrize("path", ["responses", "chat/completions", "translated"])
def test_a_stream_that_the_client_left_is_charged_for_what_was_written(
    start, upstream, tmp_path, path
):
    chunk = {"choices": [{"delta": {"content": DEAR}}]}
    if path == "responses":
        chunk = {"type": "response.output_text.delta", "delta": DEAR}
    upstream.respond = lambda request: Reply(200, SSE, [*sse([chunk]), 30.0])
    recording = Recording(tmp_path / "run.flows")
    relay = start(relay_max_cost=0.05, relay_chat=path == "translated", relay_record=recording.path)
    asked = {"messages": [user("a")]} if "chat" in path else {"input": "a"}
    body = {"model": "gpt-5.5", "stream": True, **asked}
    url = "/v1/" + path.replace("translated", "responses")
    with clients.http(relay.url) as client, client.stream("POST", url, json=body) as reply:
        assert any(DEAR in line for line in reply.iter_lines())
    relay.lines(1)
    assert "about $0.60" in ask(relay)
    metrics = clients.http(relay.url).get("/_relay/metrics").text
    assert 'relay_estimated_tokens_total{kind="output"} 20000.0' in metrics
    assert 'relay_tokens_total{kind="output"} 0.0' in metrics
    relay.stop()
    assert "about $0.60" in relay.log.partition("relay: summary")[2]
    total = json.loads(recording.report("--json"))["total"]
    assert total["estimated_cost"] == total["cost"] == pytest.approx(0.6, abs=0.001)


@pytest.mark.parametrize("refusal", [[error(429)], [error(500)], RESET, "failed"])
def test_a_request_that_never_ran_costs_nothing(start, upstream, refusal):
    upstream.tamper = failing() if refusal == "failed" else lambda call, events: refusal
    relay = start(relay_max_cost=0.05)
    assert [ask(relay, text=f"{number} {DEAR}") for number in range(3)] == [None] * 3
    assert "estimate" not in relay.log


@pytest.mark.parametrize("way", ["http", "socket"])
def test_a_client_that_leaves_during_a_wait_for_a_busy_server_pays_nothing(start, upstream, way):
    busy = error(429, "rate_limit_exceeded", "Please try again in 50s.")
    upstream.tamper = lambda call, events: [busy]
    relay = start(relay_max_cost=0.05, relay_retry=120)
    body = {"model": "gpt-5.5", "input": DEAR}
    with contextlib.ExitStack() as stack:
        if way == "socket":
            connection = stack.enter_context(clients.socket(relay.url))
            connection.send(json.dumps({"type": "response.create", **body}))
        else:
            connection = HTTPConnection(relay.url.removeprefix("http://"))
            stack.callback(connection.close)
            connection.request("POST", "/v1/responses", json.dumps(body))
        relay.until(lambda: "the upstream is busy" in relay.log)
    assert "interrupted (client left)" in relay.lines(1)[0]
    assert "estimate" not in relay.log


def test_one_cut_turn_of_a_deployment_with_another_name_ends_no_run(start, upstream):
    def named(call, events):
        events[-1]["response"]["model"] = "gpt-5.5"
        return events

    relay = start(relay_max_cost=0.05)
    for number, (tamper, text) in enumerate([(cut, "a"), (named, "b"), (cut, DEAR)], 1):
        upstream.tamper = tamper
        assert ask(relay, text=text, model="our-deployment") is None
        relay.lines(number)
    assert "about $0.10" in ask(relay)


def test_the_counts_of_a_background_response_replace_its_estimate(start, upstream):
    queued = {"id": "resp_1", "status": "queued", "output": [], "usage": None}
    ended = queued | {"status": "completed", "usage": usage(20_000, cached=20_000, output=0)}
    upstream.respond = lambda request: json_reply(200, ended if request.method == "GET" else queued)
    relay = start(relay_max_cost=0.05)
    body = {"model": "gpt-5.5", "input": DEAR, "background": True}
    assert post(relay, "responses", body) is None
    assert "about $0.10" in post(relay, "responses", body)
    assert clients.http(relay.url).get("/v1/responses/resp_1").json() == ended
    assert post(relay, "responses", body) is None
    assert "about $0.11" in post(relay, "responses", body)
    assert "with real counts, its cost is only $0.0100" in relay.log


def billed(counts, output=None):
    def tamper(call, events):
        events[-1]["response"]["usage"] = counts
        events[-1]["response"]["output"] += output or []
        return events

    return tamper


def test_searches_count_and_another_hosted_tool_is_named_once(start, upstream):
    calls = [{"type": "web_search_call"}] * 3 + [{"type": "code_interpreter_call"}]
    upstream.tamper = billed(usage(0, output=0), calls)
    relay = start(relay_max_cost=0.05)
    assert [ask(relay), ask(relay)] == [None, None]
    assert "its cost of $0.0600 has reached" in ask(relay)
    assert relay.log.count("--max-cost leaves out 1 call of code_interpreter") == 1


@pytest.mark.parametrize("stream", [False, True])
def test_images_count(start, upstream, stream):
    event = {"type": "image_generation.completed", **IMAGE}
    reply = Reply(200, SSE, sse([event])) if stream else json_reply(200, IMAGE)
    upstream.respond = lambda request: reply
    relay = start(relay_max_cost=0.4)
    body = {"model": "gpt-image-1", "prompt": "A cat."}
    answers = [post(relay, "images/generations", body) for _ in range(3)]
    assert answers[:2] == [None, None] and "$0.4800 has reached" in answers[2]


def test_only_what_is_known_to_be_free_passes_a_limit(start, upstream):
    relay = start(relay_max_turns=1)
    assert (ask(relay), bool(ask(relay))) == (None, True)
    paid = ["images/generations", "completions", "audio/speech", "videos", "batches"]
    paid += ["vector_stores/vs_1/files", "realtime/client_secrets", "new_thing", "Images/Edits/"]
    assert all(post(relay, path, {}) for path in paid)
    with pytest.raises(InvalidStatus, match="400"):
        socket_to(relay, "/v1/realtime?model=gpt-realtime")
    assert len(upstream.calls) == 1
    free = ["responses/resp_1/cancel", "responses/input_tokens", "moderations", "files"]
    assert not any(post(relay, path, {}) for path in free)
    assert clients.http(relay.url).get("/v1/models").status_code == 200
    assert len(upstream.calls) == 6


def test_an_upload_that_mitmproxy_would_stream_does_not_pass_a_limit(start, upstream):
    relay = start(relay_max_turns=1, stream_large_bodies="1k")
    assert (ask(relay), bool(ask(relay))) == (None, True)
    with pytest.raises(httpx2.TransportError):
        post(relay, "audio/transcriptions", {"file": "A" * 5000})
    assert len(upstream.calls) == 1


def test_an_upload_that_another_addon_streams_does_not_pass_a_limit(start, upstream, tmp_path):
    other = tmp_path / "other.py"
    other.write_text("def requestheaders(flow):\n    flow.request.stream = True\n")
    relay = start(scripts=[other, processes.SCRIPT], relay_max_turns=1)
    assert (ask(relay), bool(ask(relay))) == (None, True)
    with pytest.raises(httpx2.TransportError):
        post(relay, "audio/transcriptions", {"file": "A"})
    assert len(upstream.calls) == 1


@pytest.mark.parametrize("path", ["/v1/realtime?model=gpt-realtime", "/v1/responses"])
def test_a_socket_that_is_already_open_starts_nothing_past_a_limit(start, upstream, path):
    relay = start(relay_max_turns=1, relay_max_cost=5)
    with socket_to(relay, path) as connection:
        assert (ask(relay), bool(ask(relay))) == (None, True)
        kind = "response.create" if "realtime" in path else "response.steer"
        connection.send(json.dumps({"type": kind}))
        assert "--max-turns 1" in refusal_in(json.loads(connection.recv(30)))
    assert len(upstream.calls) == 1
    assert ("leaves out 1 call of realtime" in relay.log) == ("realtime" in path)


@pytest.mark.parametrize("way", ["http", "socket"])
@pytest.mark.parametrize(("cached", "passed"), [(0, 1), (20_000, 5)])
def test_requests_side_by_side_wait_for_real_counts_near_the_limit(
    start, upstream, way, cached, passed
):
    counted = billed(usage(20_000, cached, output=0))
    upstream.tamper = lambda call, events: [0.05, *counted(call, events)]
    relay = start(relay_max_cost=0.05)
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda number: ask(relay, way, f"{number} {DEAR}"), range(8)))
    assert answers.count(None) == len(upstream.calls) == passed


def test_an_overrun_that_could_not_be_foreseen_is_told(start, upstream):
    def all_arrived():
        return len(upstream.calls) == 3

    gate = threading.Event()
    counted = billed(usage(0, output=10_000))
    upstream.tamper = lambda call, events: [gate, *counted(call, events)]
    relay = start(relay_max_cost=0.05)
    with ThreadPoolExecutor(3) as pool:
        asked = [pool.submit(ask, relay) for _ in range(3)]
        relay.until(all_arrived)
        gate.set()
    assert [one.result() for one in asked] == [None] * 3
    relay.until(lambda: "in flight have taken the cost to $0.9000, past --max-cost" in relay.log)

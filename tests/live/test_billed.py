"""Every billed token is counted once: by the running relay, and by `report` of its recording."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from tests.harness.clients import (
    Conversation,
    SocketConversation,
    http,
    response_in,
    socket,
    until_final,
)
from tests.harness.processes import wait_for
from tests.harness.recorded import Recording, usage
from tests.harness.server import Reply
from tests.harness.upstream import SSE, fingerprint, json_reply, said, sse, thought, user


@pytest.fixture
def recording(tmp_path):
    return Recording(tmp_path / "run.flows")


def counted(relay, recording, turns):
    """The input and output tokens, on which the metrics and the report must agree."""
    metrics = ""

    def all_ended():
        nonlocal metrics
        with http(relay.url) as client:
            metrics = client.get("/_relay/metrics").text
        ended = re.findall(r"^relay_exchanges_total\{.*\} (\S+)", metrics, re.MULTILINE)
        return sum(map(float, ended)) >= turns

    wait_for(all_ended)
    relay.stop()
    live = [
        float(re.search(rf'relay_tokens_total{{kind="{kind}"}} (\S+)', metrics)[1])
        for kind in ("input", "output")
    ]
    assert sum(recording.lengths()) == turns
    total = json.loads(recording.report("--json"))["total"]
    assert [total["input_tokens"], total["output_tokens"]] == live
    return live


def billing(upstream):
    """What the stand-in has billed, as it grows."""
    billed = [0, 0]

    def tamper(call, events):
        used = events[-1]["response"]["usage"]
        billed[0] += used["input_tokens"]
        billed[1] += used["output_tokens"]
        return events

    upstream.tamper = tamper
    return billed


def test_a_delta_that_was_answered_without_its_history_is_counted(start, upstream, recording):
    billed = billing(upstream)
    upstream.refuse = "ignore"
    relay = start(relay_record=recording.path)
    with http(relay.url) as client:
        conversation = Conversation(client)
        for text in "ab":
            conversation.say(text)
    assert len(upstream.calls) == 3
    assert counted(relay, recording, 2) == billed == [50, 15]


@pytest.mark.parametrize("option", ["relay_record", "save_stream_file"])
def test_an_extra_call_on_a_socket_is_counted(start, upstream, recording, option):
    billed = billing(upstream)
    upstream.echoes = False
    upstream.model = lambda context: [thought(), said(fingerprint(context))]
    relay = start(**{option: recording.path})
    with socket(relay.url) as connection:
        conversation = SocketConversation(connection)
        for text in "abc":
            conversation.say(text)
    assert len(upstream.calls) > 3
    assert counted(relay, recording, 3) == billed


@pytest.mark.parametrize("transport", ["http", "socket", "bridge"])
def test_counts_that_follow_an_error_event_are_counted(start, upstream, recording, transport):
    def tamper(call, events):
        failed = events[-1]["response"] | {"status": "failed", "usage": usage(700, output=30)}
        error = {"type": "error", "code": "server_error", "message": "It broke."}
        return [events[0], error, 0.05, {"type": "response.failed", "response": failed}]

    upstream.tamper = tamper
    relay = start(relay_record=recording.path, relay_bridge=transport == "bridge")
    body = {"model": "m", "input": "a", "store": False}
    if transport == "socket":
        with socket(relay.url) as connection:
            connection.send(json.dumps({"type": "response.create", **body}))
            assert until_final(connection)[-1]["type"] == "error"
            assert until_final(connection)[-1]["type"] == "response.failed"
    else:
        with http(relay.url) as client:
            client.post("/v1/responses", json=body | {"stream": True})
    assert counted(relay, recording, 1) == [700, 30]


@pytest.mark.parametrize("path", ["responses", "chat/completions"])
def test_counts_that_follow_a_chat_servers_error_are_counted(start, upstream, recording, path):
    chunks = [
        {"choices": [{"delta": {"content": "Hel"}}]},
        {"error": {"message": "It broke."}},
        {"choices": [], "usage": {"prompt_tokens": 700, "completion_tokens": 30}},
    ]
    parts = [f"data: {json.dumps(chunk)}\n\n".encode() for chunk in chunks]
    upstream.respond = lambda request: Reply(200, SSE, [*parts[:2], 0.05, parts[2]])
    relay = start(relay_record=recording.path, relay_chat=True)
    asked = {"input": "a"} if path == "responses" else {"messages": [user("a")]}
    with http(relay.url) as client:
        client.post(f"/v1/{path}", json={"model": "m", "stream": True, **asked})
    assert counted(relay, recording, 1) == [700, 30]


def test_an_error_on_a_socket_is_logged_though_nothing_follows_it(start, upstream):
    upstream.tamper = lambda call, events: [events[0], {"type": "error", "message": "It broke."}]
    relay = start()
    with socket(relay.url) as connection:
        SocketConversation(connection).post("a")
        assert relay.lines(1)[0].endswith("failed (It broke.)")


@pytest.mark.parametrize("fetch", ["GET ", "GET ?stream=true", "POST /cancel"])
def test_a_polled_background_response_is_counted_once(start, upstream, recording, fetch):
    queued = {"id": "resp_1", "status": "queued", "output": [], "usage": None}
    ended = queued | {"status": "completed", "output": [said("Done.")], "usage": usage(900)}
    last = json_reply(200, ended)
    if "stream" in fetch:
        last = Reply(200, SSE, sse([{"type": "response.completed", "response": ended}]))
    running = json_reply(200, queued | {"status": "in_progress", "usage": usage(0, output=0)})
    replies = [json_reply(200, queued), running, last, json_reply(200, ended)]
    upstream.respond = lambda request: replies.pop(0)
    relay = start(relay_record=recording.path)
    method, ending = fetch.split(" ")
    with http(relay.url) as client:
        client.post("/v1/responses", json={"model": "m", "input": "a", "background": True})
        client.get("/v1/responses/resp_1")
        client.request(method, f"/v1/responses/resp_1{ending}")
        client.get("/v1/responses/resp_1")
    assert counted(relay, recording, 1) == [900, 10]
    assert recording.conversations()[0]["turns"][0]["outcome"] == "completed"


def test_embeddings_are_counted_apart_from_the_conversation(start, upstream, recording):
    vectors = {"data": [{"embedding": [0.5] * 8}], "model": "text-embedding-3-small"}
    vectors["usage"] = {"prompt_tokens": 5000, "total_tokens": 5000}
    respond = upstream.respond
    relay = start(relay_record=recording.path)
    with http(relay.url) as client:
        client.headers["thread-id"] = "t"
        conversation = Conversation(client)
        for text in "ab":
            upstream.respond = respond
            conversation.say(text)
            upstream.respond = lambda request: json_reply(200, vectors)
            body = {"input": 'Its "model": "x"', "model": "text-embedding-3-small"}
            assert client.post("/v1/embeddings", json=body).json() == vectors
    assert counted(relay, recording, 4) == [10_040, 10]
    _, embeddings = recording.conversations()
    assert embeddings["model"] == "text-embedding-3-small"
    assert embeddings["cost"] == pytest.approx(10_000 * 0.02 / 1e6)


def test_samples_that_run_side_by_side_stay_apart(start, upstream):
    everyone = Barrier(12)
    upstream.model = lambda context: [said("OK")]
    upstream.tamper = lambda call, events: [0.2, *events]
    relay = start(relay_delta=False)

    def sample(number):
        items = []
        with http(relay.url) as client:
            for text in "abc":
                items.append(user(text))
                everyone.wait(30)
                body = {"model": "m", "input": items, "stream": True}
                items += response_in(client.post("/v1/responses", json=body))["output"]

    with ThreadPoolExecutor(12) as pool:
        list(pool.map(sample, range(12)))
    relay.lines(36)
    relay.stop()
    assert re.findall(r"^  turns +(\d+)$", relay.log, re.MULTILINE).count("3") == 12


def test_watched_and_translated_chat_cost_the_same(start, upstream, recording):
    choice = {"message": {"role": "assistant", "content": "Hi."}, "finish_reason": "stop"}
    completion = {"choices": [choice], "model": "gpt-5.5", "service_tier": "priority"}
    completion["usage"] = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 150}
    upstream.respond = lambda request: json_reply(200, completion)
    relay = start(relay_record=recording.path, relay_chat=True)
    with http(relay.url) as client:
        client.post("/v1/responses", json={"model": "alias", "input": "a"})
        client.post("/v1/chat/completions", json={"model": "alias", "messages": [user("a")]})
    assert counted(relay, recording, 2) == [200, 100]
    costs = [one["cost"] for one in recording.conversations()]
    assert costs == pytest.approx([(100 * 12.5 + 50 * 75) / 1e6] * 2)


@pytest.mark.parametrize("summary", ["A summary.", ""])
def test_each_call_for_a_compaction_is_counted(start, upstream, recording, summary):
    billed = billing(upstream)
    upstream.model = lambda context: [said(summary)]
    relay = start(relay_record=recording.path)
    with http(relay.url) as client:
        body = {"model": "m", "input": [user("a"), {"type": "compaction_trigger"}], "stream": True}
        client.post("/v1/responses", json=body)
    assert len(upstream.calls) == 2
    assert counted(relay, recording, 1) == billed

"""What the player does with a fork's first replies, and with replies that never ended."""

import asyncio
import json

import pytest
from mitmproxy import http
from mitmproxy.test import tflow

from responses_relay.recording import endings
from responses_relay.recording.recorder import Recorder
from responses_relay.replay.player import Player
from tests.harness.clients import events_in
from tests.harness.hooks import request
from tests.harness.replaying import as_response
from tests.harness.upstream import JSON, SSE, said, sse

RESPONSE = {"id": "r", "status": "incomplete", "output": [said("So far")]}
MESSAGE = {"role": "assistant", "content": "So far"}


def asking(path, **fields):
    return request("POST", f"http://upstream/v1/{path}", json.dumps({"model": "m", **fields}))


@pytest.fixture
def play(tmp_path, stack):
    def play(flow, asked, **how):
        file = tmp_path / "a.flows"
        file.unlink(missing_ok=True)
        recorder = Recorder(file)
        recorder.add(flow, 10**8)
        recorder.close()
        player = Player(file, **how)
        stack.callback(player.close)
        return asyncio.run(player.reply_to(asked, asked.content))

    return play


def replied(asked, body):
    if isinstance(body, dict):
        return tflow.tflow(req=asked, resp=http.Response.make(200, json.dumps(body), JSON))
    return tflow.tflow(req=asked, resp=http.Response.make(200, b"".join(sse(body)), SSE))


def test_a_fork_serves_a_client_that_now_streams_or_no_longer_does(play):
    whole, streamed = asking("responses"), asking("responses", stream=True)
    events = events_in(as_response(play(replied(whole, RESPONSE), streamed, until=1)).text)
    assert "".join(event.get("delta", "") for event in events) == "So far"
    assert (events[-1]["type"], events[-1]["response"]) == ("response.incomplete", RESPONSE)
    assert as_response(play(replied(streamed, events), whole, until=1)).json() == RESPONSE


def test_a_fork_does_so_for_chat_completions_too(play):
    whole, streamed = asking("chat/completions"), asking("chat/completions", stream=True)
    body = {"id": "c", "choices": [{"index": 0, "message": MESSAGE, "finish_reason": "stop"}]}
    chunks = events_in(as_response(play(replied(whole, body), streamed, until=1)).text)
    assert chunks[0]["choices"][0]["delta"] == MESSAGE
    assert (
        as_response(play(replied(streamed, chunks), whole, until=1)).json()["choices"]
        == body["choices"]
    )


def test_a_chat_stream_that_is_served_whole_keeps_its_finish_reason(play):
    whole, streamed = asking("chat/completions"), asking("chat/completions", stream=True)
    chunks = [
        {"id": "c", "choices": [{"index": 0, "delta": MESSAGE, "finish_reason": None}]},
        {"id": "c", "choices": [{"index": 0, "delta": {}, "finish_reason": "length"}]},
    ]
    (choice,) = as_response(play(replied(streamed, chunks), whole, until=1)).json()["choices"]
    assert choice == {"index": 0, "message": MESSAGE, "finish_reason": "length"}


@pytest.mark.parametrize("path", ["responses", "embeddings"])
def test_a_stall_outlasts_the_clients_wait_unless_it_is_to_be_recorded_again(play, path):
    flow = tflow.tflow(req=asking(path))
    endings.mark(flow, endings.Unfinished(stalled=True, seconds=3))
    for how in ({}, {"record_misses": True, "keeps_stalls": True}):
        assert play(flow, asking(path), **how)[0].seconds == pytest.approx(11)
    assert play(flow, asking(path), record_misses=True) is None

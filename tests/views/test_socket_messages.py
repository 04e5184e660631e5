import json

import pytest
from mitmproxy.test import tflow
from mitmproxy.websocket import WebSocketData, WebSocketMessage

from responses_relay.views import socket_messages, socket_view

REQUEST = WebSocketMessage(1, True, b'{"type": "response.create", "input": "Go."}')


def message(kind, **fields):
    return WebSocketMessage(1, False, json.dumps({"type": f"response.{kind}", **fields}).encode())


def deltas(items, texts):
    return [
        message("output_text.delta", item_id=item, delta=text, sequence_number=n, logprobs=[n])
        for n, (item, text) in enumerate(zip(items, texts, strict=True))
    ]


@pytest.mark.parametrize(
    ("items", "texts", "logprobs"),
    [
        ("mmmnnn", ["abc", "de", "f"], [[0, 1, 2], [3, 4], [5]]),
        ("mnmnmn", ["bd", "ace", "f"], [[1, 3], [0, 2, 4], [5]]),
    ],
)
def test_only_the_deltas_of_one_text_are_joined(items, texts, logprobs):
    socket = WebSocketData(deltas(items, "abcdef"))
    socket_messages.join_deltas(socket)
    events = [json.loads(one.content) for one in socket.messages]
    assert [event["delta"] for event in events] == texts
    assert [event["logprobs"] for event in events] == logprobs


def overview_after_trimming(messages):
    flow = tflow.twebsocketflow()
    flow.websocket.messages = [REQUEST, *messages]
    size = socket_messages.trim(flow.websocket, 10, 10_000, is_read=True)
    assert size == sum(len(one.content) for one in flow.websocket.messages)
    assert len(flow.websocket.messages) <= 10
    return socket_view.overview(flow)


def test_trimming_keeps_the_text_of_an_unfinished_turn():
    sound = [message("output_audio.delta", delta="AAAA")] * 20
    shown = overview_after_trimming([*sound, *deltas("mn" * 20, "ab" * 20)])
    assert all(text in shown for text in ("Go.", "a" * 20, "b" * 20))
    assert "note" not in shown


def test_what_trimming_loses_is_said():
    shown = overview_after_trimming(deltas(range(20), "a" * 20))
    assert "the oldest messages" in shown
    assert "the start of this turn" in shown

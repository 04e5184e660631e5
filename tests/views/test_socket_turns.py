import json

from mitmproxy.websocket import WebSocketData, WebSocketMessage

from responses_relay.views import socket_turns


def message(kind, dropped=False, **fields):
    data = json.dumps({"type": kind if kind == "error" else f"response.{kind}", **fields}).encode()
    return WebSocketMessage(1, kind == "create", data, dropped=dropped)


def test_each_reply_goes_with_its_own_request_whatever_the_order():
    messages = [
        message("create"),
        message("create", stream_id="b"),
        message("create"),
        message("error", dropped=True),  # A refused delta.
        message("created"),
        message("completed", stream_id="b"),
        message("error"),
        message("failed"),
        message("created"),
    ]
    turns = socket_turns.turns_in(WebSocketData(messages))
    assert [turn.request for turn in turns] == messages[:3]
    replies = [[messages.index(reply) for reply in turn.replies] for turn in turns]
    assert replies == [[4, 6, 7], [5], [8]]
    assert [turn.ended for turn in turns] == [True, True, False]


def test_only_the_deltas_of_one_text_are_joined():
    pieces = enumerate(zip("mmmnnn", "abcdef", strict=True))
    socket = WebSocketData(
        [
            message("output_text.delta", item_id=i, delta=d, sequence_number=n)
            for n, (i, d) in pieces
        ]
    )
    socket_turns.join_deltas(socket)
    assert [json.loads(m.content)["delta"] for m in socket.messages] == ["abc", "de", "f"]

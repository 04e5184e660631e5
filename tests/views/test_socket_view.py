import json

from mitmproxy.websocket import WebSocketData, WebSocketMessage

from responses_relay.views import socket_view


def message(kind, **fields):
    return WebSocketMessage(1, False, json.dumps({"type": f"response.{kind}", **fields}).encode())


def test_only_the_deltas_of_one_text_are_joined():
    pieces = enumerate(zip("mmmnnn", "abcdef", strict=True))
    socket = WebSocketData(
        [
            message("output_text.delta", item_id=i, delta=d, sequence_number=n)
            for n, (i, d) in pieces
        ]
    )
    socket_view.join_deltas(socket)
    assert [json.loads(m.content)["delta"] for m in socket.messages] == ["abc", "de", "f"]

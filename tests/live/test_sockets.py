import json
import threading

import pytest

from tests.harness import clients, processes
from tests.harness.clients import SocketConversation, until_final
from tests.harness.server import RESET
from tests.harness.upstream import error, failing, fingerprint, said, user


@pytest.fixture
def talk_to(stack):
    return lambda relay, **fields: SocketConversation(
        stack.enter_context(clients.socket(relay.url)), **fields
    )


def test_the_sdks_socket_client_gets_deltas_without_storage(start, upstream):
    relay, history = start(relay_store="never"), []
    with clients.sdk(relay.url).responses.connect() as connection:
        for text in "abc":
            history.append(user(text))
            connection.response.create(model="m", input=history)
            response = next(e for e in connection if e.type == "response.completed").response
            assert (response.output_text, response.store) == (fingerprint(history), False)
            history += [item.model_dump() for item in response.output]
    assert (upstream.deltas, upstream.stored) == (2, {})
    assert relay.lines(3)[2].startswith("delta, socket, 1 of 5 items")


@pytest.mark.parametrize("refusal", ["400", "404", "ignore"])
def test_refused_delta_is_resent_whole(start, upstream, talk_to, refusal):
    talk = talk_to(start(), store=False)
    talk.say("a")
    talk.say("b")  # This shows that the server echoes.
    upstream.refuse = refusal
    talk.say("é" * 9000)
    upstream.refuse = None
    talk.say("c")
    assert [bool(call.parent) for call in upstream.calls] == [False, True, True, False, True]


def test_an_error_that_is_no_refusal_reaches_the_client(start, upstream, talk_to):
    talk = talk_to(start(), store=False)
    talk.say("a")
    upstream.tamper = lambda call, events: [error(429)] if call.parent else events
    assert talk.post("b") == [error(429)]
    talk.say("b")
    assert [bool(call.parent) for call in upstream.calls] == [False, True, False]


def test_messages_keep_their_bytes_unless_a_rule_edits_them(start, upstream, talk_to):
    connection = talk_to(start()).client
    message = '{ "type":"response.create",  "input": "%s" }' % ("雪" * 5000)
    upstream.tamper = lambda call, events: [message.encode(), *events]
    connection.send(message)
    assert connection.recv(10) == message
    assert upstream.calls[0].size == len(message.encode())


def test_non_ascii_text_survives_an_edit_at_any_length(start, upstream, talk_to):
    text = "añ雪🌊" * 3000
    upstream.model = lambda context: [said(text)]
    upstream.stores = False
    events = talk_to(start(relay_store="always"), store=False).post(text)
    assert upstream.calls[0].body["input"] == [user(text)]
    assert events[-1]["response"]["store"] is True
    assert events[-1]["response"]["output"][0]["content"][0]["text"] == text


def test_never_fails_closed_on_a_socket(start, upstream, talk_to):
    talk = talk_to(start(relay_store="never", relay_max_request="10k"))
    create = {"type": "response.create"}
    for message, status in [
        ('{"type": "response.create", ', 400),
        (json.dumps(create | {"conversation": "c"}), 400),
        (json.dumps(create | {"input": "x" * 20_000}), 413),
    ]:
        talk.client.send(message)
        assert until_final(talk.client)[0]["status"] == status
    assert upstream.calls == []
    talk.client.send(
        json.dumps(create | {"previous_response_id": talk.say("a")["id"], "input": "b"}).encode()
    )
    assert until_final(talk.client)[-1]["type"] == "response.completed"
    assert [call.body["store"] for call in upstream.calls] == [False, False]


def test_a_failure_is_keyed_on_the_whole_conversation(start, upstream, talk_to):
    relay = start()
    first = talk_to(relay, store=False, generate=False)
    warm_up = first.post("a")[-1]["response"]["id"]
    upstream.tamper = failing()
    first.fields = {"store": False, "previous_response_id": warm_up}
    assert first.post("b")[-1]["type"] == "response.failed"
    retry = talk_to(relay, store=False, stream_id="x")
    retry.items = [user("a")]
    (frame,) = retry.post("b")
    assert (frame["status"], frame["stream_id"], frame["error"]["code"]) == (
        400,
        "x",
        "upstream_error",
    )
    assert len(upstream.calls) == 2
    assert retry.post("b")[-1]["type"] == "response.failed"


def test_an_error_and_its_response_failed_are_one_turn(start, upstream, talk_to):
    relay = start(relay_store="never")
    talk = talk_to(relay)
    bare = {"type": "error", "code": "server_error", "message": "Oops."}
    upstream.tamper = lambda call, events: [
        events[0],
        bare,
        failing("server_error")(call, events)[-1],
    ]
    talk.post("a")
    assert until_final(talk.client)[0]["type"] == "response.failed"
    upstream.tamper = lambda call, events: events
    talk.say("a")
    talk.say("b")
    assert (len(relay.lines(3)), upstream.deltas) == (3, 1)


def test_each_lane_is_followed(start, upstream, talk_to):
    connection = talk_to(start()).client
    upstream.tamper = lambda call, events: [part for event in events for part in (0.002, event)]
    upstream.refusal = lambda call: "400" if call.body["input"][0]["content"] == "left 2" else None
    lanes = {
        name: SocketConversation(connection, store=False, stream_id=name)
        for name in ("left", "right")
    }
    for turn in range(4):
        for name, talk in lanes.items():
            talk.send(f"{name} {turn}")
        for _ in lanes:
            final = until_final(connection)[-1]
            lanes[final["stream_id"]].accept(f"{final['stream_id']} {turn}", final["response"])
    assert (len(upstream.calls), upstream.deltas) == (9, 5)


def test_pipelined_turns_keep_their_order_through_a_resend(start, upstream, talk_to):
    talk = talk_to(start(relay_store="never"))
    talk.say("a")
    talk.say("This shows that the server echoes.")
    both_sent = threading.Event()
    upstream.refuse = "ignore"
    upstream.tamper = lambda call, events: [both_sent, *events]
    talk.send("b")
    talk.client.send(json.dumps({"type": "response.create", "background": True}))
    talk.send("c")
    both_sent.set()
    first, second, third = (until_final(talk.client)[-1] for _ in range(3))
    texts = [event["response"]["output"][0]["content"][0]["text"] for event in (first, third)]
    assert texts == [fingerprint([*talk.items, user(text)]) for text in "bc"]
    assert second["error"]["param"] == "background"


def test_after_a_steer_deltas_stop_and_the_policy_holds(start, upstream, talk_to):
    successor = [
        {"type": f"response.{kind}", "response": {"id": "next", "store": True, "output": []}}
        for kind in ("created", "completed")
    ]
    talk = talk_to(start(relay_store="never"))
    talk.say("a")
    talk.client.send(json.dumps({"type": "response.steer", "input": "Left a bit."}))
    upstream.tamper = lambda call, events: [*events, *successor]
    talk.say("b")
    assert [event["response"]["store"] for event in until_final(talk.client)] == [False, False]
    assert [(call.parent, call.body.get("store")) for call in upstream.calls] == [
        (None, False),
        (None, None),
        (None, False),
    ]


def test_a_lost_socket_interrupts_its_turn(start, upstream, talk_to):
    relay = start()
    upstream.tamper = lambda call, events: [events[0], RESET]
    talk_to(relay).send("a")
    assert relay.lines(1)[0].endswith("interrupted (ended between events)")


def test_retained_messages_are_bounded(start, upstream, talk_to, tmp_path):
    (tmp_path / "count.py").write_text(
        "def websocket_end(f):\n    print('kept', len(f.websocket.messages))\n"
    )
    piece = {"type": "response.output_text.delta", "delta": "x"}
    upstream.tamper = lambda call, events: [events[0], *[piece] * 2500, *events[1:]]
    relay = start(scripts=[processes.SCRIPT, tmp_path / "count.py"], flow_detail=0)
    talk = talk_to(relay)
    talk.say("a")
    talk.client.close()
    relay.until(lambda: "kept " in relay.log)
    assert 2 < int(relay.log.split("kept ")[1].split()[0]) < 1000

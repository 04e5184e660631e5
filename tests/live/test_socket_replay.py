"""A client's own WebSocket under replay."""

import json

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.harness import clients
from tests.harness.upstream import fingerprint, seen, user


def say(socket, text, parent=None, **fields):
    message = {"type": "response.create", "model": "m", "input": text, "store": False, **fields}
    if parent:
        message["previous_response_id"] = parent["id"]
    socket.send(json.dumps(message, ensure_ascii=False))
    last = clients.until_final(socket)[-1]
    assert last.get("stream_id") == fields.get("stream_id")
    return last.get("response", last)


@pytest.fixture
def recorded(start, upstream, tmp_path):
    """The file, and the two replies in it."""
    file = tmp_path / "job.flows"
    relay = start(relay_record=file)
    with clients.socket(relay.url) as socket:
        first = say(socket, "Büsum? " * 2000, stream_id="old")
        second = say(socket, "And then?", first, stream_id="old")
    relay.stop()
    upstream.calls.clear()
    upstream.upgrades.clear()
    return file, first, second


def test_a_socket_is_replayed_with_no_upstream(start, upstream, recorded):
    file, first, second = recorded
    with clients.socket(start(relay_replay=file).url) as socket:
        assert socket.ping().wait(20)
        warm = say(socket, [], generate=False)
        assert say(socket, "Büsum? " * 2000, warm) == first
        miss = say(socket, "Or else?", first, stream_id="new")
        assert (miss["status"], miss["error"]["code"]) == (400, "replay_miss")
        assert 'is "Or else?", recorded as "And then?"' in miss["error"]["message"]
        assert say(socket, "And then?", first, stream_id="new") == second
        socket.send('{"type": "response.steer"}')
        assert clients.until_final(socket)[-1]["error"]["code"] == "replay_miss"
    assert upstream.upgrades == []


def interrupt(socket, reply):
    socket.send(json.dumps({"type": "response.interrupt", "response_id": reply["id"]}))


@pytest.mark.parametrize("name", ["job.flows", "job.yaml"])
def test_an_interrupt_is_no_turn_however_late_its_answer(start, upstream, tmp_path, name):
    late = {"type": "response.interrupt.failed", "response_id": "resp_0"}
    upstream.tamper = lambda call, events: [late, *events, late]
    file = tmp_path / name

    def talk(relay):
        replies = []
        with clients.socket(relay.url) as socket:
            for text in ("One", "Two", "Three"):
                replies.append(say(socket, text))
                interrupt(socket, replies[-1])
                answer = json.loads(socket.recv(20))
                assert answer["type"].startswith("response.interrupt.")
        relay.stop()
        return replies

    relay = start(relay_record=file)
    replies = talk(relay)
    assert (relay.log.count("relay: whole"), relay.log.count("started by itself")) == (3, 0)
    assert b"response.interrupt" not in file.read_bytes()
    upstream.calls.clear()
    assert talk(start(relay_replay=file)) == replies
    assert talk(start(relay_replay=file, relay_record=file)) == replies
    assert upstream.calls == []


def test_a_miss_after_a_replayed_turn_takes_its_conversation_upstream(start, upstream, recorded):
    file, first, _ = recorded
    whole = [user("Büsum? " * 2000), *first["output"], user("Or else?")]
    for options in ({"relay_record": file}, {}):
        relay = start(relay_replay=file, **options)
        with clients.socket(relay.url) as socket:
            reply = say(socket, "Or else?", say(socket, "Büsum? " * 2000))
            assert reply["output"][0]["content"][0]["text"] == fingerprint(whole)
        relay.stop()
        assert [seen(call.context) for call in upstream.calls] == [seen(whole)]


def test_codex_is_sent_to_http_by_a_recording_that_was_made_there(start, tmp_path):
    file = tmp_path / "job.flows"
    relay = start(relay_record=file)
    reply = clients.Conversation(clients.http(relay.url), stream=True, store=False).say("Hello")
    relay.stop()
    url = start(relay_replay=file).url
    with pytest.raises(InvalidStatus, match="426"):
        address = url.replace("http", "ws") + "/v1/responses"
        connect(address, additional_headers={"originator": "codex_exec"}, proxy=None)
    with clients.socket(url) as socket:
        assert say(socket, "Hello") == reply

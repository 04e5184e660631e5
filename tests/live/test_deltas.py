import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from mitmproxy.net import encoding

from tests.harness import clients, processes
from tests.harness.clients import Conversation
from tests.harness.server import RESET, Reply
from tests.harness.upstream import SSE, error, fingerprint, sse, user


def sdk_turn(client, history, stream):
    reply = client.responses.create(model="m", input=history, stream=stream)
    response = list(reply)[-1].response if stream else reply
    assert response.output_text == fingerprint(history)
    return [item.model_dump() for item in response.output]


@pytest.mark.parametrize("stream", [False, True])
def test_twelve_sdk_conversations_with_one_opening_never_mix(start, upstream, stream):
    relay = start()
    together = threading.Barrier(12)

    def converse(number):
        client, history = clients.sdk(relay.url), []
        for text in ("The same opening.", *(f"{number}.{turn}" for turn in range(3))):
            together.wait(30)
            history.append(user(text))
            history += sdk_turn(client, history, stream)

    with ThreadPoolExecutor(12) as pool:
        list(pool.map(converse, range(12)))
    assert (len(upstream.calls), upstream.deltas) == (48, 36)
    assert all(len(call.body["input"]) == 1 for call in upstream.calls)


def test_two_keys_never_share_a_checkpoint(start, upstream):
    relay = start()
    first, second = (
        Conversation(clients.http(relay.url)),
        Conversation(clients.http(relay.url, "other")),
    )
    first.say("a")
    second.items = list(first.items)
    second.say("b")
    first.say("b")
    assert [bool(call.parent) for call in upstream.calls] == [False, False, True]


def test_each_line_says_why_a_request_went_whole(start):
    relay = start()
    talk = Conversation(clients.http(relay.url))
    talk.say("a")
    talk.say("b")
    talk.fields["tools"] = [{"type": "function", "name": "f"}]
    talk.say("c")
    talk.items[2] = user("edited")
    talk.say("d")
    unstored = Conversation(talk.client, store=False)
    unstored.say("a")
    unstored.say("b")
    lines = relay.lines(6)
    assert lines[0] == "whole (first turn), 1 item, 59 B → 59 B, completed"
    assert lines[1].startswith("delta, 1 of 3 items, ")
    assert lines[2].startswith("whole (tools changed)")
    assert lines[3].startswith("whole (item 3 differs)")
    assert lines[5].startswith(
        "whole (parent not stored: the client sent store=false; relay_store=always or relay_bridge"
    )
    relay.stop()
    assert "turns" in relay.log.split("relay: summary")[1]


@pytest.mark.parametrize("coding", ["gzip", "deflate", "br", "zstd"])
def test_compressed_traffic_makes_deltas(start, upstream, coding):
    def compress(call, events):
        packed = encoding.encode(b"".join(sse(events)), coding)
        return Reply(200, SSE | {"content-encoding": coding}, [packed[:30], 0.01, packed[30:]])

    upstream.tamper = compress
    talk = Conversation(clients.http(start(relay_store="always").url), stream=True, store=False)
    for text in "abc":
        body = encoding.encode(json.dumps(talk.body(text)).encode(), coding)
        headers = {"content-encoding": coding}
        with talk.client.stream("POST", "/v1/responses", content=body, headers=headers) as reply:
            decoded = encoding.decode(b"".join(reply.iter_raw()), coding).decode()
        talk.accept(text, clients.events_in(decoded)[-1]["response"])
    assert upstream.deltas == 2
    assert upstream.calls[-1].request.headers["accept-encoding"] == "identity"


def test_an_event_reaches_the_client_before_the_next_is_sent(start, upstream):
    talk = Conversation(clients.http(start().url), stream=True)
    talk.say("a")
    arrived = threading.Event()
    upstream.tamper = lambda call, events: Reply(200, {}, sse([events[0], arrived, *events[1:]]))
    with talk.client.stream("POST", "/v1/responses", json=talk.body("b")) as reply:
        chunks = reply.iter_text()
        assert "response.created" in next(chunks)
        arrived.set()
        assert "response.completed" in "".join(chunks)
    assert upstream.deltas == 1


def test_other_sse_is_streamed_and_its_request_untouched(start, upstream):
    arrived = threading.Event()
    upstream.tamper = lambda call, events: Reply(
        200, SSE, [b"data: 1\n\n", arrived, b"data: 2\n\n"]
    )
    relay = start(relay_store="never")
    with clients.http(relay.url).stream(
        "POST", "/v1/messages", content=b'{"store": true}'
    ) as reply:
        assert next(reply.iter_text()) == "data: 1\n\n"
        arrived.set()
    assert upstream.calls[0].request.raw == b'{"store": true}'
    assert relay.lines() == []


def test_hanging_up_at_the_terminal_event_is_a_success(start, upstream):
    relay = start()
    upstream.tamper = lambda call, events: [*events, 30.0]
    talk = Conversation(clients.http(relay.url), stream=True)
    for text in "ab":
        with talk.client.stream("POST", "/v1/responses", json=talk.body(text)) as reply:
            last = next(line for line in reply.iter_lines() if '"response.completed"' in line)
        talk.accept(text, json.loads(last[5:])["response"])
    assert [line.split(", ")[-1] for line in relay.lines(2)] == ["completed", "completed"]
    assert upstream.deltas == 1


def test_deleting_a_response_drops_the_checkpoints(start, upstream):
    talk = Conversation(clients.http(start().url))
    talk.client.delete(f"/v1/responses/{talk.say('a')['id']}")
    talk.say("b")
    talk.say("c")
    assert [bool(call.parent) for call in upstream.calls] == [False, False, False, True]


@pytest.mark.parametrize("status", [401, 403, 408, 429])
def test_other_errors_reach_the_client_and_its_retry_goes_whole(start, upstream, status):
    talk = Conversation(clients.http(start().url), stream=True)
    talk.say("a")
    talk.say("b")
    upstream.tamper = lambda call, events: [error(status)] if call.parent else events
    assert talk.post("c").status_code == status
    talk.say("c")
    assert [bool(call.parent) for call in upstream.calls] == [False, True, True, False]


@pytest.mark.parametrize("events_before", [0, 1])
def test_a_cut_delta_is_not_sent_twice(start, upstream, events_before):
    relay = start()
    talk = Conversation(clients.http(relay.url), stream=True)
    talk.say("a")
    upstream.tamper = lambda c, events: (
        [*events[:events_before], b"data: {", RESET] if c.parent else events
    )
    with pytest.raises(clients.httpx2.RemoteProtocolError):
        talk.post("b")
    talk.say("b")
    assert [bool(call.parent) for call in upstream.calls] == [False, True, False]
    assert relay.lines(2)[1].endswith("interrupted (cut inside an event)")


def test_three_refusals_in_a_row_pause_deltas(start, upstream):
    relay = start()
    upstream.refuse = "400"
    talk = Conversation(clients.http(relay.url))
    for text in "abcdef":
        talk.say(text)
    assert sum(bool(call.parent) for call in upstream.calls) == 3
    assert relay.lines(6)[5].startswith("whole (deltas paused: 3 were refused in a row)")


def test_a_stream_that_lost_its_history_stops_deltas(start, upstream):
    relay = start()
    talk = Conversation(clients.http(relay.url), stream=True)
    talk.say("a")
    talk.say("b")
    upstream.refuse = "forget"
    talk.items += [user("c"), *clients.response_in(talk.post("c"))["output"]]
    talk.say("d")
    talk.say("e")
    assert [bool(call.parent) for call in upstream.calls] == [False, True, True, False, False]
    assert relay.log.count("probably lost its history") == 1


def test_a_later_addon_sees_and_edits_the_whole_request(start, upstream, tmp_path):
    (tmp_path / "later.py").write_text(
        "def request(flow):\n"
        "    flow.request.text = flow.request.text.replace('false', 'true')\n"
        "def responseheaders(flow):\n"
        "    flow.response.stream = True\n"
    )
    relay = start(
        scripts=[processes.SCRIPT, tmp_path / "later.py"], relay_route="|~hq x-private|store=never"
    )
    talk = Conversation(clients.http(relay.url), store=False)
    upstream.refuse = "ignore"
    talk.say("a")
    talk.say("b")
    talk.client.headers["x-private"] = "1"
    talk.say("c")
    assert [call.body["store"] for call in upstream.calls] == [True, True, True, False]


@pytest.mark.shared
def test_public_recordings_make_deltas_without_a_fault():
    command = [processes.SHARED / "tools" / "check_recordings.py", "--min-deltas", "160", "--"]
    command += [processes.BIN / "mitmdump", "-s", processes.SCRIPT]
    command += ["--set", "relay_delta_hosts=127.0.0.1"]
    done = subprocess.run([sys.executable, *command], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.endswith(" 0 faults\n")

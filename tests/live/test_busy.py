"""`relay_retry` through a real mitmdump: what a client gets while its server is busy."""

import itertools
import json
import re
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor

import httpx2
import openai
import pytest

from tests.cli import PROGRAM
from tests.harness import busy, chat, clients, processes
from tests.harness.busy import BusyChatServer, BusyUpstream, failure, status
from tests.harness.clients import Conversation, SocketConversation, events_in, until_final
from tests.harness.server import Reply
from tests.harness.upstream import fingerprint, said, thought, user

AT_ONCE = {"retry-after-ms": "1"}
MCP = [{"type": "mcp", "server_label": "files"}]
CODEX = {"originator": "codex_exec"}
WORD = {"type": "response.output_text.delta", "delta": "Half"}


@pytest.fixture
def upstream(stack):
    return stack.enter_context(BusyUpstream())


def forever(way):
    return (way() for _ in itertools.count())


def waits_in(relay):
    return re.findall(r"the upstream is busy \((.*)\); waiting ([\d.]+) s", relay.log)


def ask(client, headers=None, **fields):
    body = {"model": "m", "input": "Hi", "stream": True} | fields
    return client.post("/v1/responses", json=body, headers=headers)


def assert_is_one_response(events):
    kinds = [event["type"] for event in events]
    assert (kinds[0], kinds[-1]) == ("response.created", "response.completed")
    assert kinds.count("response.created") == 1
    assert len({event["response"]["id"] for event in events if "response" in event}) == 1
    assert not {"error", "response.failed"} & set(kinds)


@pytest.mark.slow
@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    "options", [{}, {"relay_store": "never"}, {"relay_store": "local"}, {"relay_bridge": True}]
)
def test_each_way_of_being_busy_goes_unseen(start, upstream, options, stream):
    relay = start(relay_retry=60, **options)
    talk = Conversation(clients.http(relay.url), stream=stream)
    talk.say("First.")
    for name, way in busy.WAYS.items():
        upstream.schedule = iter([way()])
        reply = talk.post(name)
        if stream:
            assert_is_one_response(events_in(reply.text))
        talk.accept(name, clients.response_in(reply))
    talk.say("Last.")
    assert len(upstream.runs) == len(busy.WAYS) + 2
    assert len(relay.lines(len(upstream.runs))) == len(upstream.runs)
    assert len(waits_in(relay)) == len(busy.WAYS)
    if options.get("relay_store") == "never":
        assert {call.body["store"] for call in upstream.calls} == {False}
    elif options.get("relay_store") != "local":
        assert upstream.calls[-1].parent, "deltas go on after a wait"


def test_without_the_option_the_client_gets_the_error(start, upstream):
    upstream.schedule = iter([status(429, headers=AT_ONCE), failure()])
    client = clients.http(start().url)
    assert ask(client).status_code == 429
    assert events_in(ask(client).text)[-1]["type"] == "response.failed"
    assert len(upstream.calls) == 2


def test_what_no_pause_cures_or_must_not_be_repeated_goes_straight_back(start, upstream):
    spent = {"code": "insufficient_quota", "message": "You exceeded your current quota."}
    too_large = busy.LIMITED | {"message": "Request too large for m: Limit 10, Requested 20."}
    cases = [
        (status(429, spent), {}),
        (status(429, too_large), {}),
        (status(401, {"code": "invalid_api_key"}), {}),
        (status(500, {"code": "server_error"}), {}),
        (status(429, headers={"retry-after": "3600"}), {}),
        (status(503, headers={"x-should-retry": "false"}), {}),
        (failure(problem=spent), {}),
        (failure(WORD), {}),
        (failure(), {"tools": MCP}),
        (status(503), {"tools": MCP}),
        (failure(), {"conversation": "conv_1"}),
    ]
    relay = start(relay_retry=60)
    for count, (events, fields) in enumerate(cases, 1):
        upstream.schedule = iter([events])
        reply = ask(clients.http(relay.url), **fields)
        if "status" in events[0]:
            assert reply.status_code == events[0]["status"]
            assert reply.json() == {"error": events[0]["error"]}
            assert events[0]["headers"].items() <= reply.headers.items()
        else:
            assert events_in(reply.text) == events
        assert len(upstream.calls) == count
    assert waits_in(relay) == []


def test_a_request_whose_tools_act_is_sent_again_after_a_429(start, upstream):
    upstream.schedule = iter([status(429, headers=AT_ONCE)])
    reply = ask(clients.http(start(relay_retry=60).url), tools=MCP)
    assert_is_one_response(events_in(reply.text))


def test_when_the_time_is_up_the_client_gets_the_last_error_with_its_status(start, upstream):
    last = status(429, headers={"x-request-id": "last"})
    upstream.schedule = itertools.chain([status(503)], itertools.repeat(last))
    relay = start(relay_retry=0.7)
    with pytest.raises(openai.RateLimitError) as raised:
        clients.sdk(relay.url).responses.create(model="m", input="Hi", stream=True)
    assert (raised.value.code, raised.value.request_id) == ("rate_limit_exceeded", "last")
    assert len(waits_in(relay)) == len(upstream.calls) - 1 > 0
    assert len(relay.lines(1)) == 1


@pytest.mark.slow
@pytest.mark.parametrize("carrier", ["http", "bridge", "socket"])
def test_no_try_comes_sooner_than_the_server_asked(start, upstream, carrier):
    upstream.schedule = iter([status(429, headers={"Retry-After": "2"})])
    relay = start(relay_retry=60, relay_bridge=carrier == "bridge")
    if carrier == "socket":
        with clients.socket(relay.url) as socket:
            SocketConversation(socket).say("Hi")
    else:
        Conversation(clients.http(relay.url), stream=True).say("Hi")
    assert upstream.times[1] - upstream.times[0] >= 2


@pytest.mark.slow
@pytest.mark.parametrize("slow_start", [False, True])
def test_the_sdks_stream_helper_outlasts_its_read_timeout(start, upstream, slow_start):
    wait = failure(5.0) if slow_start else status(429, headers={"retry-after": "5"})
    upstream.schedule = iter([wait, status(503, headers=AT_ONCE)])
    upstream.model = lambda context: []
    client = clients.sdk(start(relay_retry=60).url).with_options(timeout=4)
    with client.responses.stream(model="m", input="Hi") as stream:
        assert stream.get_final_response().status == "completed"


@pytest.mark.slow
def test_an_error_that_comes_after_the_head_is_raised_by_the_sdk(start, stack, upstream):
    late = {"retry-after": "2"}
    upstream.schedule = iter(
        [status(429, headers=late), status(429, headers={"retry-after": "99"})]
    )
    client = clients.sdk(start(relay_retry=60).url).with_options(timeout=3)
    with pytest.raises(openai.APIError, match="Slow down") as raised:
        list(client.responses.create(model="m", input="Hi", stream=True))
    assert raised.value.code == "rate_limit_exceeded"

    first, second = busy.chat_status(429), busy.chat_status(401)
    first.headers |= late
    server = stack.enter_context(BusyChatServer([first, second]))
    body = {"model": "m", "messages": [user("Hi")], "stream": True}
    client = clients.http(start(target=server.url, relay_retry=60).url)
    reply = client.post("/v1/chat/completions", json=body)
    assert [event["error"]["code"] for event in events_in(reply.text)] == ["server_is_overloaded"]


@pytest.mark.slow
def test_a_response_that_has_no_output_by_the_end_of_the_time_is_let_through(start, upstream):
    gate = threading.Event()
    upstream.tamper = lambda call, events: [events[0], gate, *events[1:]]
    client = clients.http(start(relay_retry=2).url)
    body = {"model": "m", "input": "Hi", "stream": True}
    with client.stream("POST", "/v1/responses", json=body, headers=CODEX) as reply:
        kinds = []
        for line in reply.iter_lines():
            kinds += [event["type"] for event in events_in(line)]
            if "response.created" in kinds:
                gate.set()
    assert set(kinds[: kinds.index("response.created")]) <= {"keepalive"}
    assert kinds[-1] == "response.completed"


def test_a_stream_that_is_cut_before_any_output_reaches_the_client_as_it_was(start, upstream):
    opening = failure()[:2]
    upstream.schedule = iter([opening])
    assert events_in(ask(clients.http(start(relay_retry=60).url)).text) == opening


@pytest.mark.slow
@pytest.mark.parametrize("carrier", ["stream", "json", "socket"])
def test_nothing_more_is_sent_once_the_client_has_left(start, upstream, carrier):
    upstream.schedule = iter([status(429, headers={"retry-after": "3"})])
    relay = start(relay_retry=60)
    if carrier == "socket":
        with clients.socket(relay.url) as socket:
            SocketConversation(socket).send("Hi")
            processes.wait_for(lambda: waits_in(relay))
    else:
        body = {"model": "m", "input": "Hi", "stream": carrier == "stream"}
        with pytest.raises(httpx2.ReadTimeout):
            clients.http(relay.url).post("/v1/responses", json=body, timeout=0.7)
    assert "interrupted (client left)" in relay.lines(1)[0]
    time.sleep(3.5)
    assert len(upstream.calls) == 1


@pytest.mark.slow
@pytest.mark.parametrize("stream", [True, False])
def test_a_chat_server_is_outlasted_for_clients_of_either_api(start, stack, stream):
    ways = [way for name, way in busy.CHAT_WAYS.items() if stream or name.isdecimal()]
    server = stack.enter_context(BusyChatServer())
    relay = start(target=server.url, relay_retry=60, relay_chat_fallback=True)
    client = clients.http(relay.url)
    for way in ways:
        server.schedule = iter([way(), None, way()])
        reply = ask(client, stream=stream)
        if stream:
            assert_is_one_response(chat.check_events(reply.content))
        assert clients.response_in(reply)["output"][-1]["content"][0]["text"] == "Hello there."
        body = {"model": "m", "messages": [user("Hi")], "stream": stream}
        reply = client.post("/v1/chat/completions", json=body)
        direct = clients.http(server.url).post("/v1/chat/completions", json=body)
        assert (reply.status_code, reply.content) == (200, direct.content)
    assert server.turned_away == 2 * len(ways)


def test_a_chat_reply_that_has_begun_to_speak_is_not_repeated(start, stack):
    server = stack.enter_context(BusyChatServer())
    server.schedule = forever(lambda: busy.chat_failure(chat.chunk(content="Half")))
    client = clients.http(start(target=server.url, relay_retry=60, relay_chat=True).url)
    assert events_in(ask(client).text)[-1]["type"] == "response.failed"
    body = {"model": "m", "messages": [user("Hi")], "stream": True}
    assert "error" in events_in(client.post("/v1/chat/completions", json=body).text)[-1]
    assert server.turned_away == 2


def test_a_busy_chat_server_is_not_taken_for_one_without_an_endpoint(start, stack):
    server = stack.enter_context(BusyChatServer(forever(lambda: busy.chat_status(503))))
    relay = start(target=server.url, relay_retry=0.3, relay_chat_fallback=True)
    assert ask(clients.http(relay.url)).status_code == 503


def send(socket, text, parent=None, **fields):
    message = {"type": "response.create", "model": "m", "store": False, "input": [user(text)]}
    socket.send(json.dumps(message | {"previous_response_id": parent} | fields))


def reply_on(socket):
    return [event for event in until_final(socket) if event["type"] != "keepalive"]


@pytest.mark.slow
def test_a_clients_own_delta_reaches_the_model_whole_after_the_socket_forgot(start, upstream):
    upstream.model = lambda context: [thought(), said(fingerprint(context))]
    with clients.socket(start(relay_retry=60).url) as socket:
        lanes = {"a": (None, []), "b": (None, [])}
        for way, lane in zip([lambda: None] * 2 + [*busy.WAYS.values()], "abababab", strict=True):
            parent, history = lanes[lane]
            upstream.schedule = iter([way()])
            send(socket, "Go on.", parent, stream_id=lane)
            events = reply_on(socket)
            assert_is_one_response(events)
            response = events[-1]["response"]
            history = [*history, user("Go on.")]
            assert upstream.calls[-1].context == history
            lanes[lane] = response["id"], history + response["output"]


def test_a_delta_whose_reasoning_the_relay_does_not_hold_gets_the_error(start, upstream):
    upstream.model = lambda context: [thought() | {"encrypted_content": None}, said("Yes.")]
    upstream.schedule = iter([None, status(429)])
    with clients.socket(start(relay_retry=60).url) as socket:
        send(socket, "One.")
        send(socket, "Two.", reply_on(socket)[-1]["response"]["id"])
        assert reply_on(socket) == status(429)
    assert len(upstream.calls) == 2


def test_turns_that_are_queued_on_a_socket_keep_their_order(start, upstream):
    upstream.schedule = iter([failure(0.1)])
    with clients.socket(start(relay_retry=60).url) as socket:
        for text in ("One.", "Two."):
            send(socket, text)
        answers = [reply_on(socket)[-1]["response"]["output"][0]["content"] for _ in "12"]
    assert [parts[0]["text"] for parts in answers] == [
        fingerprint([user(text)]) for text in ("One.", "Two.")
    ]


def test_a_socket_gets_the_last_error_when_the_time_is_up(start, upstream):
    upstream.schedule = forever(failure)
    with clients.socket(start(relay_retry=0.6).url) as socket:
        send(socket, "Hi")
        events = reply_on(socket)
    assert [event["type"][9:] for event in events] == ["created", "in_progress", "failed"]
    assert len({event["response"]["id"] for event in events}) == 1


def test_a_turn_that_waited_counts_once_against_a_limit(start, upstream):
    upstream.schedule = iter([status(429, headers=AT_ONCE)] * 2)
    client = clients.http(start(relay_retry=60, relay_max_turns=2).url)
    assert [ask(client).status_code for _ in range(3)] == [200, 200, 400]


def test_a_failure_for_good_after_a_wait_still_stops_the_clients_retry(start, upstream):
    lasting = {"code": "upstream_error", "message": "The gateway gave up."}
    upstream.schedule = iter([status(429, headers=AT_ONCE), failure(problem=lasting)])
    client = clients.http(start(relay_retry=60).url)
    assert [ask(client).status_code for _ in range(2)] == [200, 400]
    assert len(upstream.calls) == 2


def test_the_log_of_a_wait_has_no_key_and_stays_on_one_line(start, upstream):
    problem = busy.LIMITED | {"message": f"Slow down,\n{clients.KEY}."}
    upstream.schedule = iter([status(429, problem, AT_ONCE)])
    relay = start(relay_retry=60)
    ask(clients.http(relay.url))
    [(cause, _)] = waits_in(relay)
    assert cause.startswith("HTTP 429: rate_limit_exceeded: Slow down,")
    assert clients.KEY not in relay.log


@pytest.mark.slow
@pytest.mark.parametrize("carrier", ["http", "socket"])
def test_injected_faults_are_outlasted_live_and_in_a_replay(start, upstream, tmp_path, carrier):
    def talk(relay):
        if carrier == "http":
            client = clients.http(relay.url)
            return [events_in(ask(client, input=text).text) for text in ("One.", "Two.")]
        with clients.socket(relay.url) as socket:
            send(socket, "One.")
            first = reply_on(socket)
            send(socket, "Two.", first[-1]["response"]["id"])
            return [first, reply_on(socket)]

    recording = tmp_path / "busy.flows"
    faults = ["1:429", "2:503", "3:failed=server_is_overloaded", "5:529"]
    upstream.schedule = iter([failure()])
    live = start(relay_retry=60, relay_inject=faults, relay_record=recording)
    seen = talk(live)
    for events in seen:
        assert_is_one_response(events)
    assert (len(waits_in(live)), len(live.lines(2)), len(upstream.runs)) == (5, 2, 2)
    live.stop()

    assert talk(start(relay_replay=recording)) == seen
    replaying = start(relay_retry=60, relay_inject=faults, relay_replay=recording)
    assert talk(replaying) == seen
    assert (len(waits_in(replaying)), len(upstream.runs)) == (4, 2)


@pytest.mark.slow
def test_a_replay_gives_a_recorded_error_at_once_and_a_late_miss_in_the_stream(
    start, upstream, tmp_path
):
    recording = tmp_path / "busy.flows"
    upstream.schedule = iter([status(429)])
    with start(relay_record=recording) as live:
        ask(clients.http(live.url))
    relay = start(relay_retry=60, relay_replay=recording, relay_inject=["2:429", "3:429"])
    client = clients.http(relay.url)
    assert (ask(client).status_code, waits_in(relay)) == (429, [])
    events = events_in(ask(client, input="Something else.").text)
    assert events[-1]["response"]["error"]["code"] == "replay_miss"


@pytest.mark.slow
def test_a_waiting_lane_holds_up_no_other_and_is_kept_alive(start, upstream):
    upstream.schedule = iter([status(429, headers={"retry-after": "6"})])
    relay = start(relay_retry=60)
    with clients.socket(relay.url) as socket:
        send(socket, "One.", stream_id="a")
        processes.wait_for(lambda: waits_in(relay))
        send(socket, "Two.", stream_id="b")
        events = until_final(socket) + until_final(socket)
    ends = [event["stream_id"] for event in events if event["type"] == "response.completed"]
    assert ends == ["b", "a"]
    assert {"type": "keepalive", "stream_id": "a"} in events


@pytest.mark.slow
def test_a_compressed_stream_on_http2_is_continued_in_its_coding(start, stack, tls):
    class Compressing(BusyUpstream):
        def respond(self, request):
            reply = super().respond(request)
            packer = zlib.compressobj(wbits=31)
            parts = [
                packer.compress(part) + packer.flush(zlib.Z_SYNC_FLUSH)
                if isinstance(part, bytes)
                else part
                for part in reply.parts
            ]
            headers = {k: v for k, v in reply.headers.items() if k != "content-length"}
            headers["content-encoding"] = "gzip"
            return Reply(reply.status, headers, [*parts, packer.flush()])

    schedule = [failure(2.5), status(503, headers=AT_ONCE)]
    server = stack.enter_context(Compressing(schedule, certificate=tls.server, alpn=["h2"]))
    relay = start(target=server.url, relay_retry=60, ssl_insecure=True)
    reply = ask(clients.http(f"https://127.0.0.1:{relay.port}", http2=True, verify=False))
    assert (reply.http_version, server.calls[-1].request.protocol) == ("HTTP/2", "h2")
    assert reply.headers["content-encoding"] == "gzip"
    assert_is_one_response(events_in(reply.text))


@pytest.mark.slow
def test_a_relay_that_is_stopping_ends_each_wait_with_an_error_that_clients_retry(start, upstream):
    upstream.schedule = forever(lambda: status(429, headers={"retry-after": "100"}))
    program = ["env", f"PYTHONPATH={processes.ROOT / 'addons'}", *PROGRAM]
    relay = start(program=program, scripts=(), relay_retry=600)
    with clients.socket(relay.url) as socket, ThreadPoolExecutor(1) as pool:
        send(socket, "Hi")
        asking = pool.submit(ask, clients.http(relay.url), stream=False)
        processes.wait_for(lambda: len(waits_in(relay)) == 2)
        relay.process.terminate()
        errors = [reply_on(socket)[-1]["error"], asking.result().json()["error"]]
    assert [error["code"] for error in errors] == ["relay_stopping"] * 2
    assert relay.process.wait(20) == 0
    assert len(upstream.calls) == 2

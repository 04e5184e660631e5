"""The player, on recordings that are written here."""

import json
import re

import pytest
from mitmproxy import http, io
from mitmproxy.test import tflow
from mitmproxy.websocket import WebSocketData, WebSocketMessage

from responses_relay.api.errors import ApiError
from responses_relay.recording.recorder import Recorder
from responses_relay.replay.player import Player
from tests.harness.clients import events_in
from tests.harness.hooks import hooks, pieces, request
from tests.harness.replaying import played
from tests.harness.upstream import JSON, SSE, called, said, sse, user

URL = "https://upstream.example/v1/responses"
CALL = called("exec_command", cmd="ls")


def post(body, url=URL, **headers):
    return request("POST", url, json.dumps(body), **headers)


def asking(*items, **fields):
    return {"model": "m", "input": list(items), **fields}


def exchange(asked, reply):
    if not isinstance(reply, http.Response):
        reply = http.Response.make(200, json.dumps({"id": reply}), JSON)
    return tflow.tflow(req=post(asked) if isinstance(asked, dict) else asked, resp=reply)


@pytest.fixture
def play(tmp_path, stack):
    """Records these flows, and returns a function that asks for their replies."""

    def play(*recorded, **how):
        recorder = Recorder(tmp_path / "a.flows")
        for flow in recorded:
            recorder.add(flow, 10**8)
        recorder.close()
        player = Player(recorder.path, **how)
        stack.callback(player.close)

        def ask(asked):
            asked = post(asked) if isinstance(asked, dict) else asked
            reply = played(player, asked)
            if isinstance(reply, ApiError):
                return reply.message
            return reply.json()["id"] if reply.content.startswith(b"{") else reply.content.decode()

        return ask

    return play


def context(directory, date="2026-01-01"):
    return user(
        f"<environment_context>\n  <cwd>{directory}</cwd>\n  <current_date>{date}</current_date>\n"
        f"  <root>{directory}</root>\n</environment_context>"
    )


def output(text, kind="function_call_output", **fields):
    return {"type": kind, "call_id": "c", "output": text, **fields}


def ran(chunk, seconds, text="ok"):
    return output(f"Chunk ID: {chunk}\nWall time: {seconds} seconds\nOutput:\n{text}")


def mcp(**fields):
    return [{"type": "mcp", "server_label": "tides", **fields}]


def hosted(**fields):
    return {"type": "mcp_call", "id": "mcp_1", "output": "6:40", **fields}


def instructed(text):
    return {"role": "developer", "content": text}


SAME = {
    "labels": (asking(metadata={"run": "1"}, user="a"), asking(safety_identifier="b")),
    "spelling": (asking(user("a") | {"id": "1"}), {"model": "m", "input": "a", "stream": False}),
    "phase left out": (asking(said("a") | {"phase": "commentary"}), asking(said("a"))),
    "command output": (asking(ran("a1", 0.1)), asking(ran("b2", 2.25))),
    "place and date": (
        asking(context("/a/b"), ran(1, 1, "/a/b/c.txt")),
        asking(context("/longer/one", "2027-02-02"), ran(1, 1, "/longer/one/c.txt")),
    ),
    "a directory that instructions name": (
        asking(instructed("You are /root."), context("/root")),
        asking(instructed("You are /root."), context("/a/b")),
    ),
    "credentials": (
        asking(tools=mcp(authorization="one", server_url="https://a/?key=1")),
        asking(tools=mcp(headers={"Authorization": "Bearer 2"}, server_url="https://a/?key=2")),
    ),
    "the user's pattern": (asking(user("At 10:00.")), asking(user("At 11:15."))),
}
DIFFERENT = {
    "prompt": (asking(context("/a/b"), user("One")), asking(context("/a/c"), user("Two"))),
    "a prompt like an output": (asking(user("Chunk ID: 1")), asking(user("Chunk ID: 2"))),
    "command output": (asking(ran(1, 1, "passed")), asking(ran(1, 1, "failed"))),
    "a neighbour": (asking(context("/a/b"), user("/a/b2")), asking(context("/a/c"), user("/a/c2"))),
    "hosted output": (asking(hosted()), asking(hosted(output="[removed]"))),
    "status": (asking(output("", status="completed")), asking(output("", status="failed"))),
    "phase": (asking(said("a") | {"phase": "a"}), asking(said("a") | {"phase": "b"})),
    "arguments": (asking(CALL), asking(CALL | {"arguments": '{"cmd": "rm"}'})),
    "server": (
        asking(tools=mcp(server_url="https://a")),
        asking(tools=mcp(server_url="https://b")),
    ),
}


@pytest.mark.parametrize("case", SAME)
def test_what_varies_between_runs_still_matches(play, case):
    recorded, live = SAME[case]
    assert play(exchange(recorded, "hit"), ignore=[re.compile(r"\d\d:\d\d")])(live) == "hit"


@pytest.mark.parametrize("case", DIFFERENT)
def test_what_a_model_would_read_misses(play, case):
    recorded, live = DIFFERENT[case]
    assert "First difference" in play(exchange(recorded, "hit"))(live)


def test_a_miss_quotes_no_credential(play):
    ask = play(exchange(asking(), "hit"))
    tools = mcp(authorization="mcp-secret-1", server_description="Uses mcp-secret-1, sk-secret-2")
    miss = ask(post(asking(tools=tools), authorization="Bearer sk-secret-2"))
    assert ("tools is" in miss, "secret" in miss) == (True, False)


@pytest.mark.parametrize("key", ["anything", "sk-0123456789"])
def test_a_conversation_that_holds_its_key_replays(play, tmp_path, key):
    asked = post(asking(user(f"Say {key}.")), authorization=f"Bearer {key}")
    reply = play(exchange(asked, key))(asked)
    assert reply == key if key == "anything" else reply.startswith("redacted-")
    assert (f"Say {key}.".encode() in (tmp_path / "a.flows").read_bytes()) == (key == "anything")


@pytest.mark.parametrize("size", [1, 7, 100])
@pytest.mark.parametrize("api", ["responses", "chat/completions"])
def test_a_replayed_call_names_the_live_directory(play, api, size):
    old, new = "/tmp/café", "/srv/büsum"
    arguments = json.dumps({"cmd": f"cd {old}\n{old}/run -o{old}/a {old}2 /var{old}"})
    if api == "responses":
        kind = "response.function_call_arguments"
        events = [{"type": f"{kind}.delta", "delta": piece} for piece in pieces(arguments, size)]
        events.append({"type": f"{kind}.done", "arguments": arguments})
    else:
        calls = ([{"index": 0, "function": {"arguments": p}}] for p in pieces(arguments, size))
        events = [{"choices": [{"index": 0, "delta": {"tool_calls": call}}]} for call in calls]

    def asked(directory):
        listed = "input" if api == "responses" else "messages"
        return post({listed: [context(directory)]}, URL.replace("responses", api))

    stream = b"".join(sse([b": hello\n\n", *events]))
    ask = play(exchange(asked(old), http.Response.make(200, stream, SSE)))
    assert ask(asked(old)) == stream.decode()
    events = events_in(ask(asked(new)))
    if api == "responses":
        texts = {events.pop()["arguments"], "".join(event["delta"] for event in events)}
    else:
        calls = (event["choices"][0]["delta"]["tool_calls"][0] for event in events)
        texts = {"".join(call["function"]["arguments"] for call in calls)}
    assert [json.loads(text)["cmd"] for text in texts] == [
        f"cd {new}\n{new}/run -o{new}/a {old}2 /var{old}"
    ]


def test_a_chained_turn_of_any_client_keeps_the_live_directory(play):
    chained = asking(user("Go on."), previous_response_id="first")
    ask = play(
        exchange(asking(user("Work in /a/b")), "first"),
        exchange(chained, "/a/b/c.txt"),
        ignore=[re.compile(r"Work in (?P<cwd>\S+)")],
    )
    assert [ask(asking(user("Work in /d"))), ask(chained)] == ["first", "/d/c.txt"]


def test_in_order_each_conversation_gets_its_own_replies(play, caplog):
    def turn(topic, number, noise):
        history = [user(topic), said("Yes?"), user(noise), said("And?"), user(noise)]
        return asking(*history[: 2 * number - 1], instructions=noise)

    order = [("a", 1), ("b", 1), ("a", 2), ("b", 2), ("a", 3)]
    ask = play(*(exchange(turn(t, n, "old"), f"{t}{n}") for t, n in order), match="order")
    order = [("b", 1), ("b", 2), ("other", 1), ("other", 2), ("other", 3)]
    assert [ask(turn(t, n, "new")) for t, n in order] == ["b1", "b2", "a1", "a2", "a3"]
    assert caplog.text.count('instructions is "new", recorded as "old"') == 5
    assert "has no reply" in ask(turn("b", 3, "new"))


def test_in_order_single_questions_get_their_replies_in_turn(play):
    ask = play(*(exchange(asking(user(q)), str(n)) for n, q in enumerate("aab")), match="order")
    assert [ask(asking(user(q))) for q in "xyz"] == ["0", "1", "2"]


def test_a_get_is_matched_on_what_it_fetches(play):
    def get(query):
        return request("GET", f"{URL}/r{query}")

    resumed = "?stream=true&starting_after=3"
    ask = play(exchange(get("?key=1"), "whole"), exchange(get(resumed), "rest"))
    assert [ask(get(query)) for query in (resumed, "", "?stream=false")] == ["rest", *["whole"] * 2]
    assert "has no reply" in ask(get("?stream=true&starting_after=4"))


def test_a_socket_turn_is_served_to_a_client_that_echoes_less(play):
    made = hosted(server_label="tides")
    turns = [(asking(user("a")), "r1"), (asking(user("b"), previous_response_id="r1"), "r2")]
    recorded = []
    for body, name in turns:
        flow = tflow.tflow(req=request("GET", URL, upgrade="websocket"), resp=True)
        done = {"type": "response.completed", "response": {"id": name, "output": [made]}}
        messages = [(True, body | {"type": "response.create"}), (False, done)]
        flow.websocket = WebSocketData(
            [WebSocketMessage(1, sender, json.dumps(m).encode()) for sender, m in messages]
        )
        recorded.append(flow)
    ask = play(*recorded)
    assert '"r2"' in ask(asking(user("a"), hosted(), user("b"), stream=True))
    changed = asking(user("a"), hosted(output="7:00"), user("b"), stream=True)
    assert 'input[1].output is "7:00"' in ask(changed)


@pytest.mark.parametrize("written", ["café", "cafÃ©"])
def test_a_hars_text_is_served_as_it_is_written(tmp_path, written):
    head = {"httpVersion": "HTTP/1.1", "headers": [["content-type", "text/event-stream"]]}
    entry = {
        "startedDateTime": "2026-01-01T00:00:00Z",
        "time": 1,
        "request": head | {"method": "GET", "url": URL},
        "response": head | {"status": 200, "content": {"text": f"data: {written}\n\n"}},
    }
    (tmp_path / "a.har").write_text(json.dumps({"log": {"entries": [entry]}}))
    player = Player(tmp_path / "a.har")
    reply = played(player, request("GET", URL))
    assert reply.content == f"data: {written}\n\n".encode()
    player.close()


@pytest.mark.parametrize("record_misses", [False, True])
def test_a_request_that_got_no_reply_can_be_recorded_again(tmp_path, record_misses):
    asked, recorder = post(asking()), Recorder(tmp_path / "a.flows")
    recorder.add(tflow.tflow(req=asked, err=True), 10**8)
    recorder.close()
    player = Player(recorder.path, record_misses=record_misses)
    answer = played(player, asked)
    player.close()
    assert (answer and answer.code) == (None if record_misses else "no_reply")


async def test_one_file_serves_hits_and_records_misses(tmp_path, caplog):
    file = str(tmp_path / "a.flows")
    reply = http.Response.make(200, '{"id": "r", "status": "completed", "output": []}', JSON)
    models = request("GET", URL.replace("responses", "models"))
    for questions, sent in [("a", [True, True]), ("ab", [False, False, True])]:
        with hooks(relay_record=file, relay_replay=file) as relay:
            asked = [models, *(post(asking(user(text))) for text in questions)]
            assert [bool((await relay.send(one, reply))[1]) for one in asked] == sent
    assert len(io.read_flows_from_paths([file])) == 3
    assert "already holds" not in caplog.text
    with hooks(relay_record=file):
        assert "already holds a recording" in caplog.text


async def test_a_response_fetched_as_a_stream_replays_as_one(tmp_path):
    asked = request("GET", f"{URL}/r?stream=true&starting_after=3")
    stream = http.Response.make(200, "data: 4\n\ndata: 5\n\n", SSE)
    for option, reply in (("relay_record", stream), ("relay_replay", None)):
        with hooks(**{option: str(tmp_path / "a.flows")}) as relay:
            assert (await relay.send(asked, reply, chunk=5))[2] == stream.content


@pytest.mark.parametrize("match", ["request", "order"])
@pytest.mark.parametrize("path", ["responses", "chat/completions", "embeddings"])
def test_a_model_is_asked_no_more_often_than_was_recorded(play, path, match):
    def asked():
        return post(asking(user("Hi")), f"https://upstream.example/v1/{path}")

    ask = play(exchange(asked(), "one"), exchange(asked(), "two"), repeats=False, match=match)
    assert [ask(asked()), ask(asked())] == ["one", "two"]
    assert f"recorded 2 times, last as flow 2 (POST /v1/{path})" in ask(asked())


def test_a_poll_repeats_where_a_model_does_not(play):
    ask = play(exchange(request("GET", f"{URL}/resp_1", ""), "done"), repeats=False)
    assert [ask(request("GET", f"{URL}/resp_1", "")) for _ in range(3)] == ["done"] * 3


def test_a_request_beyond_its_count_goes_upstream_when_adding(tmp_path, stack):
    recorder = Recorder(tmp_path / "a.flows")
    recorder.add(exchange(asking(user("Hi")), "one"), 10**8)
    recorder.close()
    player = Player(recorder.path, record_misses=True, repeats=False)
    stack.callback(player.close)
    assert played(player, post(asking(user("Hi")))).json() == {"id": "one"}
    assert played(player, post(asking(user("Hi")))) is None


def timed(flow, asked, ended):
    flow.request.timestamp_start = flow.request.timestamp_end = 1000 + asked
    flow.response.timestamp_start = flow.response.timestamp_end = 1000 + ended
    return flow


@pytest.mark.parametrize("how", [{}, {"match": "order"}, {"until": 3}])
def test_replies_to_one_prompt_come_in_the_order_of_asking(play, how):
    asked = asking(user("Translate."))
    as_they_ended = [("third", 3, 4), ("first", 1, 5), ("second", 2, 6)]
    ask = play(*(timed(exchange(asked, name), *times) for name, *times in as_they_ended), **how)
    assert [ask(asked) for _ in range(3)] == ["first", "second", "third"]


def test_replies_that_did_not_overlap_keep_the_order_of_the_file(play):
    asked = asking(user("Translate."))
    ask = play(timed(exchange(asked, "moved up"), 3, 4), timed(exchange(asked, "older"), 1, 2))
    assert [ask(asked), ask(asked)] == ["moved up", "older"]


def drafting(text):
    return http.Response.make(200, json.dumps({"id": text, "output": [said(text)]}), JSON)


@pytest.mark.parametrize("at_once", [True, False])
@pytest.mark.parametrize(
    "judging",
    [
        lambda drafts: asking(user("Choose:\n" + "\n".join(drafts))),
        lambda drafts: asking(*map(user, drafts)),
    ],
)
def test_replies_that_raced_may_be_quoted_in_any_order(play, judging, at_once):
    asked, drafts = asking(user("Translate.")), ["Marea alta", "Pleamar", "Marea"]
    recorded = [
        timed(exchange(asked, drafting(text)), number, number + (5 if at_once else 0.5))
        for number, text in enumerate(drafts)
    ]
    ask = play(*recorded, timed(exchange(judging(drafts), "chosen"), 10, 11))
    assert [ask(asked) for _ in drafts] == drafts
    assert (ask(judging(drafts[::-1])) == "chosen") == at_once
    for changed in (["Marea", "Pleamar", "Marea"], ["Pleamar", "Marea", "Marea baja"]):
        assert "First difference" in ask(judging(changed))

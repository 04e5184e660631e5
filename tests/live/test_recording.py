"""Recording, dry runs and replay."""

import gzip
import json
import re

import pytest
from mitmproxy import io

from responses_relay.recording.files import FlowFileError
from responses_relay.recording.recorder import Recorder
from responses_relay.replay.player import Player
from tests.harness import clients
from tests.harness.clients import Conversation, SocketConversation
from tests.harness.processes import run_mitmdump
from tests.harness.server import Reply
from tests.harness.upstream import JSON, failing, tool_loop


@pytest.fixture
def file(tmp_path):
    return tmp_path / "traffic.flows"


def read(file):
    return io.read_flows_from_paths([file])


def row(output, label):
    return re.search(rf"^  {label}  +(.*)$", output, re.MULTILINE)[1]


@pytest.fixture
def record(start, file):
    def record(*arguments, turns=3, fields=(), **options):
        relay = start(*arguments, **options)
        talk = Conversation(clients.http(relay.url), stream=True, **dict(fields))
        for turn in range(turns):
            talk.say(str(turn) * 300)
        relay.stop()

    return record


def test_flows_are_recorded_as_the_client_saw_them(start, upstream, file):
    relay = start(relay_record=file, relay_store="always")
    talk = Conversation(clients.http(relay.url), stream=True, store=False)
    talk.say("a")
    upstream.refuse = "400"
    talk.say("b")
    upstream.refuse, upstream.tamper = None, lambda call, events: [*events, 30.0]
    with talk.client.stream("POST", "/v1/responses", json=talk.body("c")) as reply:
        next(line for line in reply.iter_lines() if '"response.completed"' in line)
    upstream.tamper = failing()
    replies = [talk.post("d"), talk.post("d")]
    relay.stop()
    flows = read(file)
    assert file.stat().st_mode & 0o777 == 0o600
    assert [flow.marked for flow in flows] == ["", ":repeat:", "", ":x:", ":no_entry_sign:"]
    assert flows[2].request.json() == talk.body("c")
    assert (flows[2].error, '"response.completed"' in flows[2].response.text) == (None, True)
    line = r"relay: delta, 1 of 5 items, \d+ B → \d+ B, completed.* \[\w{32}\]"
    assert re.fullmatch(line, flows[2].comment)
    assert flows[2].metadata["relay"]["cached_tokens"] == 40
    assert [flow.response.content for flow in flows[3:]] == [reply.content for reply in replies]


def test_a_recording_holds_no_credential(start, upstream, file, confdir):
    secrets = [
        "bearer-secret-1",
        "azure-secret-2",
        "cookie-secret-3",
        "query/secret-4",
        "set-secret-5",
        "k6",
    ]
    quoted = gzip.compress(json.dumps({"error": {"message": " ".join(secrets[:5])}}).encode())
    sent_back = JSON | {"content-encoding": "gzip", "set-cookie": f"s={secrets[4]}; Path=/"}
    upstream.tamper = lambda call, events: Reply(401, sent_back, [quoted])
    relay = start(relay_record=file)
    for _ in range(2):
        headers = {
            "api-key": secrets[1],
            "cookie": f"a=1; session={secrets[2]}",
            "x-goog-api-key": secrets[5],
        }
        reply = clients.http(relay.url, secrets[0]).post(
            "/v1/responses?api-version=1&key=query%2Fsecret-4", json={"input": "a"}, headers=headers
        )
        assert secrets[0] in reply.text
    upstream.tamper = lambda call, events: events
    clients.http(relay.url, "another").post("/v1/responses", json={"input": "a"})
    relay.stop()
    assert upstream.calls[0].request.headers["api-key"] == secrets[1]
    assert not re.search(rb"secret-\d|2:k6,", file.read_bytes())
    flows = read(file)
    first, second, third = (flow.request.headers["authorization"] for flow in flows)
    assert first == second != third
    assert flows[0].request.query["api-version"] == "1"
    assert flows[0].response.json()["error"]["message"].count("redacted-") == 5


def test_credentials_in_a_body_reach_no_recording_or_log(start, upstream, file):
    tool = {
        "type": "mcp",
        "authorization": "mcp-secret-1",
        "headers": {"X-Pass": "mcp-secret-2"},
        "server_url": "https://mcp.example/sse?token=mcp-secret-3",
    }
    body = {"input": "a", "tools": [tool], "api_key": "mcp-secret-4"}
    quoted = "mcp-secret-1 mcp-secret-2 mcp-secret-3 mcp-secret-4 team-secret-5"

    def echo_and_fail(call, events):
        events[0]["response"]["tools"] = [tool | {"authorization": "refreshed-secret-6"}]
        return failing(message=quoted)(call, events)

    upstream.tamper = echo_and_fail
    relay = start(relay_record=file, relay_credential_headers="X-Team")
    client = clients.http(relay.url)
    client.headers.update({"x-team": "team-secret-5", "x-bf-vk": "virtual-secret-7"})
    for fields in ({}, {"stream": True}, {"stream": True}):  # The last is a retry, and is stopped.
        client.post("/v1/responses", json=body | fields)
    quoted = quoted.removesuffix("team-secret-5")
    with clients.socket(relay.url) as connection:
        connection.send(json.dumps({"type": "response.create", **body}))
        clients.until_final(connection)
    relay.stop()
    assert [call.body["tools"] for call in upstream.calls] == [[tool]] * 3
    assert len(read(file)) == 4
    assert not re.findall(r"\w+-secret-\d", file.read_text("latin-1") + relay.log)


def test_a_file_cut_short_keeps_its_whole_flows_and_takes_more(record, start, file, confdir):
    record(relay_record=file)
    file.write_bytes(file.read_bytes()[:-50])
    status, output = run_mitmdump(confdir, "-r", file)
    assert (status, row(output, "turns"), "Traceback" in output) == (0, "2", False)
    Conversation(clients.http(start(relay_replay=file).url), stream=True).say("0" * 300)
    record(relay_record=file, turns=1)
    assert len(read(file)) == 3


@pytest.mark.parametrize("content", [None, b"", b"12: not a flow file\n", b"{broken"])
def test_a_bad_flow_file_gets_a_clear_error(confdir, file, content):
    if content is not None:
        file.write_bytes(content)
    runs = [run_mitmdump(confdir, "-r", file)]
    if content == b"{broken":
        runs += [run_mitmdump(confdir, relay_replay=file), run_mitmdump(confdir, relay_record=file)]
    for status, output in runs:
        assert (status, str(file) in output, "Traceback" in output) == (1, True, False), output
    for opening in (Player, Recorder) if content else (Player,):
        with pytest.raises(FlowFileError, match=file.name):
            opening(file)
    assert content is None or file.read_bytes() == content


def test_a_dry_run_answers_for_any_options(record, upstream, file, confdir):
    record(relay_record=file, fields={"store": False}, relay_store="always")
    upstream.__exit__()
    for options, deltas in [
        ({}, "0"),
        ({"relay_store": "always"}, "2"),
        ({"relay_store": "local", "relay_bridge": True}, "2"),
        ({"relay_store": "always", "relay_delta": False}, "0"),
    ]:
        status, output = run_mitmdump(confdir, "-r", file, **options)
        assert (status, row(output, "deltas"), row(output, "outcome: completed")) == (
            0,
            deltas,
            "3",
        )
    assert not list(confdir.glob("*.sqlite"))


@pytest.mark.parametrize("option", ["save_stream_file", "hardump"])
def test_a_dry_run_reads_plain_recordings(record, upstream, file, confdir, option):
    upstream.tamper = lambda call, events: [event | {"note": "cafe!"} for event in events]
    file = file.with_suffix(".har") if option == "hardump" else file
    record(scripts=(), **{option: file})
    if option == "hardump":  # As a browser would write it.
        file.write_text(file.read_text().replace("cafe!", "café"), "utf-8")
    assert row(run_mitmdump(confdir, "-r", file)[1], "deltas") == "2"


@pytest.mark.parametrize("option", ["save_stream_file", "hardump"])
def test_a_dry_run_says_when_streamed_bodies_are_missing(record, file, confdir, option):
    record(scripts=(), stream_large_bodies="400", turns=1, **{option: file})
    assert "lacks the streamed bodies of 1 flow" in run_mitmdump(confdir, "-r", file)[1]


@pytest.mark.parametrize("plain", [False, True])
def test_socket_turns_are_recorded_and_dry_run(start, file, confdir, plain):
    relay = start("-w", file, scripts=()) if plain else start(relay_record=file)
    with clients.socket(relay.url) as connection:
        talk = SocketConversation(connection, store=False)
        for text in "abc":
            talk.say(text)
    relay.stop()
    assert clients.KEY.encode() not in file.read_bytes() or plain
    output = run_mitmdump(confdir, "-r", file)[1]
    assert (row(output, "turns"), row(output, "deltas")) == ("3", "2")


@pytest.mark.parametrize("streamed", [False, True])
def test_an_agents_sdk_run_replays_offline(start, upstream, file, streamed):
    upstream.model = tool_loop(2, "tide", lambda step: {"harbour": "Dover" * step})
    recorder = start(relay_record=file)
    live = clients.run_agent(recorder.url, streamed)
    recorder.stop()
    upstream.__exit__()
    assert upstream.deltas == 2
    assert (
        clients.run_agent(start(relay_replay=file).url, streamed)
        == live
        == "Finished after 2 steps."
    )


def test_replay_keeps_order_and_explains_a_miss(start, upstream, file):
    recorder = start(relay_record=file)
    body = {"model": "m", "input": [{"role": "user", "content": "Hello", "id": "one"}]}
    recorded = [clients.http(recorder.url).post("/v1/responses", json=body).json() for _ in "12"]
    recorder.stop()
    client = clients.http(start(relay_replay=file).url, "another key")
    respelt = {"client_metadata": {"run": "2"}, "input": "Hello", "model": "m"}
    assert [client.post("/v1/responses", json=respelt).json() for _ in "123"] == [
        *recorded,
        recorded[1],
    ]
    miss = client.post("/v1/responses", json={"model": "m", "input": "Goodbye"})
    assert miss.status_code == 400
    assert miss.json()["error"]["message"].endswith(
        'flow 1 (POST /v1/responses). First difference: input[0].content[0].text is "Goodbye", '
        'recorded as "Hello".'
    )
    assert client.get("/v1/models").status_code == 400
    assert len(upstream.calls) == 2

"""Whatever is written as text comes back as it was."""

import gzip
import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mitmproxy.flow import Error
from mitmproxy.test import tflow
from mitmproxy.websocket import WebSocketMessage
from ruamel.yaml import YAML

from responses_relay import cli
from responses_relay.recording import files
from responses_relay.recording.turns import turns_in
from responses_relay.support import pacing
from tests.harness.processes import ROOT, SHARED
from tests.harness.text_form import assert_comes_back, essence, exchange, streamed, write
from tests.harness.upstream import called, result, said, thought, user

TRAPS = [
    *"\n\n\n\r\t \"'\\#:-|>{}[],&*!%@`?~$",
    *("\x00", "\x1b", "\x7f", "\x85", "\xa0", "\u2028", "\ufeff", "\ud83d", "é", "🌊"),
    *("null", "no", "1e3", "0x1F", "1_000", "2026-01-01", "---", "...", "<<", ": ", " #", "tide"),
    *("$user", "$assistant", "$json", "wire", "type", "- turn: 2  # recorded", "# end of turn"),
]
texts = st.lists(st.sampled_from(TRAPS) | st.characters(), max_size=6).map("".join)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=5,
)
objects = st.dictionaries(texts, values, max_size=2)
outputs = st.one_of(
    texts.map(said), texts.map(thought), texts.map(lambda text: called("look", at=text))
)


@st.composite
def conversations(draw):
    history, flows = [], []
    for _ in range(draw(st.integers(1, 3))):
        history = history[draw(st.sampled_from([0, 0, 1])) :]
        history += draw(st.lists(texts.map(user) | objects, min_size=1, max_size=2))
        labels = draw(st.dictionaries(st.sampled_from(["a", "b", "c", "$"]), st.booleans()))
        reply = draw(st.lists(outputs, max_size=2))
        got = streamed(reply)
        kind = draw(st.sampled_from(["stream", "cut", "odd", "whole"]))
        if kind == "cut":
            got = got[: draw(st.integers(1, len(got)))]
        elif kind == "odd":
            got.insert(1, draw(objects) | {"type": "keepalive"})
        elif kind == "whole":
            got = got[-1]["response"] | draw(objects)
        flows.append(exchange({**draw(objects), "input": history, "client_metadata": labels}, got))
        history += reply
    return flows


@settings(max_examples=80)
@given(conversations())
def test_any_conversation_comes_back_byte_for_byte(tmp_path, flows):
    assert_comes_back(tmp_path / "a.yaml", flows)


def test_a_very_long_line_comes_back_byte_for_byte(tmp_path):
    flow = exchange({"input": [user("é" * 2 * pacing.PIECE)]}, streamed([said("Noted.")]))
    assert_comes_back(tmp_path / "a.yaml", [flow])


@pytest.mark.parametrize("count", [79, 80, 81, 400])
def test_a_long_history_comes_back_byte_for_byte(tmp_path, count):
    history = [user(f"{number}\n" + "雪" * 500) for number in range(2 * count)]
    reply = streamed([said("Noted.")])
    flows = [exchange({"input": history[:length]}, reply) for length in (count, 2 * count)]
    assert_comes_back(tmp_path / "a.yaml", flows)


@settings(max_examples=40)
@given(st.binary(max_size=30) | texts.map(lambda text: text.encode(errors="replace")), texts)
def test_any_file_comes_back_byte_for_byte(tmp_path, data, text):
    stream = b"data: %b\r\n\r\n: %b" % (json.dumps({"a": text}).encode(), data)
    flows = [
        exchange(data, data, "/files"),
        exchange(b"{ }", stream, "/x"),
        exchange(data, b'{"a" :1}\n', "/x"),
    ]
    assert_comes_back(tmp_path / "a.yaml", flows)


def on_a_socket(*messages):
    flow = tflow.twebsocketflow()
    flow.request.path = "/v1/responses"
    flow.websocket.messages = [
        WebSocketMessage(1, index == 0, json.dumps(message).encode())
        for index, message in enumerate(messages)
    ]
    return flow


def test_a_whole_agents_traffic_comes_back(tmp_path):
    upload = b'--x\r\nContent-Disposition: form-data; name="file"\r\n\r\n\x89PNG\0\r\n--x--\r\n'
    unanswered = exchange({"input": "Hello?"}, {})
    unanswered.response = None
    unanswered.error = Error("Client disconnected.", unanswered.request.timestamp_start + 2.5)
    cut = exchange({"input": "Go on."}, streamed([said("One two three")])[:6])
    cut.error = Error("peer closed connection")
    cut.metadata["relay"] = {"outcome": "failed", "why": None}
    unkept = exchange({"input": "Again."}, {})
    unkept.response.raw_content = None
    socket = on_a_socket({"type": "response.create", "input": "Hi"}, *streamed([said("Hello.")]))
    socket.websocket.messages.append(WebSocketMessage(2, True, b"\xff\0", dropped=True))
    flows = [
        exchange(
            upload, {"id": "file_1"}, "/files", content_type="multipart/form-data; boundary=x"
        ),
        exchange({"input": ["a", "b"]}, {"data": [{"embedding": [0.1, -1e-07]}]}, "/embeddings"),
        exchange(b"", b"\x89PNG\0", "/files/file_1/content?x=1", "GET"),
        exchange({"input": "Hi"}, {"error": {"message": "Slow down."}}, status=429),
        exchange(b"", b"", "/files/file_1", "DELETE", 204),
        *(unanswered, cut, unkept, socket, on_a_socket()),
    ]
    assert_comes_back(tmp_path / "a.yaml", flows)
    back = list(files.read(tmp_path / "a.yaml"))[5]
    assert back.error.timestamp - back.request.timestamp_start == pytest.approx(2.5, abs=0.01)


SAMPLES = [*sorted((ROOT / "flows").glob("*.flows")), ROOT / "tests/fixtures/recording-1.flows"]


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda file: file.stem)
def test_each_sample_converts_both_ways(tmp_path, sample):
    assert cli.main(["convert", str(sample), str(tmp_path / "a.yaml")]) == 0
    assert cli.main(["convert", str(tmp_path / "a.yaml"), str(tmp_path / "a.flows")]) == 0
    back = files.read(tmp_path / "a.flows")
    assert list(map(essence, back)) == list(map(essence, files.read(sample)))


def test_format_1_stays_readable():
    old = ROOT / "tests" / "fixtures" / "recording-1.yaml"
    flows = files.read(old.with_suffix(".flows"))
    assert list(map(essence, files.read(old))) == list(map(essence, flows))


def job(prompt="Find the tide.", steps=5):
    history = [user(prompt)]
    for step in range(steps):
        call = called("look", at=f"Harbour {step}") | {"id": f"fc_{step}", "call_id": f"c{step}"}
        asked = {
            "model": "m",
            "instructions": "Be brief.\nBe right about the tide and wind.",
            "input": history,
        }
        echo = {"instructions": asked["instructions"]}
        events = streamed([call], f"resp_{step}")
        events[-1]["response"] = events[-1]["response"] | echo
        flow = exchange(asked, events)
        flow.request.timestamp_start = flow.request.timestamp_end = 100
        flow.response.timestamp_start = flow.response.timestamp_end = 101
        yield flow
        history += [call, result(call, f"High water {step}\nLow water {step}\n")]


def test_each_text_stands_once_in_plain_yaml(tmp_path):
    text = write(tmp_path / "a.yaml", job()).read_text()
    for once in ("Find the tide.", "Be brief.", "Harbour 0", "High water 0"):
        assert text.count(once) == 1
    assert "  - result: |\n      High water 0\n      Low water 0\n" in text
    turns = YAML(typ="safe", pure=True).load(text)["turns"]
    assert turns[0]["input"] == [{"user": "Find the tide."}]


def test_a_changed_prompt_changes_one_line(tmp_path):
    one = write(tmp_path / "a.yaml", job()).read_text().splitlines()
    other = write(tmp_path / "b.yaml", job("Find the wind.")).read_text().splitlines()
    changed = [new for old, new in zip(one, other, strict=True) if old != new]
    assert changed == ["  - user: Find the wind."]


def test_a_later_recorder_builds_on_the_turns_that_the_file_has(tmp_path):
    flows = list(job())
    for flow in flows:
        write(tmp_path / "a.yaml", [flow])
    assert (tmp_path / "a.yaml").read_text() == write(tmp_path / "b.yaml", flows).read_text()


def test_a_file_that_is_cut_anywhere_loses_only_its_last_turn(tmp_path):
    flows = list(job("Où?", 2))
    data = write(tmp_path / "a.yaml", flows).read_bytes()
    second = data.index(b"- turn: 2")
    lines = [index for index in range(second, len(data) - 1) if data[index] == 10]
    for end in (*range(second - 2, second + 24), *lines, *(one + 9 for one in lines)):
        (tmp_path / "a.yaml").write_bytes(data[:end])
        assert list(map(essence, files.read(tmp_path / "a.yaml"))) == [essence(flows[0])]
    for end in (5, data.index("ù".encode()) + 1, second + 3, lines[5]):
        (tmp_path / "a.yaml").write_bytes(data[:end])
        back = list(files.read(write(tmp_path / "a.yaml", flows[1:])))
        assert list(map(essence, back)) == list(map(essence, flows[end < second :]))


def replayed(flow):
    (turn,) = turns_in(flow)
    body = turn.parse_request().body
    return body, turn.status, turn.reply.events, turn.reply.whole, turn.reply.outcome


@pytest.mark.shared
@pytest.mark.parametrize(
    ("corpus", "path", "count"),
    [("responses", "/responses", 1052), ("chat", "/chat/completions", 25)],
)
def test_the_public_recordings_come_back_with_the_same_events(tmp_path, corpus, path, count):
    with gzip.open(SHARED / "data" / f"{corpus}.jsonl.gz") as lines:
        recorded = [one for line in lines for one in json.loads(line)["exchanges"]]
    flows = [
        exchange(one["request"], one["response"].encode(), path, status=one["status"])
        for one in recorded
    ]
    write(tmp_path / "first.flows", flows)
    for source, target in pairwise(("first.flows", "a.flows", "b.yaml", "c.flows")):
        assert cli.main(["convert", str(tmp_path / source), str(tmp_path / target)]) == 0
    back = list(map(replayed, files.read(tmp_path / "c.flows")))
    assert len(back) == count
    assert back == list(map(replayed, files.read(tmp_path / "a.flows")))

"""Whatever is written as text comes back as it was."""

import gzip
import json
import re
import shutil
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mitmproxy.flow import Error
from mitmproxy.test import tflow
from mitmproxy.websocket import WebSocketMessage
from ruamel.yaml import YAML

from responses_relay import cli
from responses_relay.launch.codex import listing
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
@pytest.mark.slow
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


FIXTURES = ROOT / "tests" / "fixtures"


@pytest.mark.parametrize("version", [1, 2])
def test_each_format_stays_readable(version):
    back = files.read(FIXTURES / f"recording-{version}.yaml")
    flows = files.read(FIXTURES / "recording-1.flows")
    assert list(map(essence, back)) == list(map(essence, flows))


def test_format_1_opens_with_all_its_headers_and_notes():
    flows = files.read(FIXTURES / "recording-1.flows")
    for back, flow in zip(files.read(FIXTURES / "recording-1.yaml"), flows, strict=True):
        assert sorted(back.request.headers.fields) == sorted(flow.request.headers.fields)
        assert (back.comment, back.metadata) == (flow.comment, flow.metadata)


def test_a_file_of_format_1_is_extended_in_format_1(tmp_path):
    file = shutil.copy(FIXTURES / "recording-1.yaml", tmp_path / "a.yaml")
    flows = list(job())
    assert list(map(essence, files.read(write(file, flows))))[5:] == list(map(essence, flows))
    assert "varying" not in file.read_text()


def test_only_the_headers_and_notes_that_are_read_again_are_kept(tmp_path):
    read = {"authorization": "Bearer redacted-0123456789abcdef", "x-mine": "redacted-" + "0" * 16}
    read |= {"thread-id": "t", "session_id": "s", "x-codex-parent-thread-id": "p"}
    read |= {"originator": "codex", "host": "upstream.example", "content-type": "application/json"}
    unread = {"user-agent": "Agents/Python", "x-stainless-os": "Linux", "accept": "*/*"}
    flows = [exchange({"input": "a"}, {}) for _ in range(2)]
    flows[0].request.headers.update(read | unread)
    unseen = {"why": "client left", "store": "never", "added_attempts": [{"input_tokens": 5}]}
    unseen |= {"truncated": True, "dialect": "chat", "served_by": "m", "service_tier": None}
    flows[0].metadata["relay"] = unseen | {"decision": "whole", "bytes_sent": 14}
    flows[1].metadata["relay"] = {"decision": "delta", "store": "client", "truncated": False}
    flows[0].comment, flows[1].comment = "Mine.", "relay: delta"
    first, second = files.read(write(tmp_path / "a.yaml", flows))
    assert dict(first.request.headers) == read | {"content-length": "14"}
    assert (first.comment, first.metadata) == ("Mine.", {"relay": unseen})
    assert (second.comment, second.metadata) == ("", {})


def test_a_replay_can_tell_that_run_asked_for_a_models_window(tmp_path):
    flow = exchange(b"", {"data": []}, "/models", "GET", user_agent=listing.user_agent("m"))
    (back,) = files.read(write(tmp_path / "a.yaml", [flow]))
    assert back.request.headers["user-agent"] == listing.user_agent("m")


def test_requests_that_were_sent_at_once_keep_their_order(tmp_path):
    flows = [exchange({"input": "a"}, {}) for _ in range(3)]
    for flow, start in zip(flows, (0.0003, 0.0001, 0.0002), strict=True):
        flow.request.timestamp_start = 1798185325 + start
    first, second, third = files.read(write(tmp_path / "a.yaml", flows))
    starts = [flow.request.timestamp_start for flow in (second, third, first)]
    assert starts[0] < starts[1] < starts[2]


AWKWARD = [
    *(" a\nb", "\na\nb\n", "\ta\n", "a\n\n", "a \nb", "a\n  b\n\n\nc", "\n", " a ", "a\r\nb"),
    *("a \n\xa0b", "\n\u3000a", "# a\n- b\n", 'It\'s "a\\b" 🌊', "a  b " * 30 + "c"),
]


def awkward_flows():
    replies = {text: {"output": [said(text) | {"id": "msg_1"}]} for text in AWKWARD}
    return [exchange({"input": [user(text)]}, reply) for text, reply in replies.items()]


def test_no_text_is_written_in_a_form_that_formatters_damage(tmp_path):
    text = write(tmp_path / "a.yaml", awkward_flows()).read_text()
    assert not re.search(r"\|[\d+]", text)
    assert "\xa0" not in text
    assert "\u3000" not in text


@pytest.mark.parametrize("formatter", ["prettier", "yamlfmt"])
def test_a_formatted_recording_is_the_same_and_can_be_extended(tmp_path, caplog, formatter):
    """Each fixture is a recording of `awkward_flows`, as that program has left it."""
    file = shutil.copy(FIXTURES / f"formatted-by-{formatter}.yaml", tmp_path / "a.yaml")
    flows = awkward_flows()
    back = files.read(write(file, flows))
    assert list(map(essence, back)) == list(map(essence, flows * 2))
    assert not caplog.text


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


def test_a_job_that_is_recorded_again_changes_one_more_line_of_each_turn(tmp_path):
    def lines(prompt, run):
        flows = list(job(prompt))
        for flow in flows:
            flow.request.timestamp_start += run
            flow.response.headers["x-request-id"] = f"req_{run}_{flow.id}"
            for message in (flow.request, flow.response):
                message.content = re.sub(
                    rb'"(fc_|resp_|c)(?=\d)', rb'"\1x%d' % run, message.content
                )
                message.content = message.content.replace(b'_tokens": 0', b'_tokens": %d' % run)
        return write(tmp_path / f"{run}.yaml", flows).read_text().splitlines()

    pairs = zip(lines("Find the tide.", 1), lines("Find the wind.", 2), strict=True)
    changed = [new.split(":")[0].strip() for old, new in pairs if old != new]
    assert changed == ["- user", *["varying"] * 5]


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

"""Recordings as git, hooks and other tools leave them."""

import base64
import gzip
import json

import brotli
import pytest
from mitmproxy import io

from responses_relay.recording import files
from responses_relay.recording.files import FlowFileError
from tests.harness.text_form import BASE, essence, exchange, streamed, write
from tests.harness.upstream import said

FLOWS = [exchange({"input": text}, streamed([said(text)])) for text in ("a\r\nb", "c")]
REPLY = json.dumps({"output": [said("Marée haute 🌊")]}, ensure_ascii=False).encode()
ZIPPED = gzip.compress(REPLY)


def essences(path):
    return list(map(essence, files.read(path)))


@pytest.mark.parametrize("name", ["a.flows", "a.yaml"])
@pytest.mark.parametrize(
    "change",
    [
        lambda data: data + b"\n",
        lambda data: data + b"\r\n\r\n",
        lambda data: data.rstrip(),
    ],
)
def test_white_space_at_the_end_changes_nothing(tmp_path, caplog, name, change):
    file = write(tmp_path / name, FLOWS)
    file.write_bytes(change(file.read_bytes()))
    assert essences(file) == list(map(essence, FLOWS))
    assert not caplog.text


@pytest.mark.parametrize("name", ["a.flows", "a.yaml"])
def test_a_recording_is_extended_after_a_final_newline(tmp_path, caplog, name):
    file = write(tmp_path / name, FLOWS[:1])
    file.write_bytes(file.read_bytes() + b"\n")
    assert essences(write(file, FLOWS[1:])) == list(map(essence, FLOWS))
    assert not caplog.text


def test_changed_line_ends_change_nothing_in_the_text_form(tmp_path, caplog):
    file = write(tmp_path / "a.yaml", FLOWS)
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert essences(file) == list(map(essence, FLOWS))
    assert not caplog.text


def test_a_flow_file_with_changed_line_ends_is_neither_read_nor_extended(tmp_path):
    file = write(tmp_path / "a.flows", FLOWS)
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    with pytest.raises(FlowFileError, match=r"put `\*.flows binary` in .gitattributes"):
        essences(file)
    with pytest.raises(FlowFileError, match="autocrlf"):
        write(file, FLOWS)


def test_a_flow_file_that_has_lost_bytes_names_the_likely_cause(tmp_path):
    file = write(tmp_path / "a.flows", [exchange(b"a\r\nb", b"", "/files"), *FLOWS])
    file.write_bytes(file.read_bytes().replace(b"\r\n", b"\n"))
    with pytest.raises(FlowFileError, match=r"If git or a hook has changed it"):
        essences(file)


def test_git_takes_a_flow_file_for_binary_and_mitmproxy_reads_it(tmp_path):
    file = write(tmp_path / "a.flows", FLOWS)
    assert b"\0" in file.read_bytes()[:100]
    assert [flow.comment for flow in io.read_flows_from_paths([file])] == ["", ""]


def entry(content, url=f"{BASE}/responses", **headers):
    headers = {"content_type": "application/json"} | headers
    listed = [{"name": name.replace("_", "-"), "value": headers[name]} for name in headers]
    request = {"method": "POST", "url": url, "httpVersion": "HTTP/1.1", "headers": []}
    return {
        "startedDateTime": "2026-01-01T00:00:00Z",
        "time": 1,
        "request": request | {"postData": {"text": '{"input": "Marée?"}'}},
        "response": {"status": 200, "httpVersion": "", "headers": listed, "content": content},
    }


def read_har(tmp_path, *entries):
    (tmp_path / "a.har").write_text("\n" + json.dumps({"log": {"entries": entries}}), "utf-8-sig")
    return list(files.read(tmp_path / "a.har"))


def in_base64(data):
    return base64.b64encode(data).decode()


def chunks(spell, data=ZIPPED):
    return json.dumps([spell(data[:9]), spell(data[9:])])


@pytest.mark.parametrize(
    ("content", "coding"),
    [
        ({"text": REPLY.decode()}, "gzip"),
        ({"text": REPLY.decode()}, "identity"),
        ({"text": in_base64(REPLY), "encoding": "base64"}, "gzip"),
        ({"text": in_base64(ZIPPED), "encoding": "base64"}, "gzip"),
        ({"text": chunks(bytes.hex)}, "gzip"),
        ({"text": chunks(bytes.hex)}, "identity"),
        ({"text": chunks(bytes.hex), "_isBinary": True}, "gzip"),
        ({"text": REPLY.hex(), "_isBinary": True}, "identity"),
        ({"text": chunks(in_base64), "encoding": "base64"}, "gzip"),
        ({"text": chunks(in_base64, brotli.compress(REPLY)), "encoding": "base64"}, "br"),
    ],
)
def test_a_hars_body_is_read_however_its_tool_kept_it(tmp_path, caplog, content, coding):
    (flow,) = read_har(tmp_path, entry(content, content_encoding=coding))
    assert (flow.request.json(), flow.response.content) == ({"input": "Marée?"}, REPLY)
    assert not caplog.text


@pytest.mark.parametrize(
    "content",
    [
        {"text": chunks(bytes.hex, ZIPPED[:-20])},
        {"text": "not base64!", "encoding": "base64"},
        {"text": in_base64(ZIPPED[:-20]), "encoding": "base64"},
        {"text": ZIPPED.decode(errors="replace")},
        {"text": "abc", "encoding": "unheard-of"},
        {"text": ["abc"]},
        {"text": ZIPPED.hex()},
        {"text": '["data: {}", "data: {}"]'},
        {"size": 900},
    ],
)
def test_a_hars_body_that_cannot_be_decoded_is_named(tmp_path, caplog, content):
    flows = read_har(tmp_path, entry({"text": "{}"}), entry(content, content_encoding="gzip"))
    assert [flow.response.raw_content for flow in flows] == [b"{}", None]
    assert "the body of the response in entry 2 cannot be decoded" in caplog.text


def test_a_hars_other_entries_cost_only_themselves(tmp_path, caplog):
    unsent = [entry({}, url) for url in ("data:image/png;base64,AAAA", "blob:x", "about:blank")]
    form = entry({})
    form["request"]["postData"] = {"params": []}
    flows = read_har(tmp_path, *unsent, {"request": 3}, form, entry({"text": "{}"}))
    assert [flow.response.content for flow in flows] == [b"", b"{}"]
    assert caplog.messages == [
        f"relay: in {tmp_path}/a.har, entry 4 cannot be read, and is left out."
    ]

import json
import sys

import pytest
from mitmproxy import http, io
from mitmproxy.test import tflow

from responses_relay.recording import files
from responses_relay.recording.recorder import Recorder
from tests.harness.hooks import hooks, request
from tests.harness.upstream import JSON


@pytest.mark.slow
def test_large_flows_are_recorded_in_order_and_as_they_were(tmp_path, capsys, monkeypatch):
    recorder, sizes = Recorder(tmp_path / "a.flows"), [1, 21_000_000, 2, 300_000, 3]
    for size in sizes:
        body = json.dumps({"input": "." * size + " sk-0123456789"})
        asked = request("POST", "https://a.example/responses", body, authorization="sk-0123456789")
        flow = tflow.tflow(req=asked)
        recorder.add(flow, 10**8)
        flow.request.content = b"changed later"
    recorder.close()
    flows = io.read_flows_from_paths([recorder.path])
    assert [flow.request.json()["input"].count(".") for flow in flows] == sizes
    assert b"sk-0123456789" not in recorder.path.read_bytes()

    for terminal in (False, True):  # Only a terminal is shown the progress of reading it.
        monkeypatch.setattr(sys.stderr, "isatty", terminal.__bool__)
        assert len(list(files.read(recorder.path))) == len(sizes)
        assert ("reading a.flows (21 MB): 100%" in capsys.readouterr().err) == terminal


def test_a_recording_and_its_folders_are_made_at_the_first_flow(tmp_path):
    recorder = Recorder(tmp_path / "new" / "a.flows")
    assert not list(tmp_path.iterdir())
    recorder.add(tflow.tflow(), 10**8)
    assert recorder.path.stat().st_mode & 0o777 == 0o600
    recorder.close()
    assert len(list(files.read(recorder.path))) == 1


def test_a_file_that_takes_the_name_before_the_first_flow_is_left_alone(tmp_path, caplog):
    recorder = Recorder(tmp_path / "a.flows")
    recorder.path.write_text("Mine.")
    recorder.add(tflow.tflow(), 10**8)
    recorder.add(tflow.tflow(), 10**8)
    assert recorder.path.read_text() == "Mine."
    assert caplog.text.count("flows are not being recorded") == 1
    recorder.path.unlink()
    recorder.add(tflow.tflow(), 10**8)
    recorder.close()
    assert len(list(files.read(recorder.path))) == 1


async def test_a_kept_response_holds_no_credential_that_it_echoed():
    url, tools = "https://a.example/responses", [{"type": "mcp", "authorization": "mcp-secret-1"}]
    echo = json.dumps({"id": "r", "status": "completed", "output": [], "tools": tools})
    with hooks(relay_store="local", relay_state="memory") as relay:
        asked = request("POST", url, json.dumps({"input": "a", "tools": tools}))
        _, _, shown = await relay.send(asked, http.Response.make(200, echo, JSON))
        _, _, kept = await relay.send(request("GET", f"{url}/r"))
    assert json.loads(shown)["tools"] == tools
    assert json.loads(kept)["tools"] == [{"type": "mcp", "authorization": "redacted"}]

import json

import pytest
from mitmproxy import http

from responses_relay import cli
from tests.harness.hooks import hooks, request
from tests.harness.processes import ROOT
from tests.harness.text_form import exchange, write
from tests.harness.upstream import JSON, SSE, called, result, said, sse, thought, user

LONG = "A" * 200_000


async def record(file, key):
    """The same traffic each time, under new ids."""
    call = called("tide", harbour="Dover")
    tools = [{"type": "mcp", "server_url": f"https://a.example/?key={key}"}]
    history = [user(f"Café?\n\x1b[2J{LONG} {key}")]
    with hooks(relay_record=str(file)) as relay:
        for output in ([thought(), call], [said("At 6:40.")]):
            body = json.dumps({"model": "m", "input": history, "tools": tools, "stream": True})
            asked = request("POST", "https://a.example/v1/responses", body, authorization=key)
            response = {"id": output[0]["id"], "status": "completed", "output": output}
            stream = b"".join(sse([{"type": "response.completed", "response": response}]))
            await relay.send(asked, http.Response.make(200, stream, SSE))
            history += [*output, result(call, "06:40")]


async def test_the_same_traffic_is_shown_the_same_and_whole(tmp_path, capsys):
    shown = set()
    for key in ("sk-first-0123", "sk-second-0123"):
        await record(tmp_path / key, key)
        capsys.readouterr()
        assert cli.main(["show", str(tmp_path / key)]) == 0
        shown.add(capsys.readouterr().out.replace(LONG, "LONG"))
    (text,) = shown
    assert text.endswith(
        """\
[user]
    Café?
    \\x1b[2JLONG <credential>
--- reply #1: completed
[reasoning]
    Thinking.
    encrypted_content: (encrypted)
[function_call tide #2]
    {"harbour": "Dover"}

=== flow 2: POST /v1/responses
(3 items as above)
[function_call_output #2]
    06:40
--- reply #3: completed
[assistant]
    At 6:40.

"""
    )


@pytest.mark.parametrize(
    ("sample", "expected"),
    [
        ("flows/terminal-failure.flows", "[error upstream_error]\n    No model can take this job."),
        ("flows/llama-server.flows", "[assistant]\n    The capital of Spain is Madrid."),
        ("flows/cut-stream.flows", ": interrupted"),
        ("tests/fixtures/recording-1.flows", "[user]\n    On a socket."),
    ],
)
def test_failures_chat_and_sockets_are_shown(capsys, sample, expected):
    assert cli.main(["show", str(ROOT / sample)]) == 0
    assert expected in capsys.readouterr().out


def test_show_leaves_out_the_times_and_signatures_that_diff_does(tmp_path, capsys):
    shown = set()
    for run in (1, 2):
        made = {"id": f"file-{run}", "expires_at": run, "signature": f"s{run}", "bytes": 77}
        upload = exchange(b"Tides.", b"", "/files")
        upload.response = http.Response.make(200, json.dumps(made), JSON)
        assert cli.main(["show", str(write(tmp_path / f"{run}.flows", [upload]))]) == 0
        shown.add(capsys.readouterr().out)
    (text,) = shown
    assert '"bytes": 77' in text


@pytest.mark.parametrize("content", [None, b"", b"not flows"])
def test_a_bad_file_gets_one_line(tmp_path, capsys, content):
    if content is not None:
        (tmp_path / "a.flows").write_bytes(content)
    assert cli.main(["show", str(tmp_path / "a.flows")]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "a.flows" in line

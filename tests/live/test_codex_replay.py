"""A job of the real Codex CLI, recorded in one place and replayed in another."""

import json
import re
import subprocess

import pytest

from tests.harness.hooks import pieces
from tests.harness.processes import CODEX_CONFIG, environment, tool
from tests.harness.upstream import called, said, thought

pytestmark = pytest.mark.codex


def codex(url, home, directory, zone, sockets, model):
    for folder in (home, directory):
        folder.mkdir(parents=True, exist_ok=True)
    (directory / "AGENTS.md").write_text("Be brief.")
    provider = f'base_url = "{url}/v1"\nsupports_websockets = {str(sockets).lower()}\n'
    (home / "config.toml").write_text(CODEX_CONFIG + provider)
    done = subprocess.run(
        [
            tool("codex"),
            "exec",
            "--skip-git-repo-check",
            "-s",
            "workspace-write",
            "-m",
            model,
            "Go",
        ],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=150,
        cwd=directory,
        env=environment(HOME=str(home), CODEX_HOME=str(home), RELAY_KEY="sk-fake", TZ=zone),
    )
    assert (done.returncode, done.stdout.strip()) == (0, "Written."), done.stderr


def custom(name, text, **fields):
    return {
        "type": "custom_tool_call",
        "id": "ctc_1",
        "call_id": "c",
        "name": name,
        "input": text,
    } | fields


def job(directory, model):
    """It writes by absolute paths, also through a command that it has left running."""
    command = {"cmd": f"pwd; echo one > {directory}/one.txt", "workdir": str(directory)}
    patch = f"*** Begin Patch\n*** Add File: {directory}/two.txt\n+two\n*** End Patch"

    def answer(context):
        done = [item["output"] for item in context if item.get("type", "").endswith("_output")]
        if model != "gpt-5.5":
            script = f"text(await tools.exec_command({json.dumps(command)}))"
            return [said("Written.") if done else custom("exec", script, namespace="functions")]
        match len(done):
            case 0:
                return [thought(), called("exec_command", **command)]
            case 1:
                return [custom("apply_patch", patch)]
            case 2:
                waiting = "read word; echo $word > three.txt"
                return [called("exec_command", cmd=waiting, tty=True, yield_time_ms=250)]
            case 3:
                session = int(re.search(r"session ID (\d+)", done[-1])[1])
                return [
                    called("write_stdin", session_id=session, chars="three\n", yield_time_ms=9000)
                ]
        return [said("Written.")]

    return answer


def in_pieces(call, events):
    for event in events:
        item = event.get("item", {})
        if event["type"] == "response.output_item.done" and "arguments" in item:
            delta = {"type": "response.function_call_arguments.delta", "item_id": item["id"]}
            yield from (delta | {"delta": piece} for piece in pieces(item["arguments"], 7))
        yield event


@pytest.mark.parametrize(
    ("transport", "model"),
    [("http", "gpt-5.5"), ("socket", "gpt-5.5"), ("bridge", "gpt-5.5"), ("socket", "gpt-5.6-sol")],
)
def test_a_job_replays_elsewhere_on_another_day(start, upstream, tmp_path, transport, model):
    file, first, second = tmp_path / "job.flows", tmp_path / "first", tmp_path / "a/longer/second"
    upstream.model = job(first, model)
    upstream.tamper = lambda call, events: list(in_pieces(call, events))
    relay = start(relay_record=file, relay_bridge=transport == "bridge")
    # These two zones are 26 hours apart, so they never share a date.
    codex(relay.url, tmp_path / "home", first, "Etc/GMT+12", transport == "socket", model)
    relay.stop()
    upstream.__exit__()
    assert bool(upstream.calls[-1].socket) == (transport != "http")
    written = {path.name: path.read_text() for path in first.glob("*.txt")}
    assert len(written) == (3 if model == "gpt-5.5" else 1)
    for name in written:
        (first / name).unlink()

    relay = start(relay_replay=file)
    codex(relay.url, tmp_path / "other-home", second, "Etc/GMT-14", transport == "socket", model)
    assert {path.name: path.read_text() for path in second.glob("*.txt")} == written
    assert not list(first.glob("*.txt"))

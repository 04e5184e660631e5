"""A Codex job under `run`, as real Phoenix shows it.

Exits with 1 unless it is one session, with the turns and tokens of the usage file, and no text.
Phoenix's gRPC port listens on every interface, so this runs only in a network that has just
loopback, which `just phoenix` makes.
"""

import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx2

from benchmarks import rig, servers
from tests.harness import noted, processes
from tests.harness.upstream import Upstream, tool_loop

STEPS = 3
JOB = "Read the tide tables of Dover."
SETTINGS = {
    "PHOENIX_HOST": "127.0.0.1",
    "PHOENIX_ALLOWED_SANDBOX_PROVIDERS": "NONE",
    "PHOENIX_DISABLE_AGENT_ASSISTANT": "true",
    "PHOENIX_TELEMETRY_ENABLED": "false",
    "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
    "PHOENIX_ENABLE_MCP_SERVER": "false",
}
SESSIONS = """{ projects { edges { node { sessions(first: 9) { edges { node {
    sessionId numTraces tokenUsage { prompt completion }
    costDetailSummaryEntries { tokenType value { tokens } }
} } } } } } }"""


@contextmanager
def phoenix(home: Path) -> Iterator[httpx2.Client]:
    port = processes.free_port()
    own = {"HOME": str(home), "PHOENIX_WORKING_DIR": str(home), "PHOENIX_PORT": str(port)}
    command = [servers.TOOLS / "phoenix/bin/phoenix", "serve"]
    with (
        processes.Process(command, processes.environment(**SETTINGS, **own), cwd=home) as running,
        httpx2.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as client,
    ):
        running.until(lambda: processes.listens(port), 400)
        yield client


def with_details(call: Any, events: list[Any]) -> list[Any]:
    usage = events[-1]["response"]["usage"]
    usage["input_tokens_details"] = {"cached_tokens": usage["input_tokens"] // 2}
    usage["output_tokens_details"] = {"reasoning_tokens": usage["output_tokens"] // 2}
    return events


def run_codex(upstream: str, collector: str, home: Path) -> None:
    (home / "config.toml").write_text(f'{processes.CODEX_CONFIG}base_url = "{upstream}/v1"\n')
    settings = {"confdir": home, "relay_otel": True, "relay_usage": home / "usage.sqlite"}
    command = [str(processes.BIN / "responses-relay"), "run", *processes.settings(settings), "--"]
    command += [processes.tool("codex"), "exec", "--skip-git-repo-check", "-s", "read-only", JOB]
    env = processes.environment(
        HOME=str(home),
        CODEX_HOME=str(home),
        RELAY_KEY="sk-fake-codex-key",
        OTEL_EXPORTER_OTLP_ENDPOINT=collector,
    )
    subprocess.run(command, stdin=subprocess.DEVNULL, cwd=home, env=env, timeout=300, check=True)


def sessions_in(client: httpx2.Client) -> list[Any]:
    reply = client.post("/graphql", json={"query": SESSIONS}).json()
    assert "errors" not in reply, reply
    projects = [edge["node"] for edge in reply["data"]["projects"]["edges"]]
    return [edge["node"] for project in projects for edge in project["sessions"]["edges"]]


def figures_in(client: httpx2.Client) -> dict[str, object]:
    sessions = sessions_in(client)
    if len(sessions) != 1:
        return {}
    (session,) = sessions
    parts = {
        one["tokenType"]: one["value"]["tokens"] for one in session["costDetailSummaryEntries"]
    }
    return {
        "key": session["sessionId"],
        "turns": len(client.get("/v1/projects/default/spans").json()["data"]),
        "input_tokens": session["tokenUsage"]["prompt"],
        "cached_tokens": parts.get("cache_read"),
        "output_tokens": session["tokenUsage"]["completion"],
        "reasoning_tokens": parts.get("reasoning"),
    }


def main() -> int:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("This network has more than loopback. Use `just phoenix`.")
    with TemporaryDirectory() as folder, Upstream() as upstream, phoenix(Path(folder)) as client:
        upstream.model = tool_loop(STEPS)
        upstream.tamper = with_details
        run_codex(upstream.url, str(client.base_url), Path(folder))
        (run,) = noted.rows_of(Path(folder, "usage.sqlite"), "--by", "run").values()
        for _ in range(30):  # Phoenix stores and prices spans some time after it has taken them.
            shown = figures_in(client)
            agrees = bool(shown) and shown.items() <= run.items()
            if agrees:
                break
            time.sleep(1)
        spans = client.get("/v1/projects/default/spans").text
    rig.table(
        ["", "Usage file", "Phoenix"], [[key, str(run[key]), str(shown[key])] for key in shown]
    )
    has_text = any(text in spans for text in ("Dover", "echo step", "Finished", "sk-fake"))
    return int(has_text or not agrees or run["turns"] != STEPS + 1)


if __name__ == "__main__":
    sys.exit(main())

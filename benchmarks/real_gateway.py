"""Real Codex on real LiteLLM, and the SDK on real OGX: directly, and then through `run`.

Behind each stands a scripted chat server. Exits with 1 unless the model sees the same both ways.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks import rig, servers
from benchmarks.servers import Server
from tests.harness import chat, processes
from tests.harness.server import Reply
from tests.harness.upstream import SSE, json_reply

_VOLATILE = re.compile(r"(Chunk ID|Wall time): [\w.]+")
_MODELS = {"total_slots": 1, "object": "list", "data": [{"id": "smol", "object": "model"}]}


@dataclass(frozen=True)
class Job:
    label: str
    thinks_at: Callable[[int], bool]
    refuses: bool = False


JOBS = (
    Job("Reasons on some steps", lambda step: step > 0 and step % 5 != 0),
    Job("Reasons from the first step", lambda step: True),
    Job("Never reasons", lambda step: False),
    Job("Answers 400", lambda step: False, refuses=True),
)


class Model(chat.ChatServer):
    """It runs one command at each step, and counts a token for every four bytes of its prompt."""

    def __init__(self, steps: int) -> None:
        super().__init__()
        self.job = JOBS[0]
        self.prompts: list[str] = []
        self._steps = steps

    def respond(self, request: Any) -> Any:
        if request.method != "POST":
            return json_reply(200, _MODELS)
        body = json.loads(request.raw)
        prompt = _VOLATILE.sub("", json.dumps([body["messages"], body.get("tools")]))
        self.prompts.append(prompt)
        if self.job.refuses:
            return json_reply(400, {"error": {"message": "No such tool."}})
        step = sum(message["role"] == "tool" for message in body["messages"])
        message: dict[str, Any] = {"content": f"Finished after {step} steps."}
        finish = "stop"
        if step < self._steps:
            call = chat.call("exec_command", cmd=f"echo step {step}") | {"id": f"call_{step}"}
            message = {"tool_calls": [call]}
            finish = "tool_calls"
        if self.job.thinks_at(step):
            message["reasoning_content"] = f"Step {step} comes next."
        asked = len(prompt) // 4
        usage = {"prompt_tokens": asked, "completion_tokens": 9, "total_tokens": asked + 9}
        chunks = [*chat.chunks_of(message, finish), chat.chunk() | {"choices": [], "usage": usage}]
        chunks = [chunk | {"id": f"chatcmpl-{len(self.prompts)}"} for chunk in chunks]
        return Reply(200, SSE, [*map(chat.sse, chunks), chat.DONE])


def run_job(server: Server, home: Path, *before: object) -> str:
    """What the client printed. OGX refuses Codex's tools, so there the client is the SDK."""
    shutil.rmtree(home, ignore_errors=True)
    home.mkdir()
    env = processes.environment(HOME=str(home))
    if server.model.startswith("llama/"):
        command = [sys.executable, str(Path(__file__).with_name("sdk_job.py")), server.model]
        env |= {"OPENAI_BASE_URL": f"{server.url}/v1", "OPENAI_API_KEY": "sk-fake"}
    else:
        provider = f'base_url = "{server.url}/v1"\n'
        (home / "config.toml").write_text(processes.CODEX_CONFIG + provider)
        command = [processes.tool("codex"), "exec", "--skip-git-repo-check", "-s", "read-only"]
        command += ["-m", server.model, "Do the job."]
        env |= {"CODEX_HOME": str(home), "RELAY_KEY": servers.LITELLM_KEY}
    done = subprocess.run(
        [*map(str, before), *command],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=500,
        cwd=home,
        env=env,
    )
    return done.stdout


def compare(name: str, server: Server, model: Model, home: Path) -> rig.Result:
    model.prompts = []
    direct_output = run_job(server, home)
    direct = model.prompts
    model.prompts = []
    output = run_job(server, home, processes.BIN / "responses-relay", "run", "--")
    log = Path(re.findall(r"relay: log in (.*)", output)[0]).read_text()
    lines = re.findall(r"relay: ((?:whole|delta|retry stopped).*)", log)
    extra = sum("extra model call" in line for line in lines)
    different = [prompt for prompt in model.prompts if prompt not in direct]
    deltas = [number for number, line in enumerate(lines, 1) if line.startswith("delta")]
    ending = "Finished after"
    if model.job.refuses:
        ending = "No such tool."
    passed = (
        ending in direct_output
        and ending in output
        and set(direct) <= set(model.prompts)
        and len(model.prompts) == len(direct) + extra
        # Only a first delta, which finds that there is no echo, may have lost something.
        and len(different) <= model.job.thinks_at(0)
    )
    if not passed:
        print(direct_output[-1500:], output[-1500:], log[-3000:], sep="\n")
    delta_cell = str(len(deltas))
    if deltas:
        delta_cell += f", from turn {deltas[0]}"
    counts = (len(direct), len(model.prompts), extra, len(different))
    return rig.Result(passed, [name, model.job.label, *map(str, counts), delta_cell])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=30)
    steps = parser.parse_args().steps
    results = []
    with (
        TemporaryDirectory() as folder,
        Model(steps) as model,
        servers.litellm(model.url, "deepseek/m") as litellm,
        servers.ogx(model.url) as ogx,
    ):
        for name, server in (("Codex on LiteLLM", litellm), ("The SDK on OGX", ogx)):
            for job in JOBS:
                model.job = job
                results.append(compare(name, server, model, Path(folder, "home")))
    header = ["", "Model", "Calls directly", "Through `run`", "Logged as extra"]
    return rig.report([*header, "Unlike any direct one", "Deltas"], results)


if __name__ == "__main__":
    sys.exit(main())

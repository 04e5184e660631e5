"""Real LangChain, Codex and the SDK on real OGX and LiteLLM: directly, and then through `run`.

Behind each server stands a scripted model. Exits with 1 unless the model gets the same prompts both
ways, each mail is sent once, and deltas flow to a server only once `check` has listed it.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import rig, servers
from benchmarks.gateway_backends import Mailer, Model
from benchmarks.servers import Server
from tests.harness import processes

_RELAY = str(processes.BIN / "responses-relay")
_HERE = Path(__file__).parent


@dataclass(frozen=True)
class Job:
    label: str
    server: Server
    command: list[str]
    thinks_at: Callable[[int], bool] = lambda step: False
    refuses: bool = False
    mails: int = 0
    options: tuple[str, ...] = ()
    """For `--set`. Deltas are expected only with some."""


@dataclass(frozen=True)
class Run:
    output: str
    prompts: list[str]
    mails: int


class Lab:
    """Runs commands against the servers, each in a new home."""

    def __init__(self, model: Model, mailer: Mailer, home: Path) -> None:
        self._model = model
        self._mailer = mailer
        self._home = home

    def run(self, job: Job, *before: str) -> Run:
        home = self._home
        shutil.rmtree(home, ignore_errors=True)
        home.mkdir()
        base_url = f"{job.server.url}/v1"
        (home / "config.toml").write_text(f'{processes.CODEX_CONFIG}base_url = "{base_url}"\n')
        keys = dict.fromkeys(("OPENAI_API_KEY", "RELAY_KEY"), servers.LITELLM_KEY)
        homes = dict.fromkeys(("HOME", "CODEX_HOME"), str(home))
        self._model.thinks_at = job.thinks_at
        self._model.refuses = job.refuses
        self._model.prompts = []
        self._mailer.mails = 0
        done = subprocess.run(
            [*before, *job.command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=500,
            cwd=home,
            env=processes.environment(
                OPENAI_BASE_URL=base_url, LANGSMITH_TRACING="false", **keys, **homes
            ),
        )
        return Run(done.stdout, self._model.prompts, self._mailer.mails)

    def compare(self, job: Job) -> rig.Result:
        direct = self.run(job)
        relayed = self.run(job, _RELAY, "run", *(f"--set={one}" for one in job.options), "--")
        log = Path(re.findall(r"relay: log in (.*)", relayed.output)[0]).read_text()
        deltas = len(re.findall(r"relay: delta", log))
        same = sum(map(str.__eq__, direct.prompts, relayed.prompts))
        ending = "No such tool." if job.refuses else "Finished after"
        passed = (
            ending in direct.output
            and ending in relayed.output
            and relayed.prompts == direct.prompts
            and relayed.mails == direct.mails == job.mails
            and bool(deltas) == bool(job.options)
        )
        if not passed:
            print(job.label, direct.output[-1500:], relayed.output[-1500:], log[-2000:], sep="\n")
        counts = (len(direct.prompts), len(relayed.prompts), same, relayed.mails, deltas)
        return rig.Result(passed, [job.label, *map(str, counts)])

    def check(self, server: Server) -> dict[str, object]:
        command = [_RELAY, "check", f"{server.url}/v1", "--model", server.model, "--json"]
        output = self.run(Job("check", server, command)).output
        found: dict[str, object] = json.loads(output[output.index("{") :])
        return found


def jobs(ogx: Server, litellm: Server, mailer: Mailer, listing: str) -> Iterator[Job]:
    """OGX refuses Codex's tools, so only LiteLLM gets Codex."""
    langchain = [str(servers.TOOLS / "langchain/bin/python"), str(_HERE / "langchain_job.py")]
    sdk = [sys.executable, str(_HERE / "sdk_job.py")]
    codex = [processes.tool("codex"), "exec", "--skip-git-repo-check", "-s", "read-only"]
    codex += ["-m", litellm.model, "Do the job."]
    for name, server, url in (("OGX", ogx, mailer.url), ("LiteLLM", litellm, "litellm_proxy")):
        mcp = {
            "type": "mcp",
            "server_label": "mail",
            "server_url": url,
            "require_approval": "never",
        }
        agent = [*langchain, server.model]
        yield Job(f"LangChain on {name}", server, agent)
        yield Job("The same, with a hosted MCP tool", server, [*agent, json.dumps(mcp)], mails=1)
    yield Job("The SDK on OGX, with `store: false`", ogx, [*sdk, ogx.model])
    yield Job("Codex on LiteLLM", litellm, codex)
    yield Job("The same, if the model reasons", litellm, codex, thinks_at=lambda step: True)
    yield Job("The same, if the model answers 400", litellm, codex, refuses=True)
    yield Job("Codex on LiteLLM, as `check` lists it", litellm, codex, options=(listing,))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=30)
    with (
        TemporaryDirectory() as folder,
        Model(parser.parse_args().steps) as model,
        Mailer() as mailer,
        servers.litellm(model.url, "deepseek/m", mcp_url=mailer.url) as litellm,
        servers.ogx(model.url) as ogx,
    ):
        lab = Lab(model, mailer, Path(folder, "home"))
        of_ogx, of_litellm = lab.check(ogx), lab.check(litellm)
        print(f"`check` calls OGX {of_ogx['history']}, and offers {of_ogx['options']}.")
        print(f"For LiteLLM it offers {of_litellm['options']}.\n")
        listing = f"relay_delta_hosts={litellm.url.removeprefix('http://')}/{litellm.model}"
        is_as_known = of_ogx["history"] == "partial" and listing in str(of_litellm["options"])
        results = list(map(lab.compare, jobs(ogx, litellm, mailer, listing)))
    header = ["", "Calls directly", "Through `run`", "The same prompt", "Mails", "Deltas"]
    return rig.report(header, results) or int(not is_as_known)


if __name__ == "__main__":
    sys.exit(main())

"""`usage` on what the real Codex CLI did, against the stand-in upstream."""

import json
import re
import subprocess
from collections import Counter

import pytest

from tests.cli import PROGRAM
from tests.cli.test_run_codex import EXEC, codex_home
from tests.harness.caching import PromptCache
from tests.harness.noted import printed, rows_of, run_of
from tests.harness.upstream import called, said

pytestmark = pytest.mark.codex

COMMANDS = ["seq 100000 104000", *["ls sequoia"] * 5]
# The second turn of a thread, with another effort, has a prompt that the cache does not know.
JOB = '"$@" "Find the sequoia." && "$@" -c model_reasoning_effort=low resume --last "Go on."'


def wasteful(context):
    done = sum(item.get("type") == "function_call_output" for item in context)
    if done < len(COMMANDS):
        return [called("exec_command", cmd=COMMANDS[done])]
    return [said("There is no sequoia.")]


def shares(sources):
    tokens = Counter({(one["kind"], one["name"]): one["input_tokens"] for one in sources})
    return {key: count / tokens.total() for key, count in tokens.items()}


@pytest.mark.parametrize("sockets", ["false", "true"])
def test_usage_names_a_loop_a_large_output_and_a_changed_prompt(user, upstream, sockets):
    upstream.model = wasteful
    variables = codex_home(user, upstream, more=f"supports_websockets = {sockets}\n")
    variables |= {"XDG_STATE_HOME": str(user.folder), "OPENAI_BASE_URL": f"{upstream.url}/v1"}
    file = user.folder / "responses-relay" / "usage.sqlite"
    upstream.tamper = PromptCache().tamper
    words = ["--", "sh", "-c", JOB, "sh", *EXEC]
    done = user.run(*words, env=variables)
    assert done.returncode == 0, done.stderr

    text = printed("--file", file, "last")
    thread = re.search(r"session id: (\S+)", done.stderr)[1]
    assert text.startswith(re.search(r"relay: (run \S+)", done.stderr)[1])
    assert f"conversations\n  {thread}  gpt-5.5" in text
    assert re.search(r"loop from turn \d, \$0\.\d+: the same call to exec_command", text), text
    assert re.search(r"item \d+ in turn \d, \$0\.\d+: exec_command, about [\d,]{5}", text), text
    assert re.search(r"turn \d+, \$0\.\d+: setting \(reasoning.effort changed\)", text), text
    assert b"sequoia" not in b"".join(one.read_bytes() for one in file.parent.iterdir())

    upstream.tamper = PromptCache().tamper
    recording = user.folder / "job.flows"
    assert user.run("--record", recording, *words, env=variables).returncode == 0
    report = subprocess.check_output([*PROGRAM, "report", "--json", recording])
    (reported,) = json.loads(report)["conversations"]
    noted = run_of(file, "last")
    assert shares(noted["sources"]) == pytest.approx(shares(reported["sources"]), abs=0.001)
    assert noted["total"]["cost"] == pytest.approx(reported["cost"])


@pytest.mark.parametrize("sockets", ["false", "true"])
def test_a_standing_relay_bills_each_codex_to_its_own_project(user, upstream, start, sockets):
    file = user.folder / "usage.sqlite"
    relay = start(relay_usage=file)
    upstream.model = wasteful
    variables = codex_home(user, upstream, more=f"supports_websockets = {sockets}\n")
    projects = [user.folder / name for name in ("tides", "moons")]
    for project in projects:
        project.mkdir()
        pointed = f'model_providers.relay.base_url="{relay.url}/v1"'
        command = [*EXEC, "-c", pointed, "Go."]
        environment = user.environment | variables
        subprocess.run(command, cwd=project, env=environment, input="", check=True, timeout=120)
    relay.stop()
    assert set(rows_of(file, "--by", "project")) == set(map(str, projects))

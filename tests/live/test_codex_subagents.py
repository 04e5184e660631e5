"""Real Codex jobs that spawn subagents, recorded in one place and replayed in another."""

import json
import re

import pytest

from responses_relay import cli
from tests.harness.upstream import called, said
from tests.live.test_codex_replay import codex

pytestmark = pytest.mark.codex

LONG_WAIT = 100_000


def outputs_in(context):
    return [json.dumps(item) for item in context if item.get("type") == "function_call_output"]


def subagent(context):
    """It writes a file for each task that it is given. None for the main thread."""
    told = [item for item in context if not item.get("type", "").startswith("function_call")]
    tasks = re.findall(r"TASK (\w+)", json.dumps(told))
    if not tasks:
        return None
    if f"{tasks[-1]}.txt" in json.dumps(context):
        return [said(f"Did {tasks[-1]}.")]
    return [called("exec_command", cmd=f"echo done > {tasks[-1]}.txt")]


def by_id(context):
    """Codex's first set of tools names each subagent by a random id."""

    def tool(name, **arguments):
        return [called(name, **arguments) | {"namespace": "multi_agent_v1"}]

    done = outputs_in(context)
    ids = re.findall(r'agent_id\\":\\"([\w-]+)', "".join(done))
    steps = [
        lambda: tool("spawn_agent", message="TASK one"),
        lambda: tool("spawn_agent", message="TASK two"),
        lambda: tool("wait_agent", targets=ids[:1], timeout_ms=LONG_WAIT),
        lambda: tool("wait_agent", targets=ids[1:], timeout_ms=LONG_WAIT),
        lambda: tool("wait_agent", targets=ids, timeout_ms=LONG_WAIT),
        lambda: tool("close_agent", target=ids[1]),
        lambda: [said("Written.")],
    ]
    return subagent(context) or steps[min(len(done), len(steps) - 1)]()


def by_path(context):
    """Its second set names them by a path under /root."""

    def tool(name, **arguments):
        return [called(name, **arguments) | {"namespace": "collaboration"}]

    steps = [
        tool("spawn_agent", task_name="first", message="TASK one", fork_turns="none"),
        tool("wait_agent", timeout_ms=LONG_WAIT),
        tool("followup_task", target="/root/first", message="TASK two"),
        tool("wait_agent", timeout_ms=LONG_WAIT),
        tool("list_agents"),
        [said("Written.")],
    ]
    return subagent(context) or steps[min(len(outputs_in(context)), len(steps) - 1)]


@pytest.mark.parametrize(("sockets", "match"), [(False, "request"), (True, "order")])
@pytest.mark.parametrize(("model", "job"), [("unknown", by_id), ("gpt-5.6-sol", by_path)])
def test_a_job_with_subagents_replays(start, upstream, tmp_path, model, job, sockets, match):
    file, again = tmp_path / "job.flows", tmp_path / "again.flows"
    upstream.model = job
    relay = start(relay_record=file)
    codex(relay.url, tmp_path / "home", tmp_path / "first", "UTC", sockets, model)
    relay.stop()
    upstream.__exit__()
    assert {path.name for path in tmp_path.glob("first/*.txt")} == {"one.txt", "two.txt"}

    relay = start(relay_replay=file, relay_replay_match=match, relay_record=again)
    codex(relay.url, tmp_path / "other-home", tmp_path / "second", "UTC", sockets, model)
    relay.stop()
    assert {path.name for path in tmp_path.glob("second/*.txt")} == {"one.txt", "two.txt"}
    assert not re.search("replay_miss|request differs", relay.log)
    assert cli.main(["diff", str(file), str(again)]) == 0

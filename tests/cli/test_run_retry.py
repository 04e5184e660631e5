"""`run --retry`: the real Codex and the Node clients finish their jobs on a busy server."""

import itertools
import re
import sys

import pytest

from tests.cli.codex_setup import CODEX, make_home
from tests.harness import busy, chat, processes
from tests.harness.busy import BusyChatServer, BusyUpstream, failure, status
from tests.harness.server import RESET
from tests.harness.upstream import seen, tool_loop
from tests.live.test_node_clients import in_full

STEPS = 30
JOB = ["exec", "--skip-git-repo-check", "-s", "workspace-write", "Work."]
IDLE = "stream_idle_timeout_ms = 4000\n"
CARRIERS = {
    "http": (["--set=relay_bridge=false"], ""),
    "bridge": ([], ""),
    "socket": ([], "supports_websockets = true\n"),
}


def step(number):
    return {"cmd": f"echo {number} >> steps.txt"}


def chat_loop(steps):
    def model(body):
        done = sum(message["role"] == "tool" for message in body["messages"])
        if done >= steps:
            return {"content": f"Finished after {done} steps."}
        return {"tool_calls": [chat.call("exec_command", **step(done + 1))]}

    return model


def run_codex(user, server, *flags, provider=""):
    variables = make_home(user, f"{server.url}/v1", more=provider)
    return user.run(*flags, "--", CODEX, *JOB, env=variables)


def run_node(user, server, script):
    variables = {"OPENAI_API_KEY": "sk-fake", "DO_NOT_TRACK": "1"}
    variables["NODE_PATH"] = str(processes.ROOT / ".tools/node_modules")
    command = [processes.tool("node"), processes.ROOT / "tests/clients" / script]
    return user.run("--upstream", f"{server.url}/v1", "--retry=60", "--", *command, env=variables)


def assert_each_step_ran_once(user, done, steps):
    assert (done.returncode, done.stdout) == (0, f"Finished after {steps} steps.\n"), done.stderr
    assert (user.folder / "steps.txt").read_text().split() == [str(n + 1) for n in range(steps)]
    assert "Reconnecting" not in done.stderr


@pytest.mark.codex
@pytest.mark.slow
@pytest.mark.parametrize("carrier", [*CARRIERS, "chat"])
def test_codex_finishes_30_steps_while_a_third_of_its_requests_are_turned_away(
    user, stack, carrier
):
    flags, provider = CARRIERS.get(carrier, ([], ""))
    if carrier == "chat":
        server = BusyChatServer(busy.every_third(busy.CHAT_WAYS.values()))
        server.model = chat_loop(STEPS)
    else:
        server = BusyUpstream(busy.every_third(busy.WAYS.values()))
        server.model = tool_loop(STEPS, arguments=step)
    stack.enter_context(server)

    done = run_codex(user, server, "--retry", "60", *flags, provider=provider)

    assert_each_step_ran_once(user, done, STEPS)
    assert done.stderr.count("the upstream is busy") == server.turned_away >= STEPS // 2
    if carrier == "chat":
        assert len(server.bodies) == STEPS + 1
        return
    runs = [call for call in server.runs if call.body.get("generate") is not False]
    outputs = [[i["type"] for i in call.context].count("function_call_output") for call in runs]
    assert outputs == list(range(STEPS + 1))
    for before, after in itertools.pairwise(seen(call.context) for call in runs):
        assert before == after[: len(before)]
    assert any(call.socket for call in runs) == (carrier != "http")


@pytest.mark.codex
@pytest.mark.slow
@pytest.mark.parametrize("carrier", CARRIERS)
def test_codex_waits_for_longer_than_its_idle_timeout(user, stack, carrier):
    flags, provider = CARRIERS[carrier]
    long = {"retry-after": "5"}
    schedule = [None, None, status(429, headers=long), failure(5.0), status(503, headers=long)]
    server = stack.enter_context(BusyUpstream(schedule))
    server.model = tool_loop(3, arguments=step)

    done = run_codex(user, server, "--retry", "2m", *flags, provider=provider + IDLE)

    assert_each_step_ran_once(user, done, 3)
    assert done.stderr.count("the upstream is busy") == 3


@pytest.mark.codex
@pytest.mark.slow
@pytest.mark.parametrize("way", ["429", "failed"])
@pytest.mark.parametrize("carrier", ["http", "socket"])
def test_when_the_time_is_up_codex_ends_as_it_does_without_the_flag(user, stack, carrier, way):
    flags, provider = CARRIERS[carrier]
    server = stack.enter_context(BusyUpstream(busy.WAYS[way]() for _ in itertools.count()))

    def ending(*retry):
        done = run_codex(user, server, *retry, *flags, provider=provider)
        return done.returncode, re.findall(r"^ERROR: .*", done.stderr, re.MULTILINE)

    plain = ending()
    assert plain[0] == 1 and plain[1]
    assert ending("--retry", "2") == plain


@pytest.mark.codex
@pytest.mark.slow
@pytest.mark.parametrize("number", [429, 503])
def test_codex_goes_on_when_the_opening_of_its_socket_is_turned_away(user, stack, number):
    server = stack.enter_context(BusyUpstream())
    server.upgrade_status = number
    server.model = tool_loop(1, arguments=step)
    done = run_codex(user, server, "--retry", "60", provider=CARRIERS["socket"][1])
    assert_each_step_ran_once(user, done, 1)


@pytest.mark.codex
@pytest.mark.slow
@pytest.mark.parametrize("carrier", ["http", "socket"])
def test_a_job_that_waited_is_replayed_from_its_text_recording(user, stack, carrier):
    flags, provider = CARRIERS[carrier]
    server = stack.enter_context(BusyUpstream([None, failure(2.5), status(429)]))
    server.model = tool_loop(2, arguments=step)
    done = run_codex(user, server, "--retry=60", "--record=job.yaml", *flags, provider=provider)
    assert_each_step_ran_once(user, done, 2)
    assert "2 waits for a busy server" in done.stderr
    assert "overloaded" not in (user.folder / "job.yaml").read_text()

    (user.folder / "steps.txt").unlink()
    done = run_codex(user, server, "--replay=job.yaml", "--strict", *flags, provider=provider)
    assert_each_step_ran_once(user, done, 2)


@pytest.mark.codex
@pytest.mark.slow
def test_codex_goes_on_when_a_busy_server_closes_each_socket(user, stack):
    server = stack.enter_context(BusyUpstream())
    server.model = tool_loop(2, arguments=step)
    server.tamper = lambda call, events: [*status(429), RESET] if call.socket else events
    done = run_codex(
        user, server, "--retry=60", provider=CARRIERS["socket"][1] + "stream_max_retries = 1\n"
    )
    assert (done.returncode, done.stdout) == (0, "Finished after 2 steps.\n"), done.stderr


@pytest.mark.node
@pytest.mark.slow
@pytest.mark.parametrize("script", ["openai.cjs", "vercel.cjs"])
def test_a_node_clients_tool_loop_gets_one_clean_stream_for_each_turn(user, stack, script):
    schedule = [status(429, headers={"retry-after": "3"}), None, failure(2.5), status(503)]
    server = stack.enter_context(BusyUpstream(schedule))
    server.model = tool_loop(2, "tide", lambda number: {"harbour": f"H{number}"})
    server.tamper = in_full

    done = run_node(user, server, script)

    assert (done.returncode, done.stdout) == (0, "Finished after 2 steps.\n"), done.stderr
    assert "Error" not in done.stderr
    assert (server.turned_away, len(server.runs)) == (3, 3)


@pytest.mark.node
@pytest.mark.slow
def test_the_vercel_sdk_reads_an_error_that_comes_after_the_head(user, stack):
    last = status(429, {"message": "Come back tomorrow."}, {"retry-after": "86400"})
    server = stack.enter_context(BusyUpstream([status(429, headers={"retry-after": "2"}), last]))
    done = run_node(user, server, "vercel.cjs")
    assert "Come back tomorrow." in done.stderr
    assert "TypeValidationError" not in done.stderr


@pytest.mark.parametrize("value", ["soon", "-1", "1e9", "25h", "nan"])
def test_a_time_that_cannot_be_read_is_refused(user, value):
    done = user.run(f"--retry={value}", "--", sys.executable, "-c", "")
    assert done.returncode == 2
    assert f"--retry takes seconds up to a day, such as 90, 10m or 1h, not '{value}'" in done.stderr

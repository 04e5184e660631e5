"""`responses-relay --upstream URL`: the relay of `run`, kept running."""

import json
import re
import subprocess
import sys

import httpx2
import pytest

from tests.cli import PROGRAM
from tests.harness import clients, processes
from tests.harness.chat import ChatServer
from tests.harness.clients import Conversation

ASK = "import openai; print(openai.OpenAI(api_key='k').responses.create(model='m', input='a').id)"


@pytest.fixture(autouse=True)
def _own_usage_file(user):
    user.environment["XDG_STATE_HOME"] = str(user.folder / "state")


@pytest.fixture
def stand(user, stack):
    def stand(*words, env=None):
        port = processes.free_port()
        settings = [f"--set=confdir={user.confdir}", f"--set=relay_delta_hosts={user.listed}"]
        command = [*PROGRAM, *words, "-p", port, *settings]
        relay = processes.Process(command, user.environment | (env or {}), cwd=user.folder)
        stack.enter_context(relay).until(lambda: "base_url" in relay.log)
        relay.url = f"http://127.0.0.1:{port}"
        return relay

    return stand


def command(user, *words):
    return subprocess.run(
        [*PROGRAM, *words], env=user.environment, capture_output=True, text=True, timeout=60
    )


def turns_noted(user):
    return json.loads(command(user, "usage", "--json").stdout)["total"]["turns"]


def in_a_terminal_set_up_as_printed(user, relay, program, env=None):
    exports = re.findall(r"^ +(export .*)$", relay.log, re.MULTILINE)
    script = "\n".join([*exports, 'exec "$@"'])
    return subprocess.run(
        ["sh", "-c", script, "sh", *program],
        env=user.environment | (env or {}),
        capture_output=True,
        text=True,
        timeout=60,
    )


@pytest.mark.slow
def test_the_printed_lines_lead_the_sdk_to_the_upstreams_path_and_past_a_proxy(
    user, stand, upstream
):
    proxy = {"HTTP_PROXY": f"http://127.0.0.1:{processes.free_port()}"}
    relay = stand("--upstream", f"{upstream.url}/team/v1/", env=proxy)
    done = in_a_terminal_set_up_as_printed(user, relay, [sys.executable, "-c", ASK], proxy)
    assert done.returncode == 0, done.stderr
    assert [call.request.path for call in upstream.calls] == ["/team/v1/responses"]
    relay.stop()
    assert turns_noted(user) == 1


@pytest.mark.codex
def test_the_printed_lines_lead_codex_to_the_relay(user, stand, upstream):
    relay = stand("--upstream", f"{upstream.url}/v1")
    printed = relay.log.partition("config.toml")[2]
    lines = re.findall(r"^    (.*)$", printed, re.MULTILINE)
    quiet = processes.CODEX_CONFIG.partition("[model_providers")[0]
    quiet = quiet.replace('model_provider = "relay"', "")
    (user.folder / ".codex").mkdir()
    (user.folder / ".codex" / "config.toml").write_text("\n".join([*lines, quiet]))
    job = [processes.tool("codex"), "exec", "--skip-git-repo-check", "-C", user.folder, "Go."]
    done = subprocess.run(
        job,
        env=user.environment | {"OPENAI_API_KEY": "sk-fake"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    assert [call.request.path for call in upstream.calls] == ["/v1/responses"]


@pytest.mark.slow
def test_it_has_the_bridge_as_run_has(stand, upstream):
    relay = stand("--upstream", f"{upstream.url}/v1")
    conversation = Conversation(clients.http(relay.url), store=False)
    for text in "abc":
        conversation.say(text)
    relay.until(lambda: re.search("delta, .*1 of 5 items", relay.log))
    assert not any(call.body["store"] for call in upstream.calls)


@pytest.mark.slow
def test_it_falls_back_to_chat_and_takes_the_flags_of_run(user, stand, stack):
    server = stack.enter_context(ChatServer())
    relay = stand("--upstream", f"{server.url}/v1", "--max-turns", "1", "--no-usage")
    client = clients.http(relay.url)
    replies = [client.post("/v1/responses", json={"model": "m", "input": t}) for t in "ab"]
    assert [reply.status_code for reply in replies] == [200, 400]
    assert replies[1].json()["error"]["code"] == "limit_reached"
    relay.stop()
    assert not (user.folder / "state").exists()


@pytest.mark.slow
def test_the_upstreams_query_is_sent_and_not_printed(stand, upstream):
    relay = stand("--upstream", f"{upstream.url}/v1?api-version=1&key=hunter2hunter2")
    httpx2.post(f"{relay.url}/v1/responses?api-version=2", json={"model": "m", "input": "a"})
    assert upstream.calls[0].request.path == "/v1/responses?api-version=2&key=hunter2hunter2"
    relay.stop()
    assert "hunter2" not in relay.log


@pytest.mark.slow
def test_a_turn_that_passes_run_and_a_standing_relay_is_noted_once(user, stand, upstream):
    relay = stand("--upstream", f"{upstream.url}/v1")
    address = relay.url.replace("127.0.0.1", "localhost")
    done = user.run("--upstream", f"{address}/v1", "--", sys.executable, "-c", ASK)
    assert done.returncode == 0, done.stderr
    relay.stop()
    assert turns_noted(user) == 1


@pytest.mark.slow
def test_a_server_on_the_port_of_a_killed_relay_has_its_turns_noted(user, stand, upstream, start):
    killed = stand("--upstream", f"{upstream.url}/v1")
    killed.process.kill()
    killed.process.wait()
    start("--mode", f"reverse:{upstream.url}@{killed.url.removeprefix('http://')}")
    done = user.run("--upstream", f"{killed.url}/v1", "--", sys.executable, "-c", ASK)
    assert done.returncode == 0, done.stderr
    assert turns_noted(user) == 1


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        ("--upstream localhost:11434", "--upstream takes"),
        ("--upstream http://127.0.0.1:1/v1 --mode regular", "--mode"),
        ("--upstream http://localhost:9137/v1 -p 9137", "own address"),
        ("--upstream http://127.0.0.1:1/v1 --max-cost lots", "--max-cost"),
    ],
)
def test_a_wrong_argument_gets_one_line(user, words, problem):
    done = command(user, *words.split(), f"--set=confdir={user.confdir}")
    [line] = done.stderr.splitlines()
    assert done.returncode == 2
    assert problem in line


def test_with_no_arguments_the_command_prints_its_help(user):
    done = command(user)
    assert (done.returncode, done.stdout) == (0, command(user, "--help").stdout)
    assert "--upstream URL" in done.stdout


def test_with_no_arguments_a_mode_in_the_config_file_starts_a_relay(user):
    port = processes.free_port()
    (user.folder / ".mitmproxy").symlink_to(user.confdir)
    (user.confdir / "config.yaml").write_text(f"mode: ['regular@127.0.0.1:{port}']")
    with processes.Process(PROGRAM, user.environment) as relay:
        assert relay.until(lambda: processes.listens(port))


def test_the_help_of_web_describes_web(user):
    text = command(user, "web", "--help").stdout
    assert text.startswith("usage: responses-relay web ")
    assert {"--upstream", "--web-port", "-r"} <= {*text.split()}

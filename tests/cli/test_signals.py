"""The command keeps its terminal and signals, and nothing outlives `run`."""

import os
import re
import signal
import sys

import httpx2
import psutil
import pytest
from mitmproxy import io

from tests.cli.terminal import Terminal
from tests.harness.processes import wait_for

# It survives each Ctrl-C, and shows that the relay has too.
SURVIVOR = """
import os, signal, urllib.request
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
print("ready", os.isatty(0), os.isatty(1), flush=True)
while True:
    sender = signal.sigwaitinfo([signal.SIGINT]).si_pid
    status = urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/models").status
    print("from", "run" if sender == os.getppid() else sender or "keys", status, flush=True)
"""


def all_end(processes):
    def ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return wait_for(lambda: all(map(ended, processes)))


def with_a_page(user, upstream, *words):
    options = ["--web", "--set=web_open_browser=false", "--upstream", f"{upstream.url}/v1"]
    return Terminal(user.command(*options, *words), env=user.environment, cwd=user.folder)


@pytest.mark.slow
def test_on_a_terminal_the_page_outlives_its_command_until_ctrl_c(user, upstream):
    ask = "import openai; openai.OpenAI(api_key='k').responses.create(model='m', input='a')"
    words = ["--record", "a.flows", "--", sys.executable, "-c", ask]
    with with_a_page(user, upstream, *words) as terminal:
        terminal.expect("until you press Ctrl-C")
        assert "relay: summary" in terminal.text
        assert len(io.read_flows_from_paths([user.folder / "a.flows"])) == 1
        page = re.search(r"stays at (\S+)", terminal.text)[1]
        [flow] = httpx2.get(page.replace("/?", "/flows?"), trust_env=False).json()
        assert flow["request"]["path"] == "/v1/responses"
        family = psutil.Process(terminal.process.pid).children(recursive=True)
        terminal.type("\x03")
        assert terminal.status() == 0
        all_end(family)


@pytest.mark.slow
def test_the_page_does_not_keep_a_run_that_was_told_to_end(user, upstream):
    script = "trap 'exit 3' TERM; echo ready; while :; do sleep 0.05; done"
    with with_a_page(user, upstream, "--", "sh", "-c", script) as terminal:
        terminal.expect("ready")
        terminal.process.terminate()
        assert terminal.status() == 3
        assert "Ctrl-C" not in terminal.text


def test_on_a_terminal_each_signal_reaches_the_command_once(user, upstream):
    command = user.command("--upstream", upstream.url, "--", sys.executable, "-c", SURVIVOR)
    with Terminal(command, env=user.environment) as terminal:
        terminal.expect("ready True True")
        family = psutil.Process(terminal.process.pid).children(recursive=True)
        terminal.type("\x03")
        terminal.expect("from keys 200")
        terminal.process.send_signal(signal.SIGINT)
        terminal.expect("from run 200")
        terminal.process.terminate()
        assert terminal.status() == -signal.SIGTERM
        assert terminal.text.count("from ") == 2
        assert "relay: summary" in terminal.text
    assert len(family) == 2
    assert all_end(family)


@pytest.mark.parametrize(
    ("victim", "number", "status"),
    [("group", signal.SIGINT, -2), ("run", signal.SIGKILL, -9), ("relay", signal.SIGKILL, 125)],
)
@pytest.mark.slow
def test_nothing_is_left_running(user, upstream, victim, number, status):
    (user.folder / "good.flows").write_text("Precious.")
    script = "sh -c 'echo ready; exec sleep 100'; echo never"
    run = user.start("--upstream", upstream.url, "--record", "good.flows", "sh", "-c", script)
    assert run.stdout.readline() == "ready\n"
    family = psutil.Process(run.pid).children(recursive=True)
    (relay,) = (member for member in family if "-m" in member.cmdline())
    os.kill({"group": -run.pid, "run": run.pid, "relay": relay.pid}[victim], number)
    stdout, stderr = run.communicate(timeout=30)
    assert (run.returncode, stdout, len(family)) == (status, "", 3), stderr
    assert ("stopped unexpectedly" in stderr) == (victim == "relay")
    assert all_end(family)
    assert (user.folder / "good.flows").read_text() == "Precious."

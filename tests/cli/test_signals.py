"""The command keeps its terminal and signals, and nothing outlives `run`."""

import os
import signal
import sys

import psutil
import pytest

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

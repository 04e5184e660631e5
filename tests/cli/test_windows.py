"""Without the modules and the functions that Windows lacks, all but `run` works."""

import subprocess
import sys

import pytest

from responses_relay.cli.commands import COMMANDS
from tests.cli import PROGRAM
from tests.harness import clients, company, processes
from tests.harness.checked import Checked

SAMPLE = processes.ROOT / "flows" / "agent-loop.flows"


@pytest.fixture
def windows(user):
    user.environment["PYTHONPATH"] += f":{company.windows(user.folder)}"
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": 120}
    return lambda *words: subprocess.run(words, env=user.environment, cwd=user.folder, **options)


@pytest.mark.parametrize("words", [["--help"], ["--", "python"]])
def test_run_says_in_one_line_what_to_use(windows, words):
    done = windows(*PROGRAM, "run", *words)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (125, "", 1)
    assert "WSL" in done.stderr


@pytest.mark.slow
def test_every_other_command_works(windows, confdir):
    with Checked() as server:
        jobs = {
            "suite": ["flows", f"--set=confdir={confdir}"],
            "check": [f"{server.url}/v1"],
            "report": [SAMPLE, "--html=page.html"],
            "usage": [],
            "show": [SAMPLE],
            "diff": [SAMPLE, SAMPLE],
            "convert": [SAMPLE, "sample.yaml"],
        }
        assert {"run", *jobs} == set(COMMANDS)
        for name, words in jobs.items():
            done = windows(*PROGRAM, name, *words)
            assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr


@pytest.mark.slow
def test_a_standing_relay_serves_and_records(windows, user, upstream, confdir):
    port = processes.free_port()
    words = ["--upstream", f"{upstream.url}/v1", "-p", port, f"--set=confdir={confdir}"]
    command = [*PROGRAM, *words, "--set=relay_record=job.flows"]
    with processes.Process(command, user.environment, cwd=user.folder) as relay:
        relay.until(lambda: processes.listens(port))
        clients.Conversation(clients.http(f"http://127.0.0.1:{port}")).say("a")
    assert "Traceback" not in relay.log
    assert (user.folder / "job.flows").stat().st_size


@pytest.mark.slow
def test_the_plugin_records_and_replays(windows, user, upstream):
    test = "import openai\ndef test_it(relay):\n openai.OpenAI().responses.create(model='m')"
    (user.folder / "test_it.py").write_text(test)
    user.environment |= {"OPENAI_BASE_URL": upstream.url, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    for mode in ("once", "none"):
        words = ["-p", "responses_relay.pytest_plugin", f"--relay-mode={mode}"]
        done = windows(sys.executable, "-m", "pytest", *words)
        assert (done.returncode, len(upstream.calls)) == (0, 1), done.stdout + done.stderr

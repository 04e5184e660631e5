"""The real Codex finishes a job three times the window, with no flag but `--upstream`."""

import re

import pytest

from tests.cli.codex_setup import CODEX, JOB, make_home
from tests.harness.long_job import ChatWindow, Job, ResponsesWindow

pytestmark = pytest.mark.codex

SERVERS = {
    "chat": ChatWindow,
    "refuses": lambda job: ResponsesWindow(job, "refuses"),
    "ignores": lambda job: ResponsesWindow(job, "ignores"),
}


@pytest.mark.parametrize(
    ("provider", "kind"),
    [
        ("openai", "chat"),
        ("openai", "refuses"),
        ("openai", "ignores"),
        ("relay", "chat"),
        ("relay", "refuses"),
    ],
)
def test_codex_finishes_a_job_three_times_the_window(user, stack, provider, kind):
    job = Job(window=20_000, steps=64)
    server = stack.enter_context(SERVERS[kind](job))
    nowhere = f"{server.url}/not-through-the-relay"
    variables = make_home(user, nowhere, top=f'openai_base_url = "{nowhere}"\n')
    config = user.folder / ".codex" / "config.toml"
    config.write_text(config.read_text().replace('provider = "relay"', f'provider = "{provider}"'))
    variables["CODEX_API_KEY"] = "sk-fake"

    done = user.run("--upstream", f"{server.url}/v1", "--", CODEX, *JOB.split(), env=variables)

    assert (done.returncode, done.stdout) == (0, "Finished after 64 steps.\n"), done.stderr[-3000:]
    assert job.commands == list(range(1, 65))
    assert job.output_tokens >= 3 * job.window
    assert job.summaries >= 3
    assert "Reconnecting" not in done.stderr
    assert "got no socket" not in done.stderr
    thread = re.search(r"session id: (\S+)", done.stderr)[1]
    how_to_resume = f"responses-relay run -- codex resume {thread}"
    assert done.stderr.rstrip().endswith(how_to_resume) == (provider == "openai")
    if kind == "chat":
        assert 2 <= server.paths.count("/v1/responses") <= 8
        assert len(server.upgrades) <= 2

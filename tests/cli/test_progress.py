"""Long work says how far it has come, but only at a terminal, and leaves nothing behind."""

import io
import sys
from functools import partial

import pytest

from responses_relay import cli
from responses_relay.support.progress import Progress
from tests.harness.checked import Checked
from tests.harness.processes import ROOT, wait_for

SAMPLE = str(ROOT / "flows" / "agent-loop.flows")
TEXT = str(ROOT / "docs" / "example" / "tide.yaml")
ERASE = "\r\x1b[K"


class Terminal(io.StringIO):
    def isatty(self):
        return True


def at_terminal(monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    return sys.stderr


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["report", SAMPLE, "--html=page.html"], ["reading agent-loop", "100%", "writing page"]),
        (["report", TEXT], ["reading tide.yaml: 1 flow"]),
        (["convert", SAMPLE, "copy.yaml"], ["reading agent-loop.flows", "100%"]),
        (["diff", SAMPLE, SAMPLE], ["diff: reading agent-loop.flows", "diff: comparing"]),
    ],
)
def test_a_command_shows_its_progress_at_a_terminal(words, expected, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(f"responses_relay.cli.{words[0]}.Progress", partial(Progress, after=0))
    assert cli.main(words) == 0
    piped = capsys.readouterr()
    assert piped.err == ""
    terminal = at_terminal(monkeypatch)
    assert cli.main(words) == 0
    assert capsys.readouterr().out == piped.out
    shown = terminal.getvalue()
    assert [one for one in expected if one not in shown] == []
    assert shown.endswith(ERASE) and "\n" not in shown


def test_check_counts_its_requests_and_makes_room_for_its_messages(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
    monkeypatch.setattr("responses_relay.cli.check.Progress", partial(Progress, after=0))
    terminal = at_terminal(monkeypatch)
    with Checked() as server:
        assert cli.main(["check", f"{server.url}/v1"]) == 0
    shown = terminal.getvalue()
    assert f"check: request {server.spent} of at most" in shown
    assert f"{ERASE}responses-relay check: this spends tokens" in shown
    assert shown.endswith(ERASE)


def test_short_work_shows_nothing(monkeypatch):
    terminal = at_terminal(monkeypatch)
    with Progress("relay", after=3600) as progress:
        progress.show("reading")
    assert terminal.getvalue() == ""


def test_the_line_appears_during_one_long_step_and_stays_text(monkeypatch):
    terminal = at_terminal(monkeypatch)
    with Progress("relay", after=0.01) as progress:
        progress.show("reading \x1b[2J.flows")
        wait_for(lambda: r"relay: reading \x1b[2J.flows" in terminal.getvalue())
    assert terminal.getvalue().endswith(ERASE)

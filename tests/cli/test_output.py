"""Wherever stdout leads, a command ends with its own status and no traceback."""

import os
import subprocess

import pytest

from tests.cli import PROGRAM
from tests.harness.processes import ROOT

SAMPLE = str(ROOT / "flows" / "agent-loop.flows")
COMMANDS = {
    "show": ["show", SAMPLE],
    "report": ["report", SAMPLE],
    "diff": ["diff", SAMPLE, SAMPLE],
    "convert": ["convert", SAMPLE, "copy.yaml"],
    "usage": ["usage"],
    "help": ["--help"],
    "run-help": ["run", "--help"],
    "options": ["--options"],
}


def run(user, words, stdout, stderr=subprocess.PIPE, **variables):
    return subprocess.run(
        [*PROGRAM, *words],
        cwd=user.folder,
        env=user.environment | variables,
        stdout=stdout,
        stderr=stderr,
        encoding="utf-8",
        timeout=60,
    )


@pytest.fixture
def full_disk():
    if not os.path.exists("/dev/full"):
        pytest.skip("needs /dev/full")
    with open("/dev/full", "wb") as file:
        yield file


@pytest.fixture
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_full_disk_is_named_in_one_line(user, full_disk, name):
    done = run(user, COMMANDS[name], full_disk)
    assert done.stderr == "responses-relay: cannot write to stdout: No space left on device\n"
    assert done.returncode == (2 if name == "diff" else 1)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_closed_pipe_ends_the_output_in_silence(user, closed_pipe, name):
    done = run(user, COMMANDS[name], closed_pipe)
    assert (done.returncode, done.stderr) == (2 if name == "diff" else 0, "")


def test_diff_has_its_status_when_stderr_is_full_too(user, full_disk):
    assert run(user, COMMANDS["diff"], full_disk, full_disk).returncode == 2


def test_a_page_is_written_although_nobody_reads_the_report(user, closed_pipe):
    assert run(user, ["report", SAMPLE, "--html=page.html"], closed_pipe).returncode == 0
    assert "</html>" in (user.folder / "page.html").read_text()


def test_show_prints_utf8_in_any_locale(user):
    written = (ROOT / "docs" / "example" / "tide.yaml").read_text().replace("high water", "Tromsø")
    (user.folder / "tide.yaml").write_text(written, encoding="utf-8")
    done = run(user, ["show", "tide.yaml"], subprocess.PIPE, PYTHONIOENCODING="ascii")
    assert "Tromsø" in done.stdout

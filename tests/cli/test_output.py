"""Wherever stdout leads, a command ends with its own status and no traceback."""

import os
import subprocess

import pytest

from tests.cli import PROGRAM
from tests.harness.processes import ROOT
from tests.harness.recorded import Recording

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


def run_with_little_room(user, *words):
    """No file can grow beyond 4 kB, which is as near to a full disk as a test can come."""
    limited = ["sh", "-c", 'ulimit -f 8 && exec "$@"', "sh", *PROGRAM, *words]
    return subprocess.run(
        limited, cwd=user.folder, env=user.environment, capture_output=True, text=True, timeout=60
    )


@pytest.mark.parametrize("old", ["The old page.", None])
def test_a_page_that_does_not_fit_leaves_its_folder_as_it_was(user, old):
    folder = user.folder / "pages"
    folder.mkdir()
    if old:
        (folder / "page.html").write_text(old)
    done = run_with_little_room(user, "report", SAMPLE, "--html=pages/page.html")
    assert done.returncode == 1
    assert done.stderr == "responses-relay report: cannot write pages/page.html: File too large\n"
    assert [file.read_text() for file in folder.iterdir()] == ([old] if old else [])


def test_no_room_for_a_long_recordings_text_is_named_in_one_line(user):
    recording = Recording(user.folder / "long.flows")
    recording.turn("many words " * 400_000)
    done = run_with_little_room(user, "report", "long.flows")
    assert done.returncode == 1
    assert done.stderr.count("\n") == 1 and "Set TMPDIR" in done.stderr


@pytest.mark.slow
def test_a_page_goes_through_a_link_or_down_a_pipe(user):
    (user.folder / "latest.html").symlink_to("page.html")
    assert run(user, ["report", SAMPLE, "--html=latest.html"], subprocess.PIPE).returncode == 0
    page = (user.folder / "page.html").read_text()
    assert run(user, ["report", SAMPLE, "--html=/dev/stdout"], subprocess.PIPE).stdout.endswith(
        page
    )

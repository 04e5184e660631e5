"""The manual's links lead somewhere, and its `console` blocks print what they show."""

import re
import shutil
import subprocess

import pytest

from responses_relay import cli
from responses_relay.cli.commands import COMMANDS
from tests.cli import PROGRAM, User
from tests.harness.processes import BIN, ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def examples():
    for page in PAGES:
        for number, block in enumerate(blocks(page, "console"), 1):
            yield pytest.param(block, id=f"{page.stem}-{number}")


def shows(shown, printed):
    """In the manual, `…` stands for any part of a line."""
    return re.fullmatch(".*".join(map(re.escape, shown.split("…"))), printed)


@pytest.fixture
def reader(tmp_path, confdir):
    """Someone in a checkout, with its environment activated and no key."""
    user = User(tmp_path, confdir)
    user.environment["PATH"] = f"{BIN}:{user.environment['PATH']}"
    (tmp_path / ".mitmproxy").symlink_to(confdir)
    for samples in ("flows", "docs/example", "tests/fixtures"):
        shutil.copytree(ROOT / samples, tmp_path / samples)
    return user


def run(reader, command):
    return subprocess.run(
        command,
        cwd=reader.folder,
        env=reader.environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        timeout=120,
    )


def test_every_link_in_the_manual_leads_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_the_readme_leads_to_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


@pytest.mark.parametrize("block", list(examples()))
@pytest.mark.slow
def test_an_example_prints_what_the_manual_shows(block, reader):
    lines = block.splitlines()
    commands = [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
    done = run(reader, ["sh", "-ec", "\n".join(commands)])
    runs_differ = "first differ" in block
    assert done.returncode == int(runs_differ), done.stdout
    printed = iter(done.stdout.splitlines())
    for shown in lines[len(commands) :]:
        assert any(shows(shown, line) for line in printed), f"{shown!r} is not in {done.stdout}"


def test_the_readme_shows_the_recording_that_it_replays():
    assert blocks(PAGES[0], "yaml") == [(ROOT / "docs" / "example" / "tide.yaml").read_text()]


def test_the_turns_written_in_the_manual_can_be_read(reader):
    [written] = blocks(ROOT / "docs" / "text-form.md", "yaml")
    (reader.folder / "written.yaml").write_text(written)
    done = run(reader, [*PROGRAM, "show", "written.yaml"])
    assert done.returncode == 0, done.stdout
    assert "At 06:40." in done.stdout


@pytest.mark.parametrize("command", COMMANDS)
def test_the_surface_lists_every_flag_of_a_command(command, capsys):
    surface = (ROOT / "docs" / "surface.md").read_text()
    [row] = re.findall(rf"^\| [^|]*\[`{command}`\].*", surface, re.MULTILINE)
    with pytest.raises(SystemExit):
        cli.main([command, "--help"])
    described = capsys.readouterr().out
    assert described.startswith("usage: ")
    flags = re.findall(r"^  (--[\w-]+)", described, re.MULTILINE)
    assert set(re.findall(r"`(--[\w-]+)`", row)) == set(flags)

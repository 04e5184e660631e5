"""The plugin as a package of its own, in a project that has nothing else of ours."""

import os
import shutil
import subprocess
import sys

import pytest

from responses_relay.portable import VERSION
from tests.harness.processes import BIN, ROOT, environment
from tests.harness.upstream import said
from tests.plugin.test_plugin import AGENT

pytestmark = [pytest.mark.install, pytest.mark.timeout(900)]

SUITE = """
from agent import ask

def test_plain():
    pass

def test_marked(relay):
    assert ask("Dover") == "Yes."
    assert relay.exchanges[0].request["input"] == "Dover"
"""


@pytest.fixture(autouse=True)
def _yes(upstream):
    upstream.model = lambda context: [said("Yes.")]


def run(*words, **options):
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    shutil.copytree(ROOT / "addons", folder / "addons")
    shutil.copy(ROOT / ".gitignore", folder)
    git = ["git", "-C", folder, "-c", "user.name=A", "-c", "user.email=a@example.invalid"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "All"]):
        run(*git, *words)
    return folder


@pytest.fixture(scope="module")
def small(tmp_path_factory, old_python, repository):
    """The programs of a Python 3.10 environment, installed as the manual says."""
    folder = tmp_path_factory.mktemp("small")
    run(old_python, "-m", "venv", folder)
    run(folder / "bin" / "pip", "install", "-q", f"git+{repository.as_uri()}#subdirectory=addons")
    return folder / "bin"


@pytest.fixture
def pytest_in(tmp_path, upstream):
    (tmp_path / "agent.py").write_text(AGENT)
    (tmp_path / "test_it.py").write_text(SUITE)
    (tmp_path / "tools").mkdir()

    def pytest_in(command, *words, **more):
        path = str(tmp_path / "tools")
        variables = environment(PATH=path, PYTHONPATH="", OPENAI_BASE_URL=f"{upstream.url}/v1")
        return subprocess.run(
            [*command, *words], cwd=tmp_path, env=variables | more, capture_output=True, text=True
        ).stdout

    return pytest_in


@pytest.mark.python310
def test_python_310_records_and_replays_with_the_relay_on_path(
    small, pytest_in, tmp_path, upstream
):
    needs = run(small / "pip", "show", "pytest-responses-relay")
    assert "Requires: pytest\n" in needs
    (tmp_path / "tools" / "responses-relay").symlink_to(BIN / "responses-relay")
    assert "2 passed in" in pytest_in([small / "pytest"], "--relay-mode=once")
    assert (tmp_path / "flows" / "test_it" / "test_marked.yaml").is_file()
    assert "2 passed in" in pytest_in([small / "pytest"], "--relay-strict")
    assert len(upstream.calls) == 1


@pytest.mark.python310
@pytest.mark.parametrize(
    ("script", "problem"),
    [
        (None, "neither in this environment nor on PATH"),
        ("exit 2", "is another version"),
        ("echo Hello", "is another version"),
        ("""echo '{"version": "99.0"}'""", "is version 99.0"),
    ],
)
def test_without_the_right_relay_a_marked_test_fails_with_the_command_to_run(
    small, repository, pytest_in, tmp_path, upstream, script, problem
):
    if script:
        relay = tmp_path / "tools" / "responses-relay"
        relay.write_text(f"#!/bin/sh\n{script}\n")
        relay.chmod(0o755)
    printed = pytest_in([small / "pytest"], "--relay-mode=once")
    assert "1 passed, 1 error" in printed
    assert f"needs responses-relay {VERSION}" in printed and problem in printed
    assert f"run: uv tool install --force --python 3.13 git+{repository.as_uri()}@" in printed
    assert upstream.calls == []


def test_the_wheel_works_beside_the_full_package(install, pytest_in, tmp_path, upstream):
    run(sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, ROOT / "addons")
    beside = install("--no-deps", *tmp_path.glob("*.whl"))
    assert [one.name for one in beside.glob("*relay")] == ["pytest_responses_relay"]
    command = [sys.executable, "-m", "pytest"]
    assert "2 passed in" in pytest_in(command, "--relay-mode=once", PYTHONPATH=str(beside))
    assert "2 passed in" in pytest_in(command, PYTHONPATH=str(beside))
    assert len(upstream.calls) == 1


@pytest.fixture(scope="module")
def recording_plugin(install):
    return install("pytest-recording")


def test_one_setting_lets_it_work_beside_block_network(
    recording_plugin, project, pytester, upstream, monkeypatch
):
    monkeypatch.setenv("PYTHONPATH", str(recording_plugin), prepend=os.pathsep)
    pytester.makepyfile(agent=AGENT, test_it=SUITE)
    blocking = ["-p", "pytest_recording.plugin", "--block-network", "--allowed-hosts=127.0.0.1"]
    project(*blocking, "--relay-mode=once").assert_outcomes(passed=2)
    project(*blocking).assert_outcomes(passed=2)
    assert len(upstream.calls) == 1

import subprocess
import sys

import pytest

from responses_relay.portable import server_variables
from responses_relay.recording import files
from tests.harness import processes
from tests.harness.upstream import Upstream, said


@pytest.fixture
def project(pytester, monkeypatch, upstream):
    """Runs pytest in a process of its own, with this checkout's plugin and no other."""
    for name in (*server_variables.SERVER_VARIABLES, "OPENAI_API_KEY", "PYTEST_ADDOPTS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTHONPATH", str(processes.ROOT / "addons"))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    pytester.makeini(f"[pytest]\nrelay_upstream = {upstream.url}/team/api")
    return lambda *words: pytester.runpytest_subprocess(
        "-p", "responses_relay.pytest_plugin", "--strict-markers", *words
    )


@pytest.fixture
def gateway(stack):
    """A second server, which must not be mistaken for the upstream."""
    server = stack.enter_context(Upstream())
    server.model = lambda context: [said("From the gateway.")]
    return server


@pytest.fixture
def recorded(pytester):
    """What the project's recordings hold of their requests: all that the relay has carried."""

    def read():
        flows = [flow for path in pytester.path.glob("flows/*/*") for flow in files.read(path)]
        return sorted((flow.request.json()["input"] for flow in flows), key=str)

    return read


@pytest.fixture(scope="session")
def install(tmp_path_factory):
    """Gives a folder for PYTHONPATH. Call it before `pytester`, which hides pip's settings."""

    def install(*packages):
        folder = tmp_path_factory.mktemp("packages")
        pip = [sys.executable, "-m", "pip", "install", "-q", "--target", folder]
        subprocess.run([*pip, *packages], check=True)
        return folder

    return install

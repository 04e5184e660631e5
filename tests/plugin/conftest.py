import pytest

from tests.harness import processes


@pytest.fixture
def project(pytester, monkeypatch, upstream):
    """Runs pytest in a process of its own, with this checkout's plugin and no other."""
    for name in ("OPENAI_BASE_URL", "OPENAI_API_KEY", "PYTEST_ADDOPTS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTHONPATH", str(processes.ROOT / "addons"))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    pytester.makeini(f"[pytest]\nrelay_upstream = {upstream.url}/team/api")
    return lambda *words: pytester.runpytest_subprocess(
        "-p", "responses_relay.pytest_plugin", "--strict-markers", *words
    )

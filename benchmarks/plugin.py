"""What the pytest plugin adds to a test: `python -m benchmarks.plugin`."""

import statistics
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.harness import processes
from tests.harness.upstream import Upstream

TESTS = 200
TARGET_MS = 50

_SUITE = f"""
import json, os, urllib.request
import pytest

@pytest.mark.relay
@pytest.mark.parametrize("number", range({TESTS}))
def test_turn(number):
    body = json.dumps({{"model": "m", "input": f"Question {{number}}. " * 100}}).encode()
    urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/responses", body).read()
"""
_STOPWATCH = """
import time
import pytest

@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol():
    start = time.perf_counter()
    result = yield
    with open("times", "a") as file:
        print((time.perf_counter() - start) * 1000, file=file)
    return result
"""


def milliseconds(folder: Path, upstream: Upstream, *arguments: str) -> list[float]:
    """Each test's whole time, from before its setup until after its teardown."""
    environment = processes.environment(
        OPENAI_BASE_URL=f"{upstream.url}/v1",
        PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
        PYTHONPATH=str(processes.ROOT / "addons"),
    )
    command = [sys.executable, "-m", "pytest", *arguments]
    subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    times = [float(line) for line in (folder / "times").read_text().split()]
    (folder / "times").unlink()
    return times


def main() -> int:
    plugin = ("-p", "responses_relay.pytest_plugin")
    runs = {"no plugin": (), "recording": (*plugin, "--relay-mode=once"), "replaying": plugin}
    print(f"{TESTS} tests of one request each, in ms\n{'':10}  first  median  slowest of the rest")
    medians = []
    with TemporaryDirectory() as name, Upstream() as upstream:
        folder = Path(name)
        (folder / "test_turns.py").write_text(_SUITE)
        (folder / "conftest.py").write_text(_STOPWATCH)
        for label, arguments in runs.items():
            first, *rest = milliseconds(folder, upstream, *arguments)
            medians.append(statistics.median(rest))
            print(f"{label:10} {first:6.0f} {medians[-1]:7.1f} {max(rest):8.1f}")
    return int(max(medians) >= TARGET_MS)


if __name__ == "__main__":
    sys.exit(main())

"""Replayed tests, beside pytest-recording's: `python -m benchmarks.plugin`."""

import argparse
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks import rig
from benchmarks.startup import Timing
from responses_relay.api.writer import events_of
from tests.harness import processes
from tests.harness.upstream import Upstream, said

TESTS = 100
DELTAS = 60
ROWS = {
    f"{TESTS} tests": ("test_agent.py", 1.4),
    "one test": ("test_agent.py::test_agent[0]", 1.3),
}
"""What pytest is asked to run, and the most that our time may be as a multiple of theirs."""
PLUGINS = {
    "vcr": ("pytest_recording.plugin", "--record-mode=once"),
    "relay": ("responses_relay.pytest_plugin", "--relay-mode=once"),
}
"""By its marker: each plugin's module, and the flag that has it record."""

# The one client is made on import, since making one for each test would pad both sides' times.
_SUITE = """
import openai
import pytest

client = openai.OpenAI()

@pytest.mark.{marker}
@pytest.mark.parametrize("number", range({tests}))
def test_agent(number):
    items = []
    for turn in range(3):
        items.append(dict(role="user", content=f"Question {{turn}} of test {{number}}. " * 10))
        events = list(client.responses.create(model="gpt-5.5", input=items, stream=True))
        deltas = [event.delta for event in events if event.type == "response.output_text.delta"]
        assert len(deltas) == {deltas}
        items.append(dict(role="assistant", content="".join(deltas)))
"""


def _answer(context: list[Any]) -> list[Any]:
    return [said(" ".join(f"word{len(context)}.{number}" for number in range(DELTAS)))]


def _word_by_word(_: object, events: list[Any]) -> list[Any]:
    return events_of(events[-1]["response"])


def time_pytest(folder: Path, url: str, *arguments: str) -> Timing:
    """The folder is named for its marker, whose plugin is the only one that pytest loads."""
    environment = processes.environment(
        OPENAI_BASE_URL=f"{url}/v1", OPENAI_API_KEY="sk-fake", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1"
    )
    module, _ = PLUGINS[folder.name]
    command = [sys.executable, "-m", "pytest", "-q", "-p", module, *arguments]
    cpu = rig.children_cpu_seconds()
    start = time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"pytest failed with {module}:\n{done.stdout}{done.stderr}")
    return Timing(time.perf_counter() - start, rig.children_cpu_seconds() - cpu)


def record(root: Path) -> str:
    """Write and record a suite for each plugin. Returns the URL of the server, which has gone."""
    with Upstream() as upstream:
        upstream.model = _answer
        upstream.tamper = _word_by_word
        for marker, (_, flag) in PLUGINS.items():
            folder = root / marker
            folder.mkdir()
            suite = _SUITE.format(marker=marker, tests=TESTS, deltas=DELTAS)
            (folder / "test_agent.py").write_text(suite)
            time_pytest(folder, upstream.url, flag)
        return str(upstream.url)


def medians(root: Path, url: str, tests: str, rounds: int) -> list[Timing]:
    """For each plugin. They take turns, so that a change in the machine's load falls on both."""
    timings = [
        [time_pytest(root / marker, url, tests) for marker in PLUGINS] for _ in range(rounds)
    ]
    return [
        Timing(
            statistics.median(timing.wall for timing in column),
            statistics.median(timing.cpu for timing in column),
        )
        for column in zip(*timings, strict=True)
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    print(f"Each test has three streamed turns of {DELTAS} deltas, through the openai SDK.")
    print(f"The whole pytest process, in seconds (CPU in brackets); medians of {rounds} runs")
    print(f"{'':10}{'pytest-recording':>18}{'relay':>16}{'ratio':>8}{'target':>8}")
    missed = False
    with TemporaryDirectory() as name:
        root = Path(name)
        url = record(root)
        for label, (tests, target) in ROWS.items():
            theirs, ours = medians(root, url, tests, rounds)
            ratio = ours.wall / theirs.wall
            missed |= ratio > target
            print(f"{label:10}{_shown(theirs):>18}{_shown(ours):>16}{ratio:8.2f}{target:8}")
    return int(missed)


def _shown(timing: Timing) -> str:
    return f"{timing.wall:.2f} ({timing.cpu:.2f})"


if __name__ == "__main__":
    sys.exit(main())

"""What `run` adds to mitmproxy's own start and exit: `python -m benchmarks.startup`."""

import argparse
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import rig
from tests.harness import processes

TARGET = 1.25
BARE = "mitmdump --version"
RUN = "responses-relay run -- true"


@dataclass(frozen=True)
class Timing:
    wall: float
    cpu: float
    """Of the command and of every process that it waited for."""


def run_of(checkout: Path) -> list[str]:
    return [*rig.command_of(checkout), "run", "--", "true"]


def time_once(command: list[str], folder: str) -> Timing:
    """The folder is the home, so it holds mitmproxy's confdir too. No request is made."""
    environment = processes.environment(
        HOME=folder, XDG_STATE_HOME=folder, TMPDIR=folder, OPENAI_BASE_URL="http://127.0.0.1/v1"
    )
    cpu = rig.children_cpu_seconds()
    start = time.perf_counter()
    subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    return Timing(time.perf_counter() - start, rig.children_cpu_seconds() - cpu)


def medians(commands: dict[str, list[str]], rounds: int) -> dict[str, Timing]:
    """The commands take turns, so that a change in the machine's load falls on all."""
    timings: dict[str, list[Timing]] = {name: [] for name in commands}
    with TemporaryDirectory() as folder:
        for command in commands.values():  # This writes the bytecode and the authority.
            time_once(command, folder)
        for _ in range(rounds):
            for name, command in commands.items():
                timings[name].append(time_once(command, folder))
    return {name: _median(taken) for name, taken in timings.items()}


def _median(timings: list[Timing]) -> Timing:
    wall = statistics.median(timing.wall for timing in timings)
    cpu = statistics.median(timing.cpu for timing in timings)
    return Timing(wall, cpu)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    rounds = parser.parse_args().rounds
    bare = [str(processes.BIN / "mitmdump"), "--version"]
    found = medians({BARE: bare, RUN: run_of(processes.ROOT)}, rounds)
    print(f"Medians of {rounds} runs, in seconds\n{'':28}  wall    CPU")
    for command, timing in found.items():
        print(f"{command:28}{timing.wall:6.2f} {timing.cpu:6.2f}")
    wall = found[RUN].wall / found[BARE].wall
    cpu = found[RUN].cpu / found[BARE].cpu
    print(f"{f'ratio (target: {TARGET})':28}{wall:6.2f} {cpu:6.2f}")
    return int(wall > TARGET)


if __name__ == "__main__":
    sys.exit(main())

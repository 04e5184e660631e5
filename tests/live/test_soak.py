"""A short soak passes, and fails on each fault that is planted in the relay."""

import subprocess
import sys

import pytest

from benchmarks.soak.plants import PLANTS
from tests.harness import processes

LEAKS = [name for name, plant in PLANTS.items() if plant.finding.startswith("growth")]


def soak(*arguments):
    """Waves are measured in turns, so that a busy machine tests as much as an idle one."""
    return subprocess.run(
        [sys.executable, "-m", "benchmarks.soak", "--conversations", "30", *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=170,
        cwd=processes.ROOT,
        env=processes.environment(PYTHONPATH=str(processes.SCRIPT.parent)),
    )


def assert_found(done, plants):
    missed = [name for name in plants if f"FAILED: {PLANTS[name].finding}" not in done.stdout]
    assert (done.returncode, missed) == (1, []), done.stdout + done.stderr


def test_the_relay_keeps_its_promises_under_faults():
    done = soak("--turns", 700, "--waves", 2)
    assert (done.returncode, done.stdout.splitlines()[-1:]) == (0, ["Passed."]), done


def test_the_soak_finds_each_planted_leak():
    assert_found(soak("--turns", 120, "--waves", 2, "--plant", *LEAKS), LEAKS)


@pytest.mark.parametrize("plant", [name for name in PLANTS if name not in LEAKS])
def test_the_soak_stops_at_a_planted_fault(plant):
    patience = 2 if plant == "hang" else 30
    assert_found(
        soak("--turns", 3000, "--waves", 1, "--patience", patience, "--plant", plant), [plant]
    )

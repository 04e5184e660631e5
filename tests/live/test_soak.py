"""A short soak passes, and fails on each fault that is planted in the relay."""

import subprocess
import sys

import pytest

from benchmarks.soak.plants import PLANTS
from tests.harness import processes


def soak(*arguments):
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.soak", *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=170,
        cwd=processes.ROOT,
        env=processes.environment(PYTHONPATH=str(processes.SCRIPT.parent)),
    )
    return done.returncode, done.stdout + done.stderr


def test_the_relay_keeps_its_promises_under_faults():
    status, output = soak("--seconds", 18, "--waves", 3)
    assert (status, output.splitlines()[-1]) == (0, "Passed."), output


@pytest.mark.parametrize("plant", PLANTS)
def test_the_soak_finds_a_planted_fault(plant):
    # A leak shows only at the end. Any other finding stops the run at once.
    leak = PLANTS[plant].finding.startswith("growth")
    status, output = soak(
        *("--plant", plant, "--waves", 2, "--conversations", 30),
        *("--seconds", 4 if leak else 60, "--patience", 4 if plant == "hang" else 30),
    )
    assert (status, f"FAILED: {PLANTS[plant].finding}" in output) == (1, True), output

"""A short soak passes, and fails on each fault that is planted in the relay."""

import subprocess
import sys
from functools import cache

import pytest

from tests.harness import processes
from tests.soak.plants import PLANTS

pytestmark = pytest.mark.slow

LEAKS = [name for name, plant in PLANTS.items() if plant.finding.startswith("growth")]
# Waves are measured in turns, so that a busy machine tests as much as an idle one. A leak shows
# only at the end, so one run finds them all. Any other finding stops its run at once.
RUNS = {
    "sound": "--turns 500 --waves 2",
    "leaks": f"--turns 90 --waves 2 --plant {' '.join(LEAKS)}",
    **{name: f"--turns 3000 --waves 1 --plant {name}" for name in PLANTS if name not in LEAKS},
    "hang": "--turns 3000 --waves 1 --plant hang --patience 2",
}


@cache
def soak(name):
    return subprocess.run(
        [sys.executable, "-m", "tests.soak", "--conversations", "30", *RUNS[name].split()],
        capture_output=True,
        text=True,
        timeout=170,
        cwd=processes.ROOT,
        env=processes.environment(PYTHONPATH=str(processes.SCRIPT.parent)),
    )


def test_the_relay_keeps_its_promises_under_faults():
    done = soak("sound")
    assert (done.returncode, done.stdout.splitlines()[-1:]) == (0, ["Passed."]), done


@pytest.mark.parametrize("plant", PLANTS)
def test_the_soak_finds_a_planted_fault(plant):
    done = soak("leaks" if plant in LEAKS else plant)
    assert (done.returncode, f"FAILED: {PLANTS[plant].finding}" in done.stdout) == (1, True), done

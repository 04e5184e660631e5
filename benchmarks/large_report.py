"""`responses-relay report --html` on a long conversation that is resent whole on every turn.

Exits with 1 if it takes 150 MB of memory, or if its page outgrows the distinct text.
"""

import os
import random
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import rig
from responses_relay.support.text import size
from tests.harness import processes
from tests.harness.recorded import Recording, usage
from tests.harness.upstream import called, result, user

MOST_MEMORY = 150 * 10**6
MOST_MARKUP = 2000
"""Bytes for each turn, beside its text."""
WORDS = ("tide", "harbour", "wind", "anchor", "chart", "berth", "swell", "buoy")
# The child reports its own peak, since `ru_maxrss` starts from that of its parent.
COMMAND = """
import sys
from responses_relay.cli import main
assert main(["report", *sys.argv[1:]]) == 0
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def record(path: Path, turns: int) -> int:
    """Returns the bytes of distinct text."""
    recording = Recording(path)
    chance = random.Random(0)
    history = [user("Go.")]
    distinct = 0
    for turn in range(turns):
        call = called("read", page=turn)
        output = " ".join(chance.choices(WORDS, k=329))
        recording.turn(history, usage(500 * turn + 500, 500 * turn), [call])
        history += [call, result(call, output)]
        distinct += len(output)
    return distinct


def measure(turns: int) -> rig.Result:
    with TemporaryDirectory() as folder:
        file = Path(folder, "run.flows")
        page = Path(folder, "run.html")
        distinct = record(file, turns)
        started = time.monotonic()
        out = subprocess.check_output(
            [sys.executable, "-c", COMMAND, file, "--html", page],
            env=os.environ | {"PYTHONPATH": str(processes.SCRIPT.parent)},
        )
        seconds = time.monotonic() - started
        file_size = file.stat().st_size
        page_size = page.stat().st_size
    memory = int(out.split()[-1]) * 1024
    passed = memory < MOST_MEMORY and page_size < distinct + MOST_MARKUP * turns
    sizes = map(size, (file_size, distinct, page_size, memory))
    return rig.Result(passed, [str(turns), *sizes, f"{seconds:.1f} s"])


def main() -> int:
    results = [measure(turns) for turns in (125, 250, 500)]
    header = ["Turns", "Recording", "Distinct text", "Page", "Peak memory", "Time"]
    return rig.report(header, results)


if __name__ == "__main__":
    sys.exit(main())

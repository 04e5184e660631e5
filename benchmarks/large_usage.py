"""`responses-relay usage` over a million turns, and what noting a turn costs the relay.

Exits with 1 if an answer takes 2 seconds or is wrong.
"""

import json
import random
import subprocess
import sys
import time
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks import rig
from responses_relay.proxy.sinks.usage import GATHER_SECONDS
from responses_relay.support.text import size
from responses_relay.usage.file.rows import FindingRow, RowBatch, TurnRow
from responses_relay.usage.file.sums import GROUPINGS
from responses_relay.usage.file.writer import UsageWriter
from responses_relay.usage.names import run_name
from tests.harness import processes
from tests.harness.upstream import Upstream

RUNS = 20_000
TURNS_PER_RUN = 50
YEAR = 365 * 86400
MOST_SECONDS = 2
CONVERSATIONS = 10
ROUNDS = 6
CASES = {
    "Five in a row, of a model with no price": ("m", 5),
    "Five in a row, at list prices": ("gpt-5.5", 5),
    "Alone, at list prices": ("gpt-5.5", 1),
}


def fill(file: Path) -> int:
    """A year of 40 projects, 12 models and 100 callers. Returns the input tokens."""
    chance = random.Random(0)
    writer = UsageWriter(file)
    first = time.time() - YEAR
    total = 0
    for number in range(RUNS):
        began = first + number * YEAR / RUNS
        project = f"/home/someone/code/project-{chance.randrange(40)}"
        run = run_name(datetime.fromtimestamp(began))
        conversation = chance.randbytes(16).hex()
        turns = []
        for turn in range(TURNS_PER_RUN):
            tokens = chance.randrange(1000, 200_000)
            total += tokens
            caller = f"c{chance.randrange(100):08x}"
            names = (project, run, caller, conversation, turn, f"model-{chance.randrange(12)}")
            counts = (tokens, tokens * 9 // 10, 0, tokens // 100, tokens // 200)
            started = began + 20 * turn
            turns.append(TurnRow(started, 5.0, *names, "completed", *counts, tokens / 1e6, False))
        writer.write(RowBatch(turns, [FindingRow(began, *names, "loop", 0.1)]))
    writer.close()
    return total


def ask(file: Path, *words: str) -> tuple[float, float, bytes]:
    """The median seconds and CPU seconds of three, with Python's start, and the output."""
    command = [str(processes.BIN / "responses-relay"), "usage", f"--file={file}", *words]
    seconds = []
    cpu = []
    for _ in range(3):
        started = time.monotonic()
        cpu_before = rig.children_cpu_seconds()
        output = subprocess.check_output(command, env=processes.environment())
        seconds.append(time.monotonic() - started)
        cpu.append(rig.children_cpu_seconds() - cpu_before)
    return median(seconds), median(cpu), output


def answers(folder: Path) -> bool:
    file = folder / "large.sqlite"
    tokens = fill(file)
    turns = RUNS * TURNS_PER_RUN
    print(f"{turns:,} turns take {size(file.stat().st_size)}.\n")
    passed = True
    rows = []
    for by in GROUPINGS:
        table_seconds, table_cpu, _ = ask(file, "--by", by)
        json_seconds, json_cpu, output = ask(file, "--by", by, "--json")
        found = json.loads(output)["rows"]
        passed &= max(table_seconds, json_seconds) < MOST_SECONDS
        passed &= sum(row["turns"] for row in found) == turns
        passed &= sum(row["input_tokens"] for row in found) == tokens
        times = (table_seconds, table_cpu, json_seconds, json_cpu)
        rows.append([by, f"{len(found):,}", *(f"{one:.2f}" for one in times)])
    rig.table(["`--by`", "Rows", "Table, s", "Its CPU", "JSON, s", "Its CPU"], rows)
    return passed


def cpu_of_turns(relays: dict[str, Any], agents: dict[str, rig.Agent], turns: int) -> list[float]:
    """For each relay, the milliseconds for a turn, once it has been written."""
    pids = [relay.process.pid for relay in relays.values()]
    before = list(map(rig.cpu_seconds, pids))
    for agent in random.sample(list(agents.values()), len(agents)):
        for _ in range(turns):
            agent.turn()
    time.sleep(GATHER_SECONDS + 0.1)
    after = map(rig.cpu_seconds, pids)
    return [(end - start) / turns * 1e3 for start, end in zip(before, after, strict=True)]


def new_agents(relays: dict[str, Any], model: str) -> dict[str, rig.Agent]:
    return {
        name: rig.Agent(relay.port, rig.history(100_000, name), model=model)
        for name, relay in relays.items()
    }


def cost_of_noting(folder: Path) -> None:
    """A turn that comes alone has a write to itself.

    With no log, the relay looks for waste only if a usage file will hold what it finds.
    """
    quiet: dict[str, Any] = {"termlog_verbosity": "error", "flow_detail": 0}
    options: dict[str, dict[str, Any]] = {
        "bare": quiet | rig.RELAYS["bare"],
        "logging": {"flow_detail": 0},
        "and noting": {"flow_detail": 0, "relay_usage": folder / "logged.sqlite"},
        "quiet": quiet,
        "quiet and noting": quiet | {"relay_usage": folder / "quiet.sqlite"},
    }
    rows = []
    with ExitStack() as stack:
        upstream = stack.enter_context(Upstream())
        upstream.model = rig.answer
        relays = {
            name: stack.enter_context(processes.Relay(upstream.url, folder, **own))
            for name, own in options.items()
        }
        for label, (model, turns) in CASES.items():
            rounds = []
            for _ in range(CONVERSATIONS):
                agents = new_agents(relays, model)
                cpu_of_turns(relays, agents, 1)
                rounds += [cpu_of_turns(relays, agents, turns) for _ in range(ROUNDS)]
                upstream.calls.clear()
            cpu = dict(zip(options, map(median, zip(*rounds, strict=True)), strict=True))
            with_log = (cpu["and noting"] - cpu["logging"]) / cpu["bare"]
            without = (cpu["quiet and noting"] - cpu["quiet"]) / cpu["bare"]
            rows.append([label, *(f"{one:.2f}" for one in (*cpu.values(), with_log, without))])
    rig.table(["CPU for a 100 kB turn, ms", *options, "Added, of bare", "The same, quiet"], rows)


def main() -> int:
    with TemporaryDirectory() as folder:
        passed = answers(Path(folder))
        cost_of_noting(Path(folder))
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())

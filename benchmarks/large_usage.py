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
from responses_relay.usage.file.late_prices import left_out_text
from responses_relay.usage.file.rows import (
    BreakRow,
    FindingRow,
    RowBatch,
    RunRow,
    SourceRow,
    TurnRow,
)
from responses_relay.usage.file.sums import GROUPINGS
from responses_relay.usage.file.writer import UsageWriter
from responses_relay.usage.names import run_name
from responses_relay.usage.prices import Lack, LeftOut
from tests.harness import processes
from tests.harness.upstream import Upstream

RUNS = 20_000
TURNS_PER_RUN = 50
SOURCES_PER_RUN = 20
UNPRICED = "model-0"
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
    """A year of 40 projects, 12 models and 100 callers. Returns the input tokens.

    One model has no price. Each run has its sources, a finding and a cache break.
    """
    chance = random.Random(0)
    writer = UsageWriter(file)
    first = time.time() - YEAR
    no_price = left_out_text([LeftOut(Lack.PRICE, UNPRICED, None, 1)])
    total = 0
    for number in range(RUNS):
        began = first + number * YEAR / RUNS
        project = f"/home/someone/code/project-{chance.randrange(40)}"
        run = run_name(datetime.fromtimestamp(began))
        caller = f"c{chance.randrange(100):08x}"
        conversation = chance.randbytes(16).hex()
        turns = []
        for turn in range(TURNS_PER_RUN):
            tokens = chance.randrange(1000, 200_000)
            names = (project, run, caller, conversation, turn, f"model-{chance.randrange(12)}")
            counts = (tokens, tokens * 9 // 10, 0, tokens // 100, tokens // 200)
            row = TurnRow(began + 20 * turn, 5.0, *names, "completed", *counts, tokens / 1e6, False)
            if row.model == UNPRICED:
                row = row._replace(priced_cost=0, unpriced=True, left_out=no_price)
            turns.append(row)
        of_run = sum(row.input_tokens for row in turns)
        total += of_run
        each = of_run / SOURCES_PER_RUN
        source = SourceRow(*names[1:4], "tool_output", "", "", "", "", 1, None, 0, each, 0, 0, 0, 1)
        batch = RowBatch(
            turns,
            [FindingRow(began, *names, "loop", 0.1, "the same call to shell gave the same result")],
            breaks=[BreakRow(began, *names, "item", 3, 20_000, 0.1, "item 3 changed", "")],
            sources=[source._replace(name=f"tool_{one}") for one in range(SOURCES_PER_RUN)],
            runs=[RunRow(run, began, "codex", "/tmp/responses-relay-abcdefgh/relay.log")],
        )
        writer.write(batch)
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
    prices = folder / "prices.json"
    prices.write_text(json.dumps({UNPRICED: {"input_mtok": 1, "output_mtok": 2}}))
    questions = [
        *(f"--by {by}" for by in GROUPINGS),
        "--by run --since 400d --until today",
        "--by run --prices FILE",
        "last",
    ]
    passed = True
    rows = []
    for question in questions:
        words = [str(prices) if word == "FILE" else word for word in question.split()]
        text_seconds, text_cpu, _ = ask(file, *words)
        json_seconds, json_cpu, output = ask(file, *words, "--json")
        found = json.loads(output)
        passed &= max(text_seconds, json_seconds) < MOST_SECONDS
        if question == "last":
            parts = found["sources"]
            passed &= found["total"]["turns"] == TURNS_PER_RUN
            passed &= sum(one["input_tokens"] for one in parts) == found["total"]["input_tokens"]
        else:
            parts = found["rows"]
            passed &= sum(row["turns"] for row in parts) == turns
            passed &= sum(row["input_tokens"] for row in parts) == tokens
            passed &= (found["total"]["unpriced_turns"] == 0) == ("--prices" in words)
        times = (text_seconds, text_cpu, json_seconds, json_cpu)
        rows.append([f"`{question}`", f"{len(parts):,}", *(f"{one:.2f}" for one in times)])
    rig.table(["`usage`", "Rows", "Text, s", "Its CPU", "JSON, s", "Its CPU"], rows)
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

"""Cache breaks on a real llama-server with its prompt cache on.

Exits with 1 unless each planted change is named at its turn, in the log and in the report, and
nothing else is.
"""

import json
import re
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks import rig, servers
from benchmarks.real import COUNTRIES
from benchmarks.servers import Server
from tests.harness import clients, processes
from tests.harness.recorded import run_report
from tests.harness.upstream import user

type Found = list[tuple[int, str, int | None]]
"""The turn, cause and item of each break."""

TURNS = 6
CASES: dict[str, Found] = {
    "Nothing": [],
    "The instructions, at turn 3": [(3, "instructions", None)],
    "Item 3, at turn 5": [(5, "item", 3)],
}


def notes(subject: str, count: int) -> str:
    return " ".join(f"Note {n} on {subject}: the tide turns at noon." for n in range(count))


def converse(url: str, model: str, planted: Found) -> None:
    client = clients.sdk(url)
    causes = {turn: cause for turn, cause, _ in planted}
    instructions = "Answer in one word. " + notes("the sea", 60)
    history: list[Any] = []
    for turn, country in enumerate(COUNTRIES[:TURNS], 1):
        if causes.get(turn) == "instructions":
            instructions = "It is Friday. " + instructions
        if causes.get(turn) == "item":
            history[2]["content"] = "I changed my mind. " + history[2]["content"]
        question = f"{notes(country, 20)} What is the capital of {country}?"
        history.append(user(question))
        response = client.with_options(timeout=300).responses.create(
            model=model,
            instructions=instructions,
            input=history,
            max_output_tokens=8,
            extra_body={"cache_prompt": True},  # The server was started with it off.
        )
        history += [item.model_dump(exclude_none=True) for item in response.output]


def run(server: Server, label: str, planted: Found) -> rig.Result:
    with TemporaryDirectory() as folder:
        file = Path(folder, "run.flows")
        with processes.Relay(server.url, Path(folder), relay_record=file) as relay:
            converse(relay.url, server.model, planted)
            lines = relay.lines(TURNS)
        (conversation,) = json.loads(run_report(file, "--json")[1])["conversations"]
    logged = []
    for number, line in enumerate(lines, 1):
        found = re.search(r"break: (\w+)", line)
        if found:
            logged.append((number, found[1]))
    turns = conversation["turns"]
    broken = [(turn["turn"], turn["cache_break"]) for turn in turns if turn["cache_break"]]
    reported = [(turn, one["cause"], one["item"]) for turn, one in broken]
    named = [f"turn {n}: {one['reason']}, {one['lost_tokens']} tokens lost" for n, one in broken]
    cached = ", ".join(f"{turn['cached_tokens']}/{turn['input_tokens']}" for turn in turns)
    passed = reported == planted and logged == [(turn, cause) for turn, cause, _ in planted]
    return rig.Result(passed, [label, cached, "; ".join(named) or "none"])


def main() -> int:
    with servers.llama() as llama:
        results = [run(llama, label, planted) for label, planted in CASES.items()]
    return rig.report(["Changed", "Cached/input tokens", "Breaks"], results)


if __name__ == "__main__":
    sys.exit(main())

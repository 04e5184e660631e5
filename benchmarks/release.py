"""This checkout beside that of an earlier release, in one run. Both use this Python's packages.

python -m benchmarks.release CHECKOUT [--only steps|cpu|start …] [--rounds N]
"""

import argparse
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

from benchmarks import cost, rig, startup, waiting
from responses_relay.proxy.sinks.usage import GATHER_SECONDS
from tests.harness import processes
from tests.harness.upstream import Upstream

EARLIER, THIS = "Earlier", "This"

type Checkouts = dict[str, Path]
type Rows = Iterator[list[str]]


@dataclass(frozen=True)
class Setup:
    start: Callable[[str, Path, Path], AbstractContextManager[Any]]
    """Takes the upstream's URL, a folder and a checkout."""
    afterwards: float = 0.02
    fields: dict[str, Any] = field(default_factory=dict)


@contextmanager
def addon(url: str, folder: Path, checkout: Path, **options: Any) -> Iterator[Any]:
    arguments = ["-q", *rig.listing_in(checkout)]
    scripts = [checkout / "addons/relay.py"]
    with (
        mock.patch.dict(os.environ, PYTHONPATH=str(checkout / "addons")),
        processes.Relay(url, folder, *arguments, scripts=scripts, **options) as relay,
    ):
        yield relay


_UNTIL_NOTED = GATHER_SECONDS + 0.05
SETUPS = {
    "The addon": Setup(addon),
    "`never`": Setup(partial(addon, relay_store="never")),
    "`run`, stored": Setup(rig.run, _UNTIL_NOTED, {"model": "gpt-5.5"}),
    "`run`, bridged": Setup(rig.run, _UNTIL_NOTED, {"model": "gpt-5.5", "store": False}),
}


def row(label: str, values: dict[str, float]) -> list[str]:
    earlier, this = values[EARLIER], values[THIS]
    return [label, f"{earlier:.2f}", f"{this:.2f}", f"{this / earlier:.2f}x"]


def steps(checkouts: Checkouts, rounds: int = 5) -> Rows:
    ways: dict[str, waiting.Way | None] = {
        name: partial(rig.run, checkout=checkout) for name, checkout in checkouts.items()
    }
    with waiting.new_user() as user:
        for client in waiting.clients():
            jobs = user.jobs(client, waiting.STEPS, ways, rounds)
            label = f"`run`: {client.name}, {waiting.STEPS} steps over the home line, s"
            yield row(label, waiting.medians(jobs))
            yield row("Its second turn, s", waiting.medians(jobs, lambda turns: turns[1]))
            others = waiting.medians(jobs, lambda turns: sum(turns) - turns[1])
            yield row("Its other turns, s", others)


def cpu(checkouts: Checkouts, rounds: int = 9) -> Rows:
    for label, setup in SETUPS.items():
        with ExitStack() as stack:
            upstream = stack.enter_context(Upstream())
            upstream.model = rig.answer
            proxies = {}
            for name, checkout in checkouts.items():
                folder = Path(stack.enter_context(TemporaryDirectory()))
                proxies[name] = stack.enter_context(setup.start(upstream.url, folder, checkout))
            bench = cost.Bench(upstream, proxies, rounds, setup.afterwards, **setup.fields)
            yield row(f"{label}: CPU for each event, µs", bench.events())
            for size in ("100 kB", "1 MB"):
                spent, _ = bench.turns(cost.SIZES[size])
                yield row(f"{label}: CPU for a {size} turn, ms", spent)


def start(checkouts: Checkouts, rounds: int = 15) -> Rows:
    commands = {name: startup.run_of(checkout) for name, checkout in checkouts.items()}
    found = startup.medians(commands, rounds)
    yield row("`run -- true`, s", {name: timing.wall for name, timing in found.items()})
    yield row("`run -- true`, CPU, s", {name: timing.cpu for name, timing in found.items()})


def main() -> None:
    parts = {part.__name__: part for part in (steps, cpu, start)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--rounds", type=int, help="by default, each part has its own number")
    arguments = parser.parse_args()
    if not (arguments.checkout / "addons/relay.py").is_file():
        parser.error(f"{arguments.checkout} has no addons/relay.py")
    checkouts = {EARLIER: arguments.checkout.resolve(), THIS: processes.ROOT}
    rounds = [arguments.rounds] if arguments.rounds else []
    rows = (one for name in arguments.only for one in parts[name](checkouts, *rounds))
    rig.table(["", *checkouts, "Ratio"], rows)


if __name__ == "__main__":
    main()

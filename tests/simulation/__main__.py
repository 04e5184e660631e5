"""Plays seeded episodes with no sockets. Exits with 1 if the relay broke a promise."""

import argparse
import itertools
import math
import sys
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pprint import pformat

from tests.simulation import episode
from tests.simulation.plants import PLANTS
from tests.simulation.turns import Finding

_PROGRESS = 50_000


@dataclass(frozen=True)
class Result:
    counts: Counter[str]
    failure: str | None = None


def simulate(first_seed: int, turns: int, step: int = 1, plant: str | None = None) -> Result:
    """Play every `step`th episode, until that many turns are done or one fails."""
    counts: Counter[str] = Counter()
    seeds = itertools.count(first_seed, step)
    shown = 0
    with ExitStack() as stack:
        if plant:
            stack.enter_context(PLANTS[plant].patch())
        while counts["turns"] < turns:
            seed = next(seeds)
            try:
                episode.play(seed, counts)
            except KeyboardInterrupt:
                return Result(counts, f"Stopped, with nothing found before seed {seed}.")
            except Exception as error:
                again = f"just simulate --seed {seed} --turns 1"
                if plant:
                    again += f" --plant {plant}"
                return Result(counts, f"{_describe(error)}\nTo repeat it: {again}")
            if counts["turns"] >= shown + _PROGRESS:
                shown += _PROGRESS
                print(f"{counts['turns']:,} turns, up to seed {seed}", file=sys.stderr)
    return Result(counts)


def _describe(error: Exception) -> str:
    if isinstance(error, Finding):
        return f"{pformat(error.turn, width=120, sort_dicts=False)}\nFAILED: {error}"
    return f"{traceback.format_exc()}FAILED: an exception"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=1, help="of the first episode")
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--plant", choices=PLANTS, help="break the relay on purpose")
    arguments = parser.parse_args()
    processes = arguments.processes
    if arguments.turns < 1 or processes < 1:
        parser.error("--turns and --processes take a number from 1 up")
    started = time.monotonic()
    turns = math.ceil(arguments.turns / processes)
    share = partial(simulate, turns=turns, step=processes, plant=arguments.plant)
    if processes == 1:
        results = [share(arguments.seed)]
    else:
        with ProcessPoolExecutor(processes) as pool:
            results = list(pool.map(share, range(arguments.seed, arguments.seed + processes)))
    counts = sum((result.counts for result in results), Counter[str]())
    for what, count in sorted(counts.items()):
        print(f"{count:>10,}  {what}")
    failures = [result.failure for result in results if result.failure]
    print("\n".join(failures) or f"Passed, in {time.monotonic() - started:.0f} s.")
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())

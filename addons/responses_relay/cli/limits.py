"""`run`'s limits. Each flag sets the relay's option of the same name."""

import argparse
from collections.abc import Callable
from functools import partial

from responses_relay.proxy.options import limits

_FLAGS: dict[str, tuple[str, Callable[[str], float | None], str]] = {
    "cost": ("DOLLARS", limits.cost, "stop once the run has cost this much"),
    "turns": ("N", limits.count, "stop after this many turns"),
    "repeats": ("N", limits.count, "stop once calls and their results have repeated this often"),
}


def add_flags(parser: argparse.ArgumentParser) -> None:
    for name, (metavar, parse, words) in _FLAGS.items():
        parser.add_argument(
            f"--max-{name}",
            metavar=metavar,
            type=partial(_setting, f"relay_max_{name}", parse),
            dest="set",
            action="append",
            help=words,
        )


def _setting(option: str, parse: Callable[[str], float | None], text: str) -> str:
    try:
        if parse(text) is None:  # As from a variable that is not set.
            raise ValueError("needs a value")
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return f"{option}={text}"

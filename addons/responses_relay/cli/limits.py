"""`run`'s limits. Each flag sets the relay's option of the same name."""

import argparse
from functools import partial

_FLAGS = {
    "cost": ("DOLLARS", "stop once the run has cost this much"),
    "turns": ("N", "stop after this many turns"),
    "repeats": ("N", "stop once calls and their results have repeated this often"),
}


def add_flags(parser: argparse.ArgumentParser) -> None:
    for name, (metavar, words) in _FLAGS.items():
        parser.add_argument(
            f"--max-{name}",
            metavar=metavar,
            type=partial(_setting, name),
            dest="set",
            action="append",
            help=words,
        )


def _setting(name: str, text: str) -> str:
    from responses_relay.proxy.options import limits  # A run with no limit starts sooner.

    if not text.strip():  # As from a variable that is not set.
        raise argparse.ArgumentTypeError("needs a value")
    try:
        if name == "cost":
            limits.cost(text)
        else:
            limits.count(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return f"relay_max_{name}={text}"

"""`run`'s flags for breaking, checking and forking a job: --inject, --strict and --until."""

import argparse

from responses_relay.replay import injection


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--inject",
        metavar="N:FAULT",
        action="append",
        default=[],
        help="make the Nth request to a model fail: 2:429, 2:cut, 2:stall=SECONDS or 2:failed=CODE",
    )
    parser.add_argument(
        "--strict",
        action="store_true",
        help="fail if a request missed the recording, or a recorded reply was not used",
    )
    parser.add_argument(
        "--until",
        metavar="N",
        type=_turns,
        help="with --replay, serve its first N replies whatever has changed, then go live",
    )


def _turns(text: str) -> int:
    if not text.strip().isdecimal():
        raise argparse.ArgumentTypeError(f"takes a number of turns, such as 8, not {text!r}")
    return int(text)


def check(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> None:
    """A mistake ends the program, as any other on the command line does."""
    try:
        injection.parse_faults(arguments.inject)
    except ValueError as error:
        parser.error(f"--inject {error}")
    if arguments.until is None:
        return
    if not arguments.replay:
        parser.error("--until needs --replay FILE")
    if arguments.record and arguments.record.resolve() == arguments.replay.resolve():
        parser.error("--until leaves the replayed file as it is, so --record needs another")

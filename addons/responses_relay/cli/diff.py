"""`responses-relay diff A B`: where two recorded runs part, and what each of them cost."""

import argparse
import asyncio
import re
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from responses_relay.api.jsontext import Unparsable
from responses_relay.cli import argument_types
from responses_relay.cli.output import print_message, print_text
from responses_relay.compare.comparison import compare
from responses_relay.recording import files
from responses_relay.recording.files import FlowFileError
from responses_relay.recording.turns import RecordedTurn, turns_in
from responses_relay.support.text import counted
from responses_relay.usage.price_file import PricesError, read_prices
from responses_relay.usage.prices import Prices
from responses_relay.views import run_diff
from responses_relay.views.report.contents import ReportContents
from responses_relay.views.report.reading import read_into
from responses_relay.views.report.texts import Texts
from responses_relay.views.run_diff import RunTotals

_SAME = 0
_DIFFERENT = 1
_TROUBLE = 2


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is no regular expression: {error}") from None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="responses-relay diff",
        description="Show where the requests of two recorded runs first differ, where their "
        "replies do, and the totals of both.",
        epilog="The status is 0 if the runs are the same, 1 if they differ, and 2 for trouble.",
    )
    add = parser.add_argument
    path = argument_types.path
    add("first", metavar="A", type=path, help="a recording, any mitmproxy flow file, or a HAR")
    add("second", metavar="B", type=path, help="another")
    add(
        "--ignore",
        metavar="REGEX",
        type=_pattern,
        action="append",
        default=[],
        help="set aside text that matches, as relay_replay_ignore does; may be repeated",
    )
    add("--prices", metavar="FILE", type=path, help="a JSON file of your own prices")
    return parser


def main(argv: list[str]) -> int:
    options = _parser().parse_args(argv)
    paths = (options.first, options.second)
    for path in paths:
        if path.is_fifo():
            return _trouble(f"{path} is a pipe, which cannot be read twice. Save it to a file.")
    try:
        prices = read_prices(options.prices)
        totals = [_totals(path, prices) for path in paths]
        found = compare(partial(_turns, paths[0]), partial(_turns, paths[1]), options.ignore)
    except (FlowFileError, PricesError) as error:
        return _trouble(str(error))
    except (Unparsable, RecursionError):
        return _trouble("a request or reply is nested too deeply to compare")
    print_text(run_diff.render(found, *totals))
    status = _SAME
    for path, unread in zip(paths, found.unread, strict=True):
        if unread:
            status = _trouble(
                f"{path} lacks a body of {counted(unread, 'exchange')}, which could not be "
                "compared. Record with relay_record."
            )
    if found.differ:
        return _DIFFERENT
    return status


def _turns(path: Path) -> Iterator[RecordedTurn]:
    for flow in files.read(path):
        yield from turns_in(flow)


def _totals(path: Path, prices: Prices) -> RunTotals:
    with closing(Texts()) as texts:
        run = ReportContents(texts, prices)
        asyncio.run(read_into(run, path))
        return RunTotals(str(path), run.total, run.prices.cost(run.total.charges))


def _trouble(message: str) -> int:
    print_message("diff", message)
    return _TROUBLE

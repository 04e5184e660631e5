"""`responses-relay diff A B`: where two recorded runs part, and what each of them cost."""

import argparse
import asyncio
import logging
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from responses_relay.api.jsontext import Unparsable
from responses_relay.cli.commands import file_path
from responses_relay.cli.output import print_message, print_text
from responses_relay.compare.comparison import compare
from responses_relay.recording import files
from responses_relay.recording.files import FlowFileError
from responses_relay.support.progress import Progress
from responses_relay.support.text import counted
from responses_relay.usage.price_file import PricesError, read_prices
from responses_relay.usage.prices import Prices
from responses_relay.views import run_diff
from responses_relay.views.report.contents import ReportContents
from responses_relay.views.report.reading import read_into
from responses_relay.views.report.texts import NoRoom, Texts
from responses_relay.views.run_diff import RunTotals

_SAME = 0
_DIFFERENT = 1
_TROUBLE = 2


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is no regular expression: {error}") from None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Show where the requests of two recorded runs first differ, where their replies do, "
        "and the totals of both."
    )
    parser.epilog = "The status is 0 if the runs are the same, 1 if they differ, and 2 for trouble."
    add = parser.add_argument
    add("first", metavar="A", type=file_path, help="a recording, a mitmproxy flow file or a HAR")
    add("second", metavar="B", type=file_path, help="another")
    add(
        "--ignore",
        metavar="REGEX",
        type=_pattern,
        action="append",
        default=[],
        help="set aside text that matches, as relay_replay_ignore does; may be repeated",
    )
    add("--prices", metavar="FILE", type=file_path, help="a JSON file of your own prices")


def run(arguments: argparse.Namespace) -> int:
    paths = (arguments.first, arguments.second)
    for path in paths:
        if path.is_fifo():
            return _trouble(f"{path} is a pipe, which cannot be read twice. Save it to a file.")
    try:
        prices = read_prices(arguments.prices)
        with Progress("responses-relay diff") as progress, _each_warning_once():
            totals = [_totals(path, prices, progress.show) for path in paths]
            # The two are read side by side, so the first one speaks for both.
            first = partial(
                files.read_turns, paths[0], lambda words: progress.show(f"comparing, {words}")
            )
            second = partial(files.read_turns, paths[1], lambda words: None)
            found = compare(first, second, arguments.ignore)
    except (FlowFileError, PricesError, NoRoom) as error:
        return _trouble(str(error))
    except (Unparsable, RecursionError):
        return _trouble("a request or reply is nested too deeply to compare")
    if not print_text(run_diff.render(found, *totals), reader_may_leave=False):
        return _TROUBLE
    status = _SAME
    for path, unread in zip(paths, found.unread, strict=True):
        if unread:
            status = _trouble(
                f"{path} lacks a body of {counted(unread, 'exchange')}, which could not be "
                "compared. Record with relay_record."
            )
    return _DIFFERENT if found.differ else status


@contextmanager
def _each_warning_once() -> Iterator[None]:
    """Hide the repeats of a warning about a file, which is read three times."""
    said: Counter[str] = Counter()

    def is_new(record: logging.LogRecord) -> bool:
        said[record.getMessage()] += 1
        return said[record.getMessage()] == 1

    files.logger.addFilter(is_new)
    try:
        yield
    finally:
        files.logger.removeFilter(is_new)


def _totals(path: Path, prices: Prices, show: files.Show) -> RunTotals:
    with closing(Texts()) as texts:
        contents = ReportContents(texts, prices)
        asyncio.run(read_into(contents, path, show))
        return RunTotals(str(path), contents.total, contents.prices.cost(contents.total.charges))


def _trouble(message: str) -> int:
    print_message("diff", message)
    return _TROUBLE

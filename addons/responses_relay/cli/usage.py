"""`responses-relay usage`: the tokens and cost of past runs, or of one run with their causes."""

import argparse
import os
import re
import sys
from datetime import date, datetime, time, timedelta
from pathlib import Path

from responses_relay.cli.commands import Misuse, file_path
from responses_relay.cli.output import print_message, print_text
from responses_relay.support.text import inert
from responses_relay.usage.file import places
from responses_relay.usage.file.runs import NoSuchRun
from responses_relay.usage.file.schema import UsageFileError
from responses_relay.usage.file.sums import GROUPINGS, Period, UsageSums, add_up
from responses_relay.usage.price_file import PricesError, read_prices
from responses_relay.usage.prices import Prices
from responses_relay.views import usage_sums

_NAMED_DAYS = {"today": "0d", "yesterday": "1d"}
_ONLY_FOR_SUMS = ("since", "until", "by", "csv")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = "Show the tokens and cost of past runs, or explain one of them."
    add = parser.add_argument
    add("run_id", metavar="RUN", nargs="?", help="a run to explain: its id, a start of it, or last")
    add("--since", metavar="WHEN", type=_since, help="today, yesterday, 7d or a date")
    add("--until", metavar="WHEN", type=_until, help="the last day to count, in the same forms")
    add("--by", type=str.lower, choices=GROUPINGS, help="default: day")
    add("--prices", metavar="FILE", type=file_path, help="your prices, for turns that had none")
    add("--file", metavar="FILE", help="a relay's relay_usage; default: the file that run writes")
    forms = parser.add_mutually_exclusive_group()
    forms.add_argument("--json", action="store_true", help="print JSON in place of text")
    forms.add_argument("--csv", action="store_true", default=None, help="print the table as CSV")


def run(arguments: argparse.Namespace) -> int:
    _check(arguments)
    file = Path(os.path.expanduser(arguments.file or places.default_file()))
    try:
        prices = read_prices(arguments.prices)
        if arguments.run_id is None:
            text = _sums(file, prices, arguments)
        else:
            text = _one_run(file, prices, arguments)
    except (PricesError, NoSuchRun) as error:
        print_message("usage", str(error))
        return 1
    except UsageFileError as error:
        print_message("usage", f"cannot read {file}: {error}")
        return 1
    return 0 if print_text(text) else 1


def _check(arguments: argparse.Namespace) -> None:
    given = [name for name in _ONLY_FOR_SUMS if getattr(arguments, name) is not None]
    if arguments.run_id is not None and given:
        raise Misuse(f"--{given[0]} is for the table of all runs, so it cannot go with a RUN")
    period = _period(arguments)
    if period.until <= period.since:
        raise Misuse("--until is before --since")


def _one_run(file: Path, prices: Prices, arguments: argparse.Namespace) -> str:
    # These would add a tenth of a second to every table.
    from responses_relay.usage.file.explained_run import explain
    from responses_relay.views import usage_run

    if _is_not_made_yet(file, arguments):
        raise NoSuchRun(f"no run has been noted yet in {file}")
    explained = explain(file, arguments.run_id, prices)
    return usage_run.as_json(explained) if arguments.json else usage_run.as_text(explained)


def _sums(file: Path, prices: Prices, arguments: argparse.Namespace) -> str:
    sums = UsageSums(arguments.by or "day")
    if not _is_not_made_yet(file, arguments):
        sums = add_up(file, sums.by, _period(arguments), prices)
    if arguments.json:
        return usage_sums.as_json(sums)
    if arguments.csv:
        return usage_sums.as_csv(sums)
    if sums.rows:
        return usage_sums.as_table(sums, _block())
    bounds = [
        f"{word} {datetime.fromtimestamp(moment):%Y-%m-%d %H:%M}"
        for word, moment in (("since", arguments.since), ("before", arguments.until))
        if moment is not None
    ]
    if bounds:
        return f"No turns {' and '.join(bounds)}."
    return f"No turns yet. `responses-relay run` notes them in {inert(str(file))}."


def _period(arguments: argparse.Namespace) -> Period:
    bounds = {"since": arguments.since, "until": arguments.until}
    return Period(**{name: moment for name, moment in bounds.items() if moment is not None})


def _since(text: str) -> float:
    return _moment(text, days_later=0)


def _until(text: str) -> float:
    return _moment(text, days_later=1)


def _moment(text: str, days_later: int) -> float:
    """A Unix time: the one that is given, or the local midnight so many days after a day's own."""
    word = text.strip().lower()
    days = re.fullmatch(r"(\d{1,9}) ?d(ays?)?", _NAMED_DAYS.get(word, word))
    try:
        if days:
            day = date.today() - timedelta(int(days[1]))
        elif len(word) <= len("2026-03-31"):
            day = date.fromisoformat(word.upper())
        else:
            return datetime.fromisoformat(word.upper()).timestamp()
        return datetime.combine(day + timedelta(days_later), time.min).timestamp()
    except (ValueError, OverflowError):
        raise argparse.ArgumentTypeError(
            f"takes today, yesterday, days such as 7d, or a date such as 2026-03-31, not {text!r}"
        ) from None


def _is_not_made_yet(file: Path, arguments: argparse.Namespace) -> bool:
    """Whether this is the default file, and is missing. Raises `UsageFileError` for another."""
    try:
        file.stat()
    except OSError as error:
        if isinstance(error, FileNotFoundError) and not arguments.file:
            return True
        raise UsageFileError(error.strerror) from None
    return False


def _block() -> str:
    """The character that the table's bars are made of."""
    encoding = getattr(sys.stdout, "encoding", None) or ""
    return "█" if encoding.lower() == "utf-8" else "#"

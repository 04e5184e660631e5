"""`responses-relay usage`: the tokens and cost of past runs."""

import argparse
import os
import re
import sys
from datetime import date, datetime, time, timedelta
from pathlib import Path

from responses_relay.cli.output import print_message, print_text
from responses_relay.support.text import inert
from responses_relay.usage.file import places
from responses_relay.usage.file.schema import UsageFileError
from responses_relay.usage.file.sums import GROUPINGS, UsageSums, add_up
from responses_relay.views import usage_sums

_NAMED_DAYS = {"today": "0d", "yesterday": "1d"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = "Show the tokens and cost of past runs."
    add = parser.add_argument
    add("--since", metavar="WHEN", type=_since, default=0, help="today, yesterday, 7d or a date")
    add("--by", type=str.lower, choices=GROUPINGS, default="day", help="default: day")
    add("--file", metavar="FILE", help="a relay's relay_usage; default: the file that run writes")
    forms = parser.add_mutually_exclusive_group()
    forms.add_argument("--json", action="store_true", help="print JSON in place of the table")
    forms.add_argument("--csv", action="store_true", help="print CSV in place of the table")


def run(arguments: argparse.Namespace) -> int:
    file = Path(os.path.expanduser(arguments.file or places.default_file()))
    try:
        sums = _read(file, arguments)
    except UsageFileError as error:
        print_message("usage", f"cannot read {file}: {error}")
        return 1
    return 0 if print_text(_text(sums, file, arguments)) else 1


def _text(sums: UsageSums, file: Path, arguments: argparse.Namespace) -> str:
    if arguments.json:
        return usage_sums.as_json(sums)
    if arguments.csv:
        return usage_sums.as_csv(sums)
    if sums.rows:
        return usage_sums.as_table(sums, _block())
    if arguments.since:
        return f"No turns since {datetime.fromtimestamp(arguments.since):%Y-%m-%d %H:%M}."
    return f"No turns yet. `responses-relay run` notes them in {inert(str(file))}."


def _since(text: str) -> float:
    """A Unix time. Days begin at the local midnight."""
    word = text.strip().lower()
    days = re.fullmatch(r"(\d{1,9}) ?d(ays?)?", _NAMED_DAYS.get(word, word))
    try:
        if days:
            day = date.today() - timedelta(int(days[1]))
            return datetime.combine(day, time.min).timestamp()
        return datetime.fromisoformat(word.upper()).timestamp()
    except (ValueError, OverflowError):
        raise argparse.ArgumentTypeError(
            f"takes today, yesterday, days such as 7d, or a date such as 2026-03-31, not {text!r}"
        ) from None


def _read(file: Path, arguments: argparse.Namespace) -> UsageSums:
    try:
        file.stat()
    except OSError as error:
        if isinstance(error, FileNotFoundError) and not arguments.file:  # Nothing has been run yet.
            return UsageSums(arguments.by)
        raise UsageFileError(error.strerror) from None
    return add_up(file, arguments.by, arguments.since)


def _block() -> str:
    """The character that the table's bars are made of."""
    encoding = getattr(sys.stdout, "encoding", None) or ""
    return "█" if encoding.lower() == "utf-8" else "#"

"""`responses-relay show FILE`: a recording as transcripts, for a person or for git's textconv."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from responses_relay.api.jsontext import Unparsable
from responses_relay.cli.output import print_message, print_text
from responses_relay.recording import files
from responses_relay.recording.turns import turns_in
from responses_relay.views.review import Review


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = "Print a recording as transcripts, less what differs from run to run."
    parser.add_argument("file", metavar="FILE", type=Path, help="a recording or HAR")


def run(arguments: argparse.Namespace) -> int:
    try:
        # git's textconv wants the same bytes in every locale.
        return 0 if print_text(_lines(arguments.file), encoding="utf-8") else 1
    except files.FlowFileError as error:
        print_message("show", str(error))
        return 1


def _lines(path: Path) -> Iterator[str]:
    review = Review()
    for number, flow in enumerate(files.read(path), 1):
        for turn in turns_in(flow):
            if turn.request_body is None:
                continue
            try:
                yield from review.exchange(number, turn)
            except (Unparsable, RecursionError):
                yield f"=== flow {number}: nested too deeply to show\n"

"""`responses-relay show FILE`: a recording as transcripts, for a person or for git's textconv."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

from responses_relay.api.jsontext import Unparsable
from responses_relay.cli.output import print_message
from responses_relay.recording import files
from responses_relay.recording.turns import turns_in
from responses_relay.views.review import Review


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "responses-relay show",
        description="Print a recording as transcripts, less what differs from run to run.",
    )
    parser.add_argument("file", metavar="FILE", type=Path, help="a recording or HAR")
    path = parser.parse_args(argv).file
    try:
        for line in _lines(path):
            sys.stdout.buffer.write(f"{line}\n".encode())
        sys.stdout.flush()
    except files.FlowFileError as error:
        print_message("show", str(error))
        return 1
    except BrokenPipeError:  # As after `| head`. Python would try to flush again at exit.
        sys.stdout = None
    return 0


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

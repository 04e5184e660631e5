"""`responses-relay report`: what a recorded run cost, and what broke its prompt cache."""

import argparse
import asyncio
import json
import os
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from responses_relay.cli import argument_types
from responses_relay.cli.output import print_message, print_text
from responses_relay.recording.files import FlowFileError
from responses_relay.support.text import counted
from responses_relay.usage.price_file import PricesError, read_prices
from responses_relay.views.report import page, text_and_json
from responses_relay.views.report.contents import ReportContents
from responses_relay.views.report.reading import read_into
from responses_relay.views.report.texts import Texts


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="responses-relay report",
        description="Show what a recorded run cost, where its tokens went, and what was waste.",
    )
    add = parser.add_argument
    path = argument_types.path
    add("file", metavar="FILE", type=path, help="a recording, any mitmproxy flow file, or a HAR")
    add("--json", action="store_true", help="print JSON in place of text")
    add("--html", metavar="OUT", type=path, help="also write the report as one HTML page")
    add("--prices", metavar="FILE", type=path, help="a JSON file of your own prices")
    return parser


def main(argv: list[str]) -> int:
    options = _parser().parse_args(argv)
    file = options.file
    out = options.html
    inputs = [path.resolve() for path in (file, options.prices) if path]
    if out and out.resolve() in inputs:
        return _fail(f"--html would overwrite {out}")
    with closing(Texts()) as texts:
        try:
            run = ReportContents(texts, read_prices(options.prices))
            bodiless = asyncio.run(read_into(run, file))
        except (FlowFileError, PricesError) as error:
            return _fail(str(error))
        if bodiless:
            _say(
                f"{file} lacks the streamed replies of {counted(bodiless, 'flow')}, so their "
                "tokens are not counted. Record with relay_record."
            )
        if options.json:
            print_text(json.dumps(text_and_json.as_json(run), indent=2))
        else:
            text = text_and_json.as_text(run)
            print_text(text or f"{file} has no Responses or chat completions request.")
        try:
            if out:
                _write_privately(out, page.render(run, file.name))
        except OSError as error:
            return _fail(f"cannot write {out}: {error.strerror}")
    return 0


def _say(message: str) -> None:
    print_message("report", message)


def _fail(message: str) -> int:
    _say(message)
    return 1


def _write_privately(path: Path, parts: Iterable[str]) -> None:
    """The page holds the conversations, so only its owner may read it."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        if path.is_file():  # One that was there has kept its mode.
            path.chmod(0o600)
        file.writelines(part.encode(errors="backslashreplace") for part in parts)

"""`responses-relay report`: what a recorded run cost, and what broke its prompt cache."""

import argparse
import asyncio
import json
import os
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from responses_relay.cli.commands import file_path
from responses_relay.cli.output import print_message, print_text
from responses_relay.recording.files import FlowFileError
from responses_relay.support.text import counted
from responses_relay.usage.price_file import PricesError, read_prices
from responses_relay.views.report import page, text_and_json
from responses_relay.views.report.contents import ReportContents
from responses_relay.views.report.reading import read_into
from responses_relay.views.report.texts import Texts


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = "Show what a recorded run cost, where its tokens went, and what was waste."
    add = parser.add_argument
    add(
        "file",
        metavar="FILE",
        type=file_path,
        help="a recording, a mitmproxy flow file or a HAR",
    )
    add("--json", action="store_true", help="print JSON in place of text")
    add("--html", metavar="OUT", type=file_path, help="also write the report as one HTML page")
    add("--prices", metavar="FILE", type=file_path, help="a JSON file of your own prices")


def run(arguments: argparse.Namespace) -> int:
    file = arguments.file
    out = arguments.html
    inputs = [path.resolve() for path in (file, arguments.prices) if path]
    if out and out.resolve() in inputs:
        return _fail(f"--html would overwrite {out}")
    with closing(Texts()) as texts:
        try:
            contents = ReportContents(texts, read_prices(arguments.prices))
            bodiless = asyncio.run(read_into(contents, file))
        except (FlowFileError, PricesError) as error:
            return _fail(str(error))
        if bodiless:
            _say(
                f"{file} lacks the streamed replies of {counted(bodiless, 'flow')}, so their "
                "tokens are not counted. Record with relay_record."
            )
        if arguments.json:
            text = json.dumps(text_and_json.as_json(contents), indent=2)
        else:
            text = text_and_json.as_text(contents)
        was_printed = print_text(text or f"{file} has no Responses or chat completions request.")
        try:
            if out:
                _write_privately(out, page.render(contents, file.name))
        except OSError as error:
            return _fail(f"cannot write {out}: {error.strerror}")
    return 0 if was_printed else 1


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

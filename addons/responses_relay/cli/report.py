"""`responses-relay report`: what a recorded run cost, and what broke its prompt cache."""

import argparse
import asyncio
import json
from collections.abc import Iterable
from contextlib import ExitStack, closing
from pathlib import Path

from responses_relay.cli.commands import file_path
from responses_relay.cli.output import print_message, print_text
from responses_relay.launch.draft import replacing, writing
from responses_relay.launch.errors import UserError
from responses_relay.recording.files import FlowFileError
from responses_relay.support.progress import Progress
from responses_relay.support.text import counted
from responses_relay.usage.price_file import PricesError, read_prices
from responses_relay.views.report import page, text_and_json
from responses_relay.views.report.contents import ReportContents
from responses_relay.views.report.reading import read_into
from responses_relay.views.report.texts import NoRoom, Texts

_REQUEST = "Responses or chat completions request"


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
    try:
        with closing(Texts()) as texts, Progress("responses-relay report") as progress:
            contents = ReportContents(texts, read_prices(arguments.prices))
            bodiless = asyncio.run(read_into(contents, file, progress.show))
            text = _as_text(contents, arguments.json)
            progress.erase()
            if bodiless:
                _say(
                    f"{file} lacks the streamed replies of {counted(bodiless, 'flow')}, so their "
                    "tokens are not counted. Record with relay_record."
                )
            was_printed = print_text(text or f"{file} has no {_REQUEST}.")
            if out:
                progress.show(f"writing {out.name}")
                _write_page(out, page.render(contents, file.name))
    except (FlowFileError, PricesError, NoRoom, UserError) as error:
        return _fail(str(error))
    return 0 if was_printed else 1


def _as_text(contents: ReportContents, is_json: bool) -> str:
    if is_json:
        return json.dumps(text_and_json.as_json(contents), indent=2)
    return text_and_json.as_text(contents)


def _say(message: str) -> None:
    print_message("report", message)


def _fail(message: str) -> int:
    _say(message)
    return 1


def _write_page(path: Path, parts: Iterable[str]) -> None:
    """The page takes an old one's place only once it is whole, and only its owner may read it."""
    with writing(path), ExitStack() as stack:
        is_stream = path.exists() and not path.is_file()  # Such as /dev/stdout.
        written = path if is_stream else stack.enter_context(replacing(path.resolve(), ".html"))
        with written.open("wb") as file:
            file.writelines(part.encode(errors="backslashreplace") for part in parts)

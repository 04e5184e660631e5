"""Reading a recording: a flow file, the text form, a HAR or a cassette. It may be cut short."""

import codecs
import json
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from io import BufferedReader
from pathlib import Path
from typing import Any, BinaryIO

from mitmproxy import http, io
from mitmproxy.flow import Flow

from responses_relay import flows
from responses_relay.config.values import Config
from responses_relay.recording import cassette, har, limits
from responses_relay.recording.text import markers
from responses_relay.recording.text.flows import TextFlows
from responses_relay.recording.text.limits import check_length
from responses_relay.recording.text.mistakes import Mistake
from responses_relay.recording.turns import RecordedTurn, turns_in
from responses_relay.support.progress import Progress
from responses_relay.support.text import counted, size

logger = logging.getLogger(__name__)

# A flow is a tnetstring dictionary: its length, then the length and name of its first key.
_START = re.compile(rb"(\d{1,12}):\d{1,2}:[a-z_]+;")
_CUT_START = re.compile(rb"\d{1,12}(:(\d{1,2}(:[a-z_]*)?)?)?")
_LENGTH = re.compile(rb"(\d{1,12}):")
_LARGE = 20_000_000
_HEAD = 4096

type Show = Callable[[str], None]
"""Is told how far the reading has come, in words for a person."""


class FlowFileError(Exception):
    pass


def is_text(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml")


@contextmanager
def naming_lines(path: Path) -> Iterator[None]:
    try:
        yield
    except Mistake as mistake:
        raise FlowFileError(f"{path}, line {mistake.line or 1}: {mistake}") from None


def whole_length(file: BinaryIO) -> int | None:
    """How many bytes the whole flows take.

    None unless what follows them is white space, as a hook may add, or the start of another.
    """
    length = file.seek(0, os.SEEK_END)
    position = 0
    while position < length:
        file.seek(position)
        head = file.read(64)
        start = _START.match(head)
        if start is None:
            is_last = position + len(head) == length
            if position and is_last and (head.isspace() or _CUT_START.fullmatch(head.rstrip())):
                return position
            return None
        end = position + len(start[1]) + int(start[1]) + 2
        if end > length:
            break
        file.seek(end - 1)
        if file.read(1) != b"}":
            return None
        position = end
    return position


def begins_as_flow_file(file: BinaryIO) -> bool:
    file.seek(0)
    return _START.match(file.read(64)) is not None


def _load_json(data: bytes) -> Any:
    limits.check_json(data, "it")
    return json.loads(data.decode("utf-8-sig", errors="surrogatepass"))


def _check_flow_at(file: BinaryIO, offset: int) -> None:
    """Raises `OverLimit`, or `ValueError` if no flow begins there."""
    rest = file.seek(0, os.SEEK_END) - offset
    file.seek(offset)
    start = _LENGTH.match(file.read(64))
    if start is None or int(start[1]) > rest:
        raise ValueError("no flow begins here")
    length = int(start[1])
    limits.check_size(length, limits.LARGEST_FLOW, "one of its flows")
    if length > limits.MOST_FLOW_VALUES:
        file.seek(offset + start.end())
        limits.check_flow(file.read(length), "one of its flows")


def _check_bodies(flow: http.HTTPFlow) -> None:
    """Refuse a flow whose request, or whose reply from a model, would take too much to parse."""
    parsed: list[http.Message] = [] if flows.PARSED_REQUEST.get(flow) else [flow.request]
    if flow.response and flows.api_of(flow.request):
        parsed.append(flow.response)
    for message in parsed:
        body = flows.body_of(message, Config.max_request).data or b""
        if body[:_HEAD].lstrip().startswith((b"{", b"[")) or flows.api_of(flow.request):
            limits.check_json(body, "one of its bodies")
    if flow.websocket and flows.is_upgrade(flow.request):
        for sent in flow.websocket.messages:
            limits.check_json(sent.content, "one of its messages")


def _show_nothing(words: str) -> None:
    pass


def read(path: Path, show: Show | None = None) -> Iterator[http.HTTPFlow]:
    with closing(FlowFile(path, show)) as file:
        yield from file


def read_turns(path: Path, show: Show | None = None) -> Iterator[RecordedTurn]:
    for flow in read(path, show):
        yield from turns_in(flow)


def read_open(file: BinaryIO, name: Path) -> Iterator[Flow]:
    """Every kind of flow, from a file that mitmproxy has opened or been sent."""
    with closing(FlowFile(name)) as recording:
        yield from recording.flows_in(file)


class FlowFile:
    """A recording in any form. It is read through once; after that, any flow can be read again."""

    def __init__(
        self, path: Path, show: Show | None = None, read_ahead: TextFlows | None = None
    ) -> None:
        """With no `show`, a large flow file has a line of progress of its own.

        `read_ahead` is used if it is of the same text as the file now has.
        """
        self._path = path
        self._show = show
        self._read_ahead = read_ahead
        self._opened: list[BinaryIO] = []
        self._readers: list[Callable[[], http.HTTPFlow]] = []

    def __iter__(self) -> Iterator[http.HTTPFlow]:
        try:
            # It stays open, so that a new recording can take its name meanwhile.
            file = self._path.open("rb")
            self._opened.append(file)
            for flow in self.flows_in(file):
                if isinstance(flow, http.HTTPFlow):
                    yield flow
        except OSError as error:
            raise FlowFileError(f"cannot read {self._path}: {error.strerror}") from None

    def flows_in(self, file: BinaryIO) -> Iterator[Flow]:
        try:
            yield from self._in_any_form(file)
        except (limits.OverLimit, cassette.BadCassette) as error:
            raise FlowFileError(f"{self._path} cannot be read, since {error}") from None

    def _in_any_form(self, file: BinaryIO) -> Iterator[Flow]:
        if not (isinstance(file, BufferedReader) and file.seekable()):  # Such as a pipe.
            copy = tempfile.TemporaryFile()  # noqa: SIM115
            self._opened.append(copy)
            shutil.copyfileobj(file, copy)
            file = copy
        file.seek(0)
        head = file.read(_HEAD)
        file.seek(0)
        if not head:
            raise FlowFileError(f"{self._path} is empty")
        if _START.match(head):
            return self._binary(file)
        if cassette.is_yaml_cassette(head) and not markers.has_header(head):
            return self._counted(self._exported(file, cassette.load_yaml))
        if is_text(self._path) or markers.has_header(head):
            return self._counted(self._text(file))
        if head.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{"):
            return self._counted(self._exported(file, _load_json))
        return self._binary(file)

    def _counted(self, found: Iterator[Flow]) -> Iterator[Flow]:
        """Show how many flows have been read, for a form that does not say how many it has."""
        show = self._show or _show_nothing
        show(f"reading {self._path.name}")
        for count, flow in enumerate(found, 1):
            yield flow
            show(f"reading {self._path.name}: {counted(count, 'flow')}")

    def _text(self, file: BinaryIO) -> Iterator[Flow]:
        with naming_lines(self._path):
            check_length(file.seek(0, os.SEEK_END))
        file.seek(0)
        data = file.read()
        text = self._read_ahead
        if text is None or not text.is_of(data):
            text = TextFlows(data)
        with naming_lines(self._path):
            for index, flow in enumerate(text):
                self._readers.append(partial(text.flow_at, index))
                _check_bodies(flow)
                yield flow
        warning = text.cut_texts.warning()
        if warning:
            logger.warning(f"relay: {self._path}, {warning}")
        if text.whole_length < len(data):
            line = data.count(b"\n", 0, text.whole_length) + 1
            logger.warning(
                f"relay: {self._path} was cut short, so the turn on line {line} is not used. "
                f"If that turn is whole, end it with the line `{markers.END}`."
            )

    def _exported(self, file: BinaryIO, load: Callable[[bytes], Any]) -> Iterator[Flow]:
        """A HAR or a cassette can only be parsed whole, so its flows are held."""
        limits.check_size(file.seek(0, os.SEEK_END), limits.LARGEST_EXPORT, "it")
        file.seek(0)
        try:
            for flow in har.flows_in(load(file.read(limits.LARGEST_EXPORT)), str(self._path)):
                _check_bodies(flow)
                self._readers.append(flow.copy)
                yield flow
        except (ValueError, RecursionError):
            raise self._corrupt() from None

    def _binary(self, file: BinaryIO) -> Iterator[Flow]:
        whole = whole_length(file)
        if whole is None:
            whole = file.seek(0, os.SEEK_END)  # The flows before the damage can still be shown.
        if not whole:
            raise self._corrupt()
        count = 0
        start = 0
        with ExitStack() as stack:
            show = self._show or _show_nothing
            if self._show is None and whole >= _LARGE:
                show = stack.enter_context(Progress("relay", after=0)).show
            while start < whole:
                flow = self._flow_at(file, start)
                if isinstance(flow, http.HTTPFlow):
                    _check_bodies(flow)
                    self._readers.append(partial(self._again, file, start, flow.id))
                count += 1
                start = file.tell()
                yield flow
                show(f"reading {self._path.name} ({size(whole)}): {100 * start // whole}%")
        file.seek(whole)
        if file.read(64).strip():
            logger.warning(f"relay: {self._path} was cut short; its {count} whole flows are used.")

    def _flow_at(self, file: BinaryIO, offset: int) -> Flow:
        try:
            _check_flow_at(file, offset)
            file.seek(offset)
            return next(iter(io.io.FlowReader(file).stream()))
        except limits.OverLimit:
            raise
        # For a damaged flow, mitmproxy raises whatever its constructors do.
        except Exception:
            raise self._corrupt() from None

    def _again(self, file: BinaryIO, offset: int, flow_id: str) -> http.HTTPFlow:
        with suppress(FlowFileError, limits.OverLimit):
            flow = self._flow_at(file, offset)
            if isinstance(flow, http.HTTPFlow) and flow.id == flow_id:
                return flow
        raise FlowFileError(f"{self._path} has been overwritten")

    def _corrupt(self) -> FlowFileError:
        problem = f"{self._path} is corrupt, or not a flow file or HAR"
        if self._path.suffix == ".flows":
            problem += ". If git or a hook has changed it, put `*.flows binary` in .gitattributes"
        return FlowFileError(problem)

    def __getitem__(self, index: int) -> http.HTTPFlow:
        return self._readers[index]()

    def close(self) -> None:
        for file in self._opened:
            file.close()

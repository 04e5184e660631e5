"""Reading flow files that may have been cut short."""

import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import BinaryIO

from mitmproxy import http, io

from responses_relay.api.text import inert, size

logger = logging.getLogger(__name__)

# A flow is a tnetstring dictionary: its length, then the length and name of its first key.
_START = re.compile(rb"(\d{1,12}):\d{1,2}:[a-z_]+;")
_CUT_START = re.compile(rb"\d{1,12}(:(\d{1,2}(:[a-z_]*)?)?)?")
_LARGE = 20_000_000


class Progress:
    """A line on the terminal that says how much of a large file has been read."""

    def __init__(self, name: str, total: int) -> None:
        self._label = f"relay: reading {inert(name)} ({size(total)})"
        self._total = total
        self._wanted = total >= _LARGE and sys.stderr.isatty()
        self._percent = -1

    def show(self, done: int) -> None:
        if not self._wanted:
            return
        percent = 100 * done // self._total
        if percent != self._percent:
            self._percent = percent
            print(f"\r{self._label}: {percent}%", end="", file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._percent >= 0:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


class FlowFileError(Exception):
    pass


def whole_length(file: BinaryIO) -> int | None:
    """How many bytes the whole flows take. None if what follows them is not the start of one."""
    length = os.fstat(file.fileno()).st_size
    position = 0
    while position < length:
        file.seek(position)
        head = file.read(64)
        start = _START.match(head)
        if start is None:
            if position and _CUT_START.fullmatch(head):
                return position
            return None
        end = position + len(start[1]) + int(start[1]) + 2
        if end > length:
            break
        position = end
    return position


def read(path: Path) -> Iterator[http.HTTPFlow]:
    with closing(FlowFile(path)) as file:
        yield from file


class FlowFile:
    """A flow file or HAR. It is read through once; after that, any flow can be read again."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: BinaryIO | None = None
        self._places: list[tuple[int, str] | http.HTTPFlow] = []
        """Each flow's offset and id. A HAR can only be parsed whole, so its flows are held."""

    def __iter__(self) -> Iterator[http.HTTPFlow]:
        try:
            # It stays open, so that a new recording can take its name meanwhile.
            file = self._path.open("rb")
            self._file = file
            head = file.peek(1)
            if not head:
                raise FlowFileError(f"{self._path} is empty")
            with closing(Progress(self._path.name, os.fstat(file.fileno()).st_size)) as progress:
                yield from self._flows(file, not head[:1].isdigit(), progress)
        except OSError as error:
            raise FlowFileError(f"cannot read {self._path}: {error.strerror}") from None

    def _flows(self, file: BinaryIO, har: bool, progress: Progress) -> Iterator[http.HTTPFlow]:
        path = self._path
        count = 0
        start = 0
        try:
            for flow in io.FlowReader(file).stream():
                count += 1
                end = 0
                if file.seekable():
                    end = file.tell()
                if isinstance(flow, http.HTTPFlow):
                    if har:
                        self._places.append(in_utf8(flow))
                    elif end:
                        self._places.append((start, flow.id))
                    else:  # A pipe cannot be read again.
                        self._places.append(flow)
                    yield flow
                if end:
                    file.seek(end)  # Another flow may have been read meanwhile.
                    progress.show(end)
                start = end
        # For a damaged flow, mitmproxy raises whatever its constructors do.
        except Exception:
            if not count or whole_length(file) in (None, path.stat().st_size):
                raise FlowFileError(f"{path} is corrupt, or not a flow file or HAR") from None
            logger.warning(f"relay: {path} was cut short; its {count} whole flows are used.")

    def __getitem__(self, index: int) -> http.HTTPFlow:
        place = self._places[index]
        if isinstance(place, http.HTTPFlow):
            return place
        offset, flow_id = place
        assert self._file
        with suppress(Exception):
            self._file.seek(offset)
            flow = next(iter(io.FlowReader(self._file).stream()))
            if isinstance(flow, http.HTTPFlow) and flow.id == flow_id:
                return flow
        raise FlowFileError(f"{self._path} has been overwritten")

    def close(self) -> None:
        if self._file:
            self._file.close()


def in_utf8(flow: http.HTTPFlow) -> http.HTTPFlow:
    """Mend a flow from a HAR, whose text mitmproxy encodes as Latin-1 where no charset is named.

    Its own HAR files were decoded the same way, so they come back as UTF-8 and are left alone.
    """
    for message in filter(None, (flow.request, flow.response)):
        raw = message.raw_content or b""
        try:
            raw.decode()
        except UnicodeDecodeError:
            if "charset" not in message.headers.get("content-type", ""):
                message.content = raw.decode("latin-1").encode()
    return flow

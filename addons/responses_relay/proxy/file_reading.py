"""mitmproxy's `-r` and mitmweb's File menu open whatever replay does, the text form too."""

import logging
from collections.abc import Iterator
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO

from mitmproxy.flow import Flow
from mitmproxy.io.io import FlowReader

from responses_relay.recording import files
from responses_relay.support.text import inert

logger = logging.getLogger(__name__)


def flows_in(file: BinaryIO) -> Iterator[Flow]:
    if isinstance(file, BufferedReader):
        first = file.peek(1)[:1]
        if not first or (first.isdigit() and not file.seekable()):  # A pipe may never end.
            yield from FlowReader(file).stream()
            return
    try:
        yield from files.read_open(file, Path(str(getattr(file, "name", "the file"))))
    except files.FlowFileError as error:
        logger.error(f"relay: {inert(str(error))}.")

"""Reading flow files that may have been cut short."""

import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from mitmproxy import http, io

logger = logging.getLogger(__name__)

# A flow is a tnetstring dictionary: its length, then the length and name of its first key.
_START = re.compile(rb"(\d{1,12}):\d{1,2}:[a-z_]+;")
_CUT_START = re.compile(rb"\d{1,12}(:(\d{1,2}(:[a-z_]*)?)?)?")


class FlowFileError(Exception):
    pass


def whole_length(file: BinaryIO) -> int | None:
    """How many bytes the whole flows take. None if what follows them is not the start of one."""
    size, position = os.fstat(file.fileno()).st_size, 0
    while position < size:
        file.seek(position)
        head = file.read(64)
        if not (start := _START.match(head)):
            return position if position and _CUT_START.fullmatch(head) else None
        end = position + len(start[1]) + int(start[1]) + 2
        if end > size:
            break
        position = end
    return position


def read(path: Path) -> Iterator[http.HTTPFlow]:
    count = 0
    try:
        with path.open("rb") as file:
            if not file.peek(1):
                raise FlowFileError(f"{path} is empty")
            try:
                for flow in io.FlowReader(file).stream():
                    count += 1
                    if isinstance(flow, http.HTTPFlow):
                        yield flow
            # For a damaged flow, mitmproxy raises whatever its constructors do.
            except Exception:
                if not count or whole_length(file) in (None, path.stat().st_size):
                    raise FlowFileError(f"{path} is corrupt, or not a flow file or HAR") from None
                logger.warning(f"relay: {path} was cut short; its {count} whole flows are used.")
    except OSError as error:
        raise FlowFileError(f"cannot read {path}: {error.strerror}") from None

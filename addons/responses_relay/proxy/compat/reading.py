"""mitmproxy reads files for `-r`, `-S` and `-C`, for its commands and for mitmweb's File menu."""

import logging
from collections.abc import Callable, Iterable
from typing import BinaryIO

from mitmproxy import io
from mitmproxy.flow import Flow
from mitmproxy.io.io import FlowReader, read_flows_from_paths

_READER_LOG = logging.getLogger("mitmproxy.addons.readfile")


def read_files_with(
    read: Callable[[BinaryIO], Iterable[Flow]], read_paths: Callable[[Iterable[str]], list[Flow]]
) -> None:
    """Replace the readers in `mitmproxy.io`, since there is no hook for another format."""

    class AnyFormReader(FlowReader):
        def stream(self) -> Iterable[Flow]:
            return read(self.fo)

    setattr(io, "FlowReader", AnyFormReader)  # noqa: B010
    setattr(io, "read_flows_from_paths", read_paths)  # noqa: B010


def read_files_as_before() -> None:
    setattr(io, "FlowReader", FlowReader)  # noqa: B010
    setattr(io, "read_flows_from_paths", read_flows_from_paths)  # noqa: B010


def hide_tracebacks() -> None:
    """Have `-r` log a failure with no traceback. Its message already gives the cause."""
    _READER_LOG.addFilter(_without_traceback)


def show_tracebacks() -> None:
    _READER_LOG.removeFilter(_without_traceback)


def _without_traceback(record: logging.LogRecord) -> bool:
    record.exc_info = None
    return True

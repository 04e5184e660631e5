"""mitmproxy reads files for `-r`, for `view.flows.load` and for mitmweb's File menu."""

from collections.abc import Callable, Iterable
from typing import BinaryIO

from mitmproxy import io
from mitmproxy.flow import Flow
from mitmproxy.io.io import FlowReader


def read_files_with(read: Callable[[BinaryIO], Iterable[Flow]]) -> None:
    """Each of those looks up `mitmproxy.io.FlowReader` anew, and there is no hook for a format."""

    class AnyFormReader(FlowReader):
        def stream(self) -> Iterable[Flow]:
            return read(self.fo)

    setattr(io, "FlowReader", AnyFormReader)  # noqa: B010


def read_files_as_before() -> None:
    setattr(io, "FlowReader", FlowReader)  # noqa: B010

"""mitmproxy reads files for `-r`, `-S` and `-C`, for its commands and for mitmweb's File menu."""

from collections.abc import Callable, Iterable
from typing import BinaryIO

from mitmproxy import io
from mitmproxy.flow import Flow
from mitmproxy.io.io import FlowReader, read_flows_from_paths


def read_files_with(
    read: Callable[[BinaryIO], Iterable[Flow]], read_paths: Callable[[Iterable[str]], list[Flow]]
) -> None:
    """Each of those looks up its reader in `mitmproxy.io` anew. There is no hook for a format."""

    class AnyFormReader(FlowReader):
        def stream(self) -> Iterable[Flow]:
            return read(self.fo)

    setattr(io, "FlowReader", AnyFormReader)  # noqa: B010
    setattr(io, "read_flows_from_paths", read_paths)  # noqa: B010


def read_files_as_before() -> None:
    setattr(io, "FlowReader", FlowReader)  # noqa: B010
    setattr(io, "read_flows_from_paths", read_flows_from_paths)  # noqa: B010

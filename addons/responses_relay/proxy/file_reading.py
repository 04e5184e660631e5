"""mitmproxy's `-r`, `-S` and `-C`, and mitmweb's File menu, open whatever replay does."""

import logging
from collections.abc import Iterable, Iterator
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO

from mitmproxy import http
from mitmproxy.exceptions import FlowReadException
from mitmproxy.flow import Flow
from mitmproxy.io.io import FlowReader

from responses_relay import flows
from responses_relay.api.credentials import PLACEHOLDER
from responses_relay.proxy.compat import reading
from responses_relay.support.text import inert

logger = logging.getLogger(__name__)


class _Unreadable(Exception):
    """A file that the relay's own readers have refused."""


def begin() -> None:
    reading.read_files_with(_shown_flows, _flows_at)


def end() -> None:
    reading.read_files_as_before()


def _shown_flows(file: BinaryIO) -> Iterator[Flow]:
    try:
        yield from _flows_in(file)
    except _Unreadable as error:
        logger.error(f"relay: {error}.")


def _flows_at(paths: Iterable[str]) -> list[Flow]:
    found: list[Flow] = []
    for path in paths:
        try:
            with Path(path).expanduser().open("rb") as file:
                found += _flows_in(file)
        except OSError as error:
            raise FlowReadException(f"cannot read {inert(str(path))}: {error.strerror}") from None
        except _Unreadable as error:
            raise FlowReadException(str(error)) from None
    return found


def _flows_in(file: BinaryIO) -> Iterator[Flow]:
    from responses_relay.recording import files  # It is slow to import, and few relays read one.

    if isinstance(file, BufferedReader):
        first = file.peek(1)[:1]
        if not first or (first.isdigit() and not file.seekable()):  # A pipe may never end.
            yield from FlowReader(file).stream()
            return
    try:
        yield from files.read_open(file, Path(str(getattr(file, "name", "the file"))))
    except files.FlowFileError as error:
        raise _Unreadable(inert(str(error))) from None


def placeholder_warning(request: http.Request) -> str | None:
    """What to tell a user who sends a recorded request again, if it lacks its key."""
    pairs = flows.header_pairs(request.headers)
    headers = sorted({name.lower() for name, value in pairs if PLACEHOLDER.search(value)})
    if headers:
        name = "authorization" if "authorization" in headers else headers[0]
        value = "Bearer KEY" if name == "authorization" else "KEY"
        where = ", ".join(headers)
        cure = f"--modify-headers '/~q/{name}/{value}'"
    elif PLACEHOLDER.search(request.path):
        where = "the URL"
        cure = "--map-remote '|redacted-[0-9a-f]+|KEY'"
    else:
        return None
    return inert(
        f"a recording holds no keys, so the key that is sent in {where} is a placeholder. "
        f"Give your own with {cure}."
    )

"""`relay_record`: appending flows to a file that only its owner can read.

Flows are written in the order that they were added. A small one is on disk when `add` returns,
unless it must wait its turn. A large one is scrubbed and written in a thread, while streams go on.
Until the first flow, the file is neither made nor changed.
"""

import logging
import os
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from mitmproxy import http
from mitmproxy.io import tnetstring

from responses_relay.api import faults, flows
from responses_relay.api.credentials import HeaderNames
from responses_relay.api.outcome import Result
from responses_relay.api.text import size
from responses_relay.recording import files
from responses_relay.recording.files import FlowFileError
from responses_relay.recording.scrub import scrubbed
from responses_relay.storage.state import writable

logger = logging.getLogger(__name__)

_SMALL = 256 * 1024
_FLOW_OVERHEAD = 10_000
_MESSAGE_OVERHEAD = 100
# Beyond this backlog, traffic waits for the disk: no flow is dropped, and memory is bounded.
_MOST_WAITING = 256 * 1024**2


class Recorder:
    """With `misses_only`, what came from a recording is not recorded again."""

    def __init__(self, path: Path, misses_only: bool = False) -> None:
        self.path = path
        self.misses_only = misses_only
        self._failing = False
        self._writer = ThreadPoolExecutor(1, "relay-recorder")
        self._waiting: deque[tuple[Future[None], int]] = deque()
        self._file: BinaryIO | None = None
        whole = _check(path)
        self._is_slow_to_open = whole > _SMALL  # Opening it walks through its flows.
        if whole and not misses_only:
            logger.warning(
                f"relay: {path} already holds a recording ({size(whole)}). New flows are appended, "
                "and replay gives a repeated request its old answer first. To record afresh, "
                "delete the file; to add only what it lacks, also set relay_replay to it."
            )

    def add(self, flow: http.HTTPFlow, limit: int) -> None:
        if self.misses_only and flows.REPLAYED.get(flow):
            return
        work = (flow.get_state(), limit, flows.credential_headers())  # The flow may change later.
        weight = _weight(flow)
        self._make_room(weight)
        opens_slowly = self._file is None and self._is_slow_to_open
        if self._waiting or weight > _SMALL or opens_slowly:
            self._waiting.append((self._writer.submit(self._record, *work), weight))
        else:
            self._record(*work)

    def _make_room(self, weight: int) -> None:
        while self._waiting:
            oldest, _ = self._waiting[0]
            if not oldest.done():
                backlog = sum(held for _, held in self._waiting)
                if backlog + weight <= _MOST_WAITING:
                    return
            self._waiting.popleft()
            oldest.result()

    def reopen(self) -> None:
        """Flows that are added from now on go to whatever file has the path."""
        self._waiting.append((self._writer.submit(self._reopen), 0))

    def _reopen(self) -> None:
        with faults.contained():
            try:
                file = _open_to_append(self.path)
            except FlowFileError as error:
                logger.warning(f"relay: {error}. Flows still go to the file that was open.")
                return
            earlier = self._file
            self._file = file
            if earlier:
                earlier.close()
            logger.info(f"relay: opened {self.path} anew.")

    def _record(self, state: Any, limit: int, more: HeaderNames) -> None:
        with faults.contained():
            flow = scrubbed(state, limit, more)
            if flow.metadata.get("relay", {}).get("outcome") not in (None, Result.INTERRUPTED):
                flow.error = None  # A client that hangs up at the terminal event has lost nothing.
            self._write(tnetstring.dumps(flow.get_state()))

    def _write(self, data: bytes) -> None:
        try:
            if self._file is None:
                self._file = _open_to_append(self.path)
            _append(self._file, data)
        except FlowFileError as error:
            self._warn_of_failure(str(error))
        except OSError as error:
            self._warn_of_failure(error.strerror)
        else:
            self._failing = False

    def _warn_of_failure(self, cause: str | None) -> None:
        if not self._failing:
            logger.warning(f"relay: flows are not being recorded in {self.path}: {cause}.")
        self._failing = True

    def close(self) -> None:
        """Returns once every flow is on disk."""
        self._writer.shutdown()
        if self._file:
            self._file.close()


def _check(path: Path) -> int:
    """How many bytes of whole flows the file holds. Raises `FlowFileError`, and changes nothing."""
    try:
        if not writable.check_file(path):
            return 0
        with open(path, "r+b", 0) as file:
            return _whole_length(path, file)
    except OSError as error:
        raise FlowFileError(f"cannot write {path}: {error.strerror}") from None


def _open_to_append(path: Path) -> BinaryIO:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with ExitStack() as on_failure:
            opener = partial(os.open, mode=0o600)
            file = on_failure.enter_context(open(path, "a+b", 0, opener=opener))
            whole = _whole_length(path, file)
            path.chmod(0o600)
            if whole < path.stat().st_size:  # Or every later flow would be unreadable.
                logger.warning(f"relay: {path} ended inside a flow. That fragment is removed.")
                file.truncate(whole)
            on_failure.pop_all()
            return file
    except OSError as error:
        raise FlowFileError(f"cannot write {path}: {error.strerror}") from None


def _whole_length(path: Path, file: BinaryIO) -> int:
    whole = None
    if path.is_file():
        whole = files.whole_length(file)
    if whole is None:
        raise FlowFileError(f"{path} is not a flow file, so nothing is appended to it")
    return whole


def _append(file: BinaryIO, data: bytes) -> None:
    """If not all of it can be written, none of it stays."""
    end = file.seek(0, os.SEEK_END)
    rest = memoryview(data)
    try:
        while rest:
            written = file.write(rest)
            rest = rest[written:]
    except OSError:
        with suppress(OSError):
            file.truncate(end)
        raise


def _weight(flow: http.HTTPFlow) -> int:
    """About how many bytes there are to scrub."""
    weight = _FLOW_OVERHEAD
    for message in (flow.request, flow.response):
        if message is None:
            continue
        weight += len(message.raw_content or b"")
        if flows.content_coding(message):
            weight += _SMALL  # A compressed body may be of any size, so it never counts as small.
    if flow.websocket:
        weight += sum(len(sent.content) + _MESSAGE_OVERHEAD for sent in flow.websocket.messages)
    return weight

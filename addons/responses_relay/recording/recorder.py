"""`relay_record`: appending flows to a file that only its owner can read.

Flows are written in the order that they were added. A small one is on disk when `add` returns,
unless it must wait its turn. A large one is scrubbed and written in a thread, while streams go on.
"""

import logging
import os
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from mitmproxy import http
from mitmproxy.io import tnetstring

from responses_relay.api import faults, flows
from responses_relay.api.credentials import HeaderNames
from responses_relay.api.outcome import Result
from responses_relay.api.text import size
from responses_relay.recording import files
from responses_relay.recording.files import FlowFileError
from responses_relay.recording.replay import Replayed
from responses_relay.recording.scrub import scrubbed

logger = logging.getLogger(__name__)

_SMALL = 256 * 1024
_FLOW_OVERHEAD = 10_000
# Beyond this backlog, traffic waits for the disk: no flow is dropped, and memory is bounded.
_MOST_WAITING = 256 * 1024**2


class Recorder:
    """With `misses_only`, what came from a recording is not recorded again."""

    def __init__(self, path: Path, misses_only: bool = False) -> None:
        self.path, self.misses_only = path, misses_only
        self._failing = False
        self._writer = ThreadPoolExecutor(1, "relay-recorder")
        self._waiting: deque[tuple[Future[None], int]] = deque()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = open(path, "a+b", 0, opener=lambda p, flags: os.open(p, flags, 0o600))  # noqa: SIM115
            whole = files.whole_length(self._file) if path.is_file() else None
            if whole is None:
                self._file.close()
                raise FlowFileError(f"{path} is not a flow file, so nothing is appended to it")
            path.chmod(0o600)
            if whole < path.stat().st_size:  # Or every later flow would be unreadable.
                logger.warning(f"relay: {path} ended inside a flow. That fragment is removed.")
                self._file.truncate(whole)
        except OSError as error:
            raise FlowFileError(f"cannot write {path}: {error.strerror}") from None
        if whole and not misses_only:
            logger.warning(
                f"relay: {path} already holds a recording ({size(whole)}). New flows are appended, "
                "and replay gives a repeated request its old answer first. To record afresh, "
                "delete the file; to add only what it lacks, also set relay_replay to it."
            )

    def add(self, flow: http.HTTPFlow, limit: int) -> None:
        if self.misses_only and isinstance(flow.response, Replayed):
            return
        work = (flow.get_state(), limit, flows.credential_headers())  # The flow may change later.
        weight, waiting = _weight(flow), self._waiting
        while waiting and (
            waiting[0][0].done() or weight + sum(held for _, held in waiting) > _MOST_WAITING
        ):
            waiting.popleft()[0].result()
        if waiting or weight > _SMALL:
            waiting.append((self._writer.submit(self._record, *work), weight))
        else:
            self._record(*work)

    def _record(self, state: Any, limit: int, more: HeaderNames) -> None:
        with faults.contained():
            flow = scrubbed(state, limit, more)
            if flow.metadata.get("relay", {}).get("outcome") not in (None, Result.INTERRUPTED):
                flow.error = None  # A client that hangs up at the terminal event has lost nothing.
            self._write(tnetstring.dumps(flow.get_state()))

    def _write(self, data: bytes) -> None:
        end, rest = self._file.seek(0, os.SEEK_END), memoryview(data)
        try:
            while rest:
                rest = rest[self._file.write(rest) :]
            self._failing = False
        except OSError as error:
            with suppress(OSError):
                self._file.truncate(end)
            if not self._failing:
                logger.warning(
                    f"relay: flows are not being recorded in {self.path}: {error.strerror}."
                )
            self._failing = True

    def close(self) -> None:
        """Returns once every flow is on disk."""
        self._writer.shutdown()
        self._file.close()


def _weight(flow: http.HTTPFlow) -> int:
    """About how many bytes there are to scrub."""
    bodies = (m for m in (flow.request, flow.response) if m)
    # A compressed body may be of any size, so it never counts as small.
    weight = sum(len(m.raw_content or b"") + _SMALL * bool(flows.content_coding(m)) for m in bodies)
    messages = flow.websocket.messages if flow.websocket else ()
    return _FLOW_OVERHEAD + weight + sum(len(message.content) + 100 for message in messages)

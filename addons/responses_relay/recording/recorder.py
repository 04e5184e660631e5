"""`relay_record`: appending flows to a file that only its owner can read.

Flows are written in the order that they were added. A small one is on disk when `add` returns,
unless it must wait its turn. A large one is scrubbed and written in a thread, while streams go on.
Until the first flow, the file is neither made nor changed.
"""

import logging
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from mitmproxy import http

from responses_relay import flows
from responses_relay.api.credentials import HeaderNames
from responses_relay.api.outcome import Result
from responses_relay.api.text_secrets import KnownSecrets
from responses_relay.exchange.record import Decision
from responses_relay.recording import appending
from responses_relay.recording.files import FlowFileError
from responses_relay.recording.scrub import scrubbed
from responses_relay.support import faults, worker
from responses_relay.support.text import size

logger = logging.getLogger(__name__)

_SMALL = 256 * 1024
# Each event of a reply is parsed, in case it holds a piece of a credential.
_SMALL_REPLY = 64 * 1024
_FLOW_OVERHEAD = 10_000
_MESSAGE_OVERHEAD = 100
# Beyond this backlog, traffic waits for the disk: no flow is dropped, and memory is bounded.
_MOST_WAITING = 256 * 1024**2


class Recorder:
    """Scrubs flows and appends them to a file. With `misses_only`, replayed ones are left out."""

    def __init__(self, path: Path, misses_only: bool = False) -> None:
        self.path = path
        self.misses_only = misses_only
        self.failure: str | None = None
        """Why a flow was first left out of the file."""
        self._failing = False
        self._writer = ThreadPoolExecutor(1, "relay-recorder", worker.set_up_thread)
        self._waiting: deque[tuple[Future[None], int]] = deque()
        self._file: appending.Appender | None = None
        whole = appending.check(path)
        if whole and not misses_only:
            logger.warning(
                f"relay: {path} already holds a recording ({size(whole)}). New flows are appended, "
                "and replay gives a repeated request its old answer first. To record afresh, "
                "delete the file; to add only what it lacks, also set relay_replay to it."
            )

    def add(self, flow: http.HTTPFlow, limit: int) -> None:
        if self.misses_only and flows.REPLAYED.get(flow):
            return
        if flow.metadata.get("relay", {}).get("decision") == Decision.INJECTED:
            return
        # The flow may change later, and so may the secrets.
        work = (flow.get_state(), limit, flows.credential_headers(), flows.known_secrets())
        weight = _weight(flow)
        self._make_room(weight)
        opens_slowly = self._file is None and self._is_slow_to_open()
        if self._waiting or weight > _SMALL or _reply_size(flow) > _SMALL_REPLY or opens_slowly:
            self._waiting.append((self._writer.submit(self._record, *work), weight))
        else:
            self._record(*work)

    def _is_slow_to_open(self) -> bool:
        """Opening it walks through its flows, which another relay may have added meanwhile."""
        try:
            return self.path.stat().st_size > _SMALL
        except OSError:
            return False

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
                file = appending.Appender(self.path)
            except FlowFileError as error:
                logger.warning(f"relay: {error}. Flows still go to the file that was open.")
                return
            earlier = self._file
            self._file = file
            if earlier:
                earlier.close()
            logger.info(f"relay: opened {self.path} anew.")

    def _record(self, state: Any, limit: int, more: HeaderNames, known: KnownSecrets) -> None:
        is_handled = False
        with faults.contained():
            flow = scrubbed(state, limit, more, known)
            if flow.metadata.get("relay", {}).get("outcome") not in (None, Result.INTERRUPTED):
                flow.error = None  # A client that hangs up at the terminal event has lost nothing.
            self._write(flow)
            is_handled = True
        if not is_handled:
            self._warn_of_failure("the relay met a fault of its own")

    def _write(self, flow: http.HTTPFlow) -> None:
        try:
            if self._file is None:
                self._file = appending.Appender(self.path)
            self._file.add(flow)
        except FlowFileError as error:
            self._warn_of_failure(str(error))
        else:
            self._failing = False

    def _warn_of_failure(self, cause: str) -> None:
        self.failure = self.failure or cause
        if not self._failing:
            logger.warning(f"relay: flows are not being recorded in {self.path}: {cause}.")
        self._failing = True

    def close(self) -> None:
        """Returns once every flow is on disk."""
        self._writer.shutdown()
        if self._file:
            self._file.close()


def _reply_size(flow: http.HTTPFlow) -> int:
    if flow.websocket:
        return sum(len(sent.content) for sent in flow.websocket.messages if not sent.from_client)
    if flow.response is None:
        return 0
    return len(flow.response.raw_content or b"")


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

"""`relay_record`: appending flows to a file that only its owner can read."""

import logging
import os
from contextlib import suppress
from io import BytesIO
from pathlib import Path

from mitmproxy import http, io

from responses_relay.core.reply.outcome import Result
from responses_relay.proxy import flows
from responses_relay.proxy.recording import reader
from responses_relay.proxy.recording.reader import FlowFileError
from responses_relay.proxy.recording.scrub import scrubbed

logger = logging.getLogger(__name__)


class Recorder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._failing = False
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = open(path, "a+b", 0, opener=lambda p, flags: os.open(p, flags, 0o600))  # noqa: SIM115
            whole = reader.whole_length(self._file) if path.is_file() else None
            if whole is None:
                self._file.close()
                raise FlowFileError(f"{path} is not a flow file, so nothing is appended to it")
            path.chmod(0o600)
            if whole < path.stat().st_size:  # Or every later flow would be unreadable.
                logger.warning(f"relay: {path} ended inside a flow. That fragment is removed.")
                self._file.truncate(whole)
        except OSError as error:
            raise FlowFileError(f"cannot write {path}: {error.strerror}") from None

    def add(self, flow: http.HTTPFlow, limit: int) -> None:
        copy, buffer = scrubbed(flow.get_state(), limit, flows.credential_headers()), BytesIO()
        if copy.metadata.get("relay", {}).get("outcome") not in (None, Result.INTERRUPTED):
            copy.error = None  # A client that hangs up at the terminal event has lost nothing.
        io.FlowWriter(buffer).add(copy)
        end, rest = self._file.seek(0, os.SEEK_END), buffer.getvalue()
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
        self._file.close()

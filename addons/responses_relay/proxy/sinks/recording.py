"""The sink that adds each exchange to the recording, if there is one."""

from typing import TYPE_CHECKING

from responses_relay.exchange.record import Decision, Record
from responses_relay.proxy.sinks.base import Finished
from responses_relay.recording.turns import turns_in

if TYPE_CHECKING:
    from responses_relay.recording.recorder import Recorder


class RecordingSink:
    def __init__(self) -> None:
        self.recorder: Recorder | None = None
        self._failure: str | None = None

    def use(self, recorder: "Recorder | None") -> None:
        earlier = self.recorder
        self.recorder = recorder
        if earlier:
            earlier.close()
            self._failure = self._failure or earlier.failure

    def take_failure(self) -> str | None:
        """Why a flow is missing from a recording that has been closed since the last call."""
        failure = self._failure
        self._failure = None
        return failure

    def add(self, finished: Finished) -> None:
        """Record an exchange. A paid call is left to `side_recording.py`."""
        flow = finished.flow
        record = finished.record
        if not (self.recorder and flow and isinstance(record, Record)):
            return
        if record.decision is Decision.REJECTED and any(t.was_stopped for t in turns_in(flow)):
            return
        self.recorder.add(flow, record.config.max_request)

    def close(self) -> None:
        self.use(None)

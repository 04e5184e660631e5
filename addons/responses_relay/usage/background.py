"""Background responses, which end after their exchange does.

Such a turn is counted once: when the client fetches its end. One whose end is never seen is counted
as it stands, when the relay stops, runs out of room, or meets a request that builds on it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from responses_relay.api.endpoints import Api
from responses_relay.api.observers import ResponsesObserver
from responses_relay.api.outcome import Result, Usage
from responses_relay.exchange.record import Record

_RUNNING = ("queued", "in_progress")
_MOST_TURNS = 10_000
_MOST_BYTES = 64 * 1024**2


def runs_on(record: Record) -> bool:
    """Whether the upstream is still at work on the response."""
    outcome = record.outcome
    if record.api is not Api.RESPONSES or not (outcome and record.response_id and record.request):
        return False
    if outcome.result is Result.INTERRUPTED:
        return record.request.fields.get("background") is True
    return outcome.result is Result.INCOMPLETE and outcome.why in _RUNNING


@dataclass(frozen=True, slots=True)
class _Awaited:
    record: Record
    count: Callable[[Record], object]


class BackgroundTurns:
    def __init__(self) -> None:
        self._turns: dict[tuple[bytes, str | None], _Awaited] = {}
        self._size = 0

    def __len__(self) -> int:
        return len(self._turns)

    def awaits(self, caller: bytes, response_id: str) -> bool:
        return (caller, response_id) in self._turns

    def hold(self, record: Record, count: Callable[[Record], object]) -> None:
        """`count` is called once, with the record as it ends."""
        key = (record.caller.digest, record.response_id)
        self.release(*key)
        self._turns[key] = _Awaited(record, count)
        self._size += record.size
        while len(self._turns) > _MOST_TURNS or (self._size > _MOST_BYTES and len(self._turns) > 1):
            self.release(*next(iter(self._turns)))

    def see_fetched(
        self, caller: bytes, response_id: str, fetched: ResponsesObserver, now: float
    ) -> None:
        outcome = fetched.outcome
        if outcome is None or outcome.why in _RUNNING or not fetched.response:
            return
        awaited = self._take(caller, response_id)
        if awaited is None:
            return
        record = awaited.record
        if outcome.failure:
            outcome = replace(outcome, failure=outcome.failure.redacted(record.caller.redact))
        ended = replace(
            record,
            ended=max(now, record.ended),
            outcome=outcome,
            usage=fetched.usage,
            served_by=fetched.served.model or record.served_by,
            service_tier=fetched.served.service_tier or record.service_tier,
            output=fetched.output() or [],
        )
        awaited.count(ended)

    def release(self, caller: bytes, response_id: str | None) -> None:
        """Count a turn as it stands, if it is held."""
        awaited = self._take(caller, response_id)
        if awaited:
            # Any counts that it has are not final.
            awaited.count(replace(awaited.record, usage=Usage()))

    def release_all(self) -> None:
        for key in list(self._turns):
            self.release(*key)

    def _take(self, caller: bytes, response_id: str | None) -> _Awaited | None:
        awaited = self._turns.pop((caller, response_id), None)
        if awaited:
            self._size -= awaited.record.size
        return awaited

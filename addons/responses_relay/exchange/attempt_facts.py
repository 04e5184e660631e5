"""What one attempt has sent and seen, and the `Record` that is made of it."""

from collections.abc import Callable
from functools import partial
from typing import Any

from responses_relay.api import credentials
from responses_relay.api.chat_outcome import ChatObserver
from responses_relay.api.events import Event, Received, Transport, Whole
from responses_relay.api.jsontext import Unparsable, string_at
from responses_relay.api.observers import Observer, ResponsesObserver
from responses_relay.api.outcome import Outcome, Result, Usage
from responses_relay.delta.checkpoints import Delta
from responses_relay.delta.misses import Miss
from responses_relay.exchange.admission import Admitted
from responses_relay.exchange.busy_check import BusyCheck
from responses_relay.exchange.commands import Send
from responses_relay.exchange.record import (
    FORWARDED,
    AttemptRecord,
    Decision,
    Record,
    Translation,
    UnreadEvents,
)


class AttemptFacts:
    def __init__(
        self,
        clock: Callable[[], float],
        admitted: Admitted,
        transport: Transport,
        observer: Observer,
        busy: BusyCheck,
        send: Send | None,
        delta: Delta | None,
        miss: Miss | None,
        earlier: tuple[AttemptRecord, ...],
    ) -> None:
        self._clock = clock
        self._admitted = admitted
        self._transport = transport
        self._observer = observer
        self._busy = busy
        self._delta = delta
        self._miss = miss
        self._earlier = earlier
        self._size: int | None = None
        self._remarks: tuple[str, ...] = ()
        if send:
            self._remarks = send.remarks
            self._size = len(send.body) or admitted.exchange.body.length
        self.first_event: float | None = None
        """The seconds from the client's request to the reply's first event."""
        self.status: int | None = None
        """Of an HTTP error, or of an error frame."""
        self._has_response = False
        self._response_id: str | None = None

    def see(self, received: Received) -> None:
        if isinstance(received, Event):
            self.status = self.status or received.status
            if not self._has_response and received.of_response:
                self._has_response = True
                self._response_id = received.response_id
            if self.first_event is None:
                self.first_event = self._clock() - self._admitted.exchange.started
        elif isinstance(received, Whole) and not 200 <= received.status < 300:
            self.status = received.status
        elif isinstance(received, Whole):
            self._has_response = True

    def record(self, lost_history: bool) -> Record:
        """The exchange as it stands now."""
        admitted = self._admitted
        exchange = admitted.exchange
        observer = self._observer
        response = observer.response if isinstance(observer, ResponsesObserver) else {}
        served = (admitted.dialects and admitted.dialects.served) or observer.served
        return Record(
            started=exchange.started,
            ended=self._clock(),
            first_event_seconds=None if exchange.recorded else self.first_event,
            caller=exchange.caller,
            config=exchange.config,
            api=exchange.api,
            transport=self._transport,
            request=admitted.request,
            size=exchange.body.length,
            model=string_at(exchange.request.fields, "model") if exchange.request else None,
            decision=Decision.DELTA if self._delta else admitted.decision,
            miss=self._miss,
            translation=self._translation(),
            remarks=self._all_remarks(),
            attempts=self.so_far(),
            outcome=self._redacted_outcome(),
            usage=observer.usage,
            response_id=string_at(response, "id") or self._response_id,
            served_by=served.model,
            service_tier=served.service_tier,
            output=self._output(),
            unread=self._unread(),
            kept=admitted.storage.kept if admitted.storage else None,
            lost_history=lost_history,
            stored_regardless=self._was_told_not_to_store and response.get("store") is True,
            met_error=bool(observer.failures),
            added=self._added(),
            chat_opening=observer.opening if isinstance(observer, ChatObserver) else "",
            turned_away=self._busy.is_turned_away,
            waits=tuple(exchange.waits.taken) if exchange.waits else (),
            written=observer.written,
        )

    def is_described_by(self, record: Record) -> bool:
        """Whether no event has changed anything since that record was made."""
        observer = self._observer
        is_same_end = record.outcome is observer.outcome and record.usage is observer.usage
        return is_same_end and record.unread == self._unread() and record.added == self._added()

    def so_far(self) -> tuple[AttemptRecord, ...]:
        """The attempts that have gone upstream, with this one last."""
        if self._size is None or self._admitted.decision not in FORWARDED:
            return self._earlier
        parent = self._delta.parent if self._delta else None
        left_out = self._delta.held if self._delta else 0
        usage = self._billed()
        ran = usage.reported or (self._has_response and not self._observer.failures)
        if self._busy.is_turned_away:  # Some servers give counts of zero with such an error.
            ran = bool(usage.input)
        return (
            *self._earlier,
            AttemptRecord(self._transport, self._size, parent, left_out, usage, ran),
        )

    @property
    def _was_told_not_to_store(self) -> bool:
        """Whether the policy told the upstream so. A dry run has told it nothing."""
        storage = self._admitted.storage
        is_live = not self._admitted.exchange.recorded
        return is_live and storage is not None and storage.policy.fails_closed

    def _unread(self) -> UnreadEvents:
        observer = self._observer
        return UnreadEvents(observer.oversized, observer.not_utf8, observer.not_json)

    def _billed(self) -> Usage:
        """The upstream's counts, even if a dialect has put an error in the place of its reply."""
        if self._admitted.dialects and not self._observer.usage.reported:
            return self._admitted.dialects.usage
        return self._observer.usage

    def _added(self) -> tuple[Usage, ...]:
        """The counts of the model calls whose replies the client did not get."""
        added = [attempt.usage for attempt in self._earlier if attempt.ran]
        if not self._observer.usage.reported and self._billed().reported:
            added.append(self._billed())
        return tuple(added)

    def _translation(self) -> Translation | None:
        dialects = self._admitted.dialects
        if dialects is None:
            return None
        hosted = tuple(dialects.hosted)
        return Translation(dialects.name, dialects.outgoing, hosted, tuple(dialects.warnings))

    def _all_remarks(self) -> tuple[str, ...]:
        remarks = self._remarks
        if self._admitted.remark:
            remarks += (self._admitted.remark,)
        if self._admitted.forms:
            remarks += tuple(self._admitted.forms.remarks)
        if self._admitted.dialects:
            remarks += tuple(self._admitted.dialects.remarks)
        return remarks

    def _redacted_outcome(self) -> Outcome | None:
        outcome = self._observer.outcome
        if outcome is None or outcome.failure is None:
            return outcome
        redact = partial(credentials.redacted, found=self._admitted.exchange.secrets)
        return Outcome(Result.FAILED, outcome.why, outcome.failure.redacted(redact))

    def _output(self) -> list[Any]:
        if not isinstance(self._observer, ResponsesObserver):
            return []
        try:
            return self._observer.output() or []
        except (Unparsable, RecursionError):
            return []

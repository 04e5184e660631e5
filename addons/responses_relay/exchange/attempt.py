"""One sending of an exchange: its body, the commands for its reply, and the record that it ends in.

`states.py` says which commands an event calls for. This says what they carry.
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import partial
from typing import Any

from responses_relay.api import credentials, items
from responses_relay.api.chat_outcome import ChatObserver
from responses_relay.api.events import (
    Event,
    Filler,
    Received,
    Transport,
    Unread,
    Whole,
    observer_for,
)
from responses_relay.api.items import History
from responses_relay.api.jsontext import Object, Unparsable, dumps, string_at
from responses_relay.api.observers import ResponsesObserver
from responses_relay.api.outcome import Outcome, Result, Usage
from responses_relay.api.request import server_of
from responses_relay.delta import checkpoints
from responses_relay.delta.check import Check
from responses_relay.delta.checkpoints import Delta
from responses_relay.delta.misses import Cause, Miss
from responses_relay.delta.plan import Socket
from responses_relay.dialects import own_items
from responses_relay.exchange import socket_headers
from responses_relay.exchange.admission import Admitted
from responses_relay.exchange.commands import (
    AttemptCommand,
    AttemptCommands,
    Deliver,
    End,
    Hold,
    Resend,
    Save,
    Send,
    Wait,
)
from responses_relay.exchange.record import (
    FORWARDED,
    AttemptRecord,
    Decision,
    Record,
    Translation,
    UnreadEvents,
)
from responses_relay.exchange.rejections import Rejection
from responses_relay.exchange.services import Services
from responses_relay.exchange.states import Stage, StateMachine
from responses_relay.storage.state.interface import Note, Notes
from responses_relay.support import worker


@dataclass(frozen=True)
class _Conclusion:
    notes: list[Note]
    socket_checkpoints: Notes
    conversation: History | None = None
    lost_history: bool = False


def first_attempt(
    services: Services, admitted: Admitted, transport: Transport, socket: Socket | None = None
) -> tuple["Attempt", Send]:
    """Choose delta or whole."""
    chosen: Check | Miss | None = admitted.miss
    if admitted.plan:
        chosen = admitted.plan.choose(admitted.notes, socket)
    if isinstance(chosen, Check):
        send = _send(admitted, transport, chosen.delta)
        return Attempt(services, admitted, transport, send, chosen.delta, chosen), send
    send = _send(admitted, transport, None)
    return Attempt(services, admitted, transport, send, miss=chosen), send


def _send(admitted: Admitted, transport: Transport, delta: Delta | None) -> Send:
    """What goes upstream is the client's bytes, but for the members that a rule sets."""
    exchange = admitted.exchange
    request = admitted.request
    if admitted.dialects and admitted.dialects.outgoing:
        return Send(admitted.dialects.outgoing.body, admitted.dialects.outgoing)
    if request is None:
        return Send(exchange.body.raw)
    changes = admitted.changes()
    if transport is Transport.BRIDGE:
        changes |= socket_headers.as_message(exchange.caller.headers, request)
    start = 0
    if delta:
        start = delta.held
        changes["input"] = request.items_from(start)
        changes["previous_response_id"] = dumps(delta.parent)
    remarks: tuple[str, ...] = ()
    if items.OWN in request.history.traits[start:]:
        readable = own_items.readable(request, start, keeps_reasoning=False)
        changes[request.key] = readable.array
        if readable.reasoning_left_out:
            remarks = ("left out a chat server's reasoning",)
    body = request.document.edit(changes)
    if transport is Transport.HTTP:
        body = exchange.body.encode(body)
    return Send(body, remarks=remarks)


async def save(services: Services, command: Save) -> None:
    """A fault here must not keep the rest of a reply from the client."""
    try:
        if command.answered and services.local:
            command.kept_as(await services.local.keep(command.caller, command.answered))
        notes = list(command.notes)
        if command.slow:
            notes += await worker.run(command.slow, large=True)
        await services.notes.put(notes)
    except Exception as error:
        services.report_fault(error)


class Attempt:
    def __init__(
        self,
        services: Services,
        admitted: Admitted,
        transport: Transport,
        send: Send | None = None,
        delta: Delta | None = None,
        check: Check | None = None,
        miss: Miss | None = None,
        earlier: tuple[AttemptRecord, ...] = (),
    ) -> None:
        """Without `send`, it only reads a reply. `check` is always the first attempt's."""
        exchange = admitted.exchange
        self.admitted = admitted
        self.transport = transport
        self.earlier = earlier
        self.observer = observer_for(exchange.api, exchange.config.max_request)
        self._services = services
        self._delta = delta
        self._check = check
        self._miss = miss or admitted.miss
        self._retries = admitted.retries
        self._size: int | None = None
        self._remarks: tuple[str, ...] = ()
        if send:
            self._remarks = send.remarks
            self._size = len(send.body) or exchange.body.length
        # A recorded reply knows nothing of the delta that would have been sent.
        if exchange.recorded or not delta:
            check = None
        self.machine = StateMachine(self.observer, check, transport is not Transport.SOCKET)
        self._first_event: float | None = None
        self._status: int | None = None
        self._has_response = False
        self._response_id: str | None = None
        self._conclusion: _Conclusion | None = None
        self.changes_form = False
        """It is replaced because the upstream needs the request in another form."""

    def again(self, transport: Transport) -> tuple["Attempt", Send]:
        """The whole attempt that a `Resend` has asked for."""
        assert self.machine.stage is Stage.REPLACED
        if self.changes_form:
            return self._in_next_form(transport)
        miss = self._miss
        if not self.earlier and self.machine.refusal:
            miss = Miss.of(Cause.REFUSED, f"{self.machine.refusal}; resent")
        elif not self.earlier:
            miss = Miss.of(Cause.SOCKET_LOST, "resent")
        send = _send(self.admitted, transport, None)
        following = Attempt(
            self._services, self.admitted, transport, send, None, self._check, miss, self._so_far()
        )
        following._retries = self._retries
        return following, send

    def _in_next_form(self, transport: Transport) -> tuple["Attempt", Send]:
        admitted = self.admitted.in_next_form()
        send = _send(admitted, transport, None)
        following = Attempt(self._services, admitted, transport, send, earlier=self._so_far())
        following._retries = self._retries
        return following, send

    def lose_track(self) -> None:
        """The events that follow may be another request's: remember no failure, keep no turn."""
        self._retries = None
        self._kept_as(None)

    def receive(self, received: Received) -> AttemptCommands:
        self._note_arrival(received)
        commands = self.machine.receive(received)
        if self.admitted.forms and End in commands:
            if (yield from self._change_form_after(received)):
                return
            answered = self.observer.outcome is not None and self.observer.outcome.answered
            self.admitted.forms.conclude(self._first_event is not None, answered)
        for command in commands:
            if command is Deliver:
                yield Deliver(self._shown(received))
            elif command is Hold:
                yield Hold(self._shown(received))
            elif command is Save:
                yield from self._saves()
            elif command is Resend:
                yield Resend()
            else:
                conclusion = self._conclusion or _Conclusion([], {})
                yield End(self.record(), conclusion.socket_checkpoints, conclusion.conversation)

    def receive_opening_error(self, error: bytes) -> Generator[AttemptCommand, None, bool]:
        """For a chat stream's first event. If this returns False, read the stream as usual."""
        forms = self.admitted.forms
        if forms is None:
            return False
        rejection = Rejection.of_reply(400, error)
        return (yield from self._change_form(partial(forms.after_rejection, rejection)))

    def _change_form_after(self, last: Received) -> Generator[AttemptCommand, None, bool]:
        forms = self.admitted.forms
        observer = self.observer
        assert forms
        assert isinstance(observer, ResponsesObserver)
        is_whole = isinstance(last, Whole)
        is_unseen = is_whole or (forms.needs_whole_reply and isinstance(last, Event))
        if not (is_unseen and observer.outcome):
            return False
        if isinstance(last, Whole) and last.status >= 400:
            step = partial(forms.after_rejection, Rejection.of_reply(last.status, last.data or b""))
        elif observer.outcome.failure:
            rejection = Rejection.of_failure(self._status, observer.outcome.failure)
            step = partial(forms.after_rejection, rejection)
        elif observer.outcome.answered:
            step = partial(forms.after_answer, observer)
        else:
            return False
        return (yield from self._change_form(step))

    def _change_form(self, step: Callable[[], bool]) -> Generator[AttemptCommand, None, bool]:
        async def take_step() -> None:
            try:
                self.changes_form = await worker.run(step, self.admitted.large)
            except Exception as error:
                self._services.report_fault(error)

        yield Wait(take_step)
        if self.changes_form:
            self.machine.replace()
            yield Resend()
        return self.changes_form

    def _note_arrival(self, received: Received) -> None:
        if isinstance(received, Event):
            self._status = self._status or received.status
            if not self._has_response and received.of_response:
                self._has_response = True
                self._response_id = received.response_id
            if self._first_event is None:
                self._first_event = self._services.clock() - self.admitted.exchange.started
        elif isinstance(received, Whole) and not 200 <= received.status < 300:
            self._status = received.status
        elif isinstance(received, Whole):
            self._has_response = True

    def _shown(self, received: Received) -> bytes:
        """What the client gets of an event: the same object if no rule changes it."""
        storage = self.admitted.storage
        match received:
            case Event(data) if storage and received.response:
                return storage.shown(data, in_event=True)
            case Whole(status, data) if storage and data and 200 <= status < 300:
                return storage.shown(data, in_event=False)
            case Event(data) | Filler(data) | Unread(_, data) | Whole(_, data):
                return data or b""
        return b""

    # What the reply teaches.

    def _saves(self) -> list[Save]:
        """What to write to the state, now that the attempt is over."""
        observer = self.observer
        notes: list[Note] = []
        answered = None
        slow = None
        if self.machine.stage is Stage.REPLACED:
            notes = self._drop("its delta was refused")
        else:
            failed = observer.outcome is not None and observer.outcome.failure is not None
            if failed and self.admitted.large:
                slow = self._failure_notes
            elif failed:
                notes = self._failure_notes()
            if self._conclusion is None and isinstance(observer, ResponsesObserver):
                self._conclusion = self._conclude(observer)
                notes += self._conclusion.notes
                if self.admitted.storage:
                    answered = self.admitted.storage.answered(observer)
        if not (notes or answered or slow):
            return []
        return [Save(self.admitted.exchange.caller.digest, notes, answered, self._kept_as, slow)]

    def _kept_as(self, name: str | None) -> None:
        if self.admitted.storage:
            self.admitted.storage.kept_as(name)

    def _drop(self, why: str) -> list[Note]:
        if self._delta and self.transport is Transport.HTTP:
            return [checkpoints.drop(self._delta, why)]
        return []

    def _conclude(self, observer: ResponsesObserver) -> _Conclusion:
        """Leave a checkpoint, or drop the one that has not served."""
        plan = self.admitted.plan
        answered = observer.outcome is not None and observer.outcome.answered
        if answered and self.transport is Transport.SOCKET and self.admitted.request:
            # A turn on a client's socket has no forms to note this.
            server = server_of(self.admitted.exchange.caller.digest, self.admitted.request)
            self._services.known_servers.served.put(server, True)
        if answered and self._check and not self.admitted.exchange.recorded:
            refused = self._miss is not None and self._miss.cause is Cause.REFUSED
            if refused or self._delta:
                self._check.answered(refused)
            if self._delta and self._check.lost_history(observer.usage):
                self._check.stop_deltas()
                self._kept_as(None)
                return _Conclusion(self._drop("the upstream lost history"), {}, lost_history=True)
        if not (answered and plan):
            return _Conclusion(self._drop("its last delta did not complete"), {})
        if self.transport is Transport.HTTP:
            return _Conclusion(plan.checkpoint(observer), {})
        for_socket = plan.socket_checkpoint(observer)
        if self.transport is Transport.BRIDGE:
            return _Conclusion([], for_socket)
        return _Conclusion([], for_socket, plan.conversation_after(observer))

    def _failure_notes(self) -> list[Note]:
        """Clients know what to do with an HTTP status, so only a failure inside a 200 counts."""
        exchange = self.admitted.exchange
        secrets = exchange.secrets  # The record will need them too, and cannot wait for a thread.
        is_http_error = self._status is not None and self._first_event is None
        if self._retries is None or is_http_error:
            return []
        frame_status = None
        if self.transport is Transport.BRIDGE:
            frame_status = self._status
        notes = self._retries().notes(self.observer, frame_status, exchange.config, secrets)
        if notes:
            self._retries = None
            self._services.notes.may_hold_failures = True
        return notes

    # The record.

    def record(self) -> Record:
        """The exchange as it stands now."""
        admitted = self.admitted
        exchange = admitted.exchange
        observer = self.observer
        response: Object = {}
        if isinstance(observer, ResponsesObserver):
            response = observer.response
        opening = ""
        if isinstance(observer, ChatObserver):
            opening = observer.opening
        served = observer.served
        if admitted.dialects:
            served = admitted.dialects.served or served
        decision = admitted.decision
        if self._delta:
            decision = Decision.DELTA
        first_event = self._first_event
        if exchange.recorded:
            first_event = None
        model = None
        if exchange.request:
            model = string_at(exchange.request.fields, "model")
        kept = None
        stored_regardless = False
        if admitted.storage:
            kept = admitted.storage.kept
            told_not_to = admitted.storage.policy.fails_closed and not exchange.recorded
            stored_regardless = told_not_to and response.get("store") is True
        return Record(
            started=exchange.started,
            ended=self._services.clock(),
            first_event_seconds=first_event,
            caller=exchange.caller,
            config=exchange.config,
            api=exchange.api,
            transport=self.transport,
            request=admitted.request,
            size=exchange.body.length,
            model=model,
            decision=decision,
            miss=self._miss,
            translation=self._translation(),
            remarks=self._all_remarks(),
            attempts=self._so_far(),
            outcome=self._redacted_outcome(),
            usage=observer.usage,
            response_id=string_at(response, "id") or self._response_id,
            served_by=served.model,
            service_tier=served.service_tier,
            output=self._output(),
            unread=UnreadEvents(observer.oversized, observer.not_utf8, observer.not_json),
            kept=kept,
            lost_history=self._conclusion is not None and self._conclusion.lost_history,
            stored_regardless=stored_regardless,
            added=self._added(),
            chat_opening=opening,
        )

    def is_described_by(self, record: Record) -> bool:
        """Whether no event has changed anything since that record was made."""
        observer = self.observer
        unread = UnreadEvents(observer.oversized, observer.not_utf8, observer.not_json)
        is_same_end = record.outcome is observer.outcome and record.usage is observer.usage
        return is_same_end and record.unread == unread and record.added == self._added()

    def _so_far(self) -> tuple[AttemptRecord, ...]:
        if self._size is None or self.admitted.decision not in FORWARDED:
            return self.earlier
        parent = None
        left_out = 0
        if self._delta:
            parent = self._delta.parent
            left_out = self._delta.held
        usage = self._billed()
        ran = usage.reported or (self._has_response and not self.observer.failures)
        return (
            *self.earlier,
            AttemptRecord(self.transport, self._size, parent, left_out, usage, ran),
        )

    def _billed(self) -> Usage:
        """A dialect may have put an error in the place of a reply that had counts."""
        if self.admitted.dialects and not self.observer.usage.reported:
            return self.admitted.dialects.usage
        return self.observer.usage

    def _added(self) -> tuple[Usage, ...]:
        added = [attempt.usage for attempt in self.earlier if attempt.ran]
        if not self.observer.usage.reported and self._billed().reported:
            added.append(self._billed())
        return tuple(added)

    def _translation(self) -> Translation | None:
        dialects = self.admitted.dialects
        if dialects is None:
            return None
        hosted = tuple(dialects.hosted)
        return Translation(dialects.name, dialects.outgoing, hosted, tuple(dialects.warnings))

    def _all_remarks(self) -> tuple[str, ...]:
        remarks = self._remarks
        if self.admitted.remark:
            remarks += (self.admitted.remark,)
        if self.admitted.forms:
            remarks += tuple(self.admitted.forms.remarks)
        if self.admitted.dialects:
            remarks += tuple(self.admitted.dialects.remarks)
        return remarks

    def _redacted_outcome(self) -> Outcome | None:
        outcome = self.observer.outcome
        if outcome is None or outcome.failure is None:
            return outcome
        redact = partial(credentials.redacted, found=self.admitted.exchange.secrets)
        return Outcome(Result.FAILED, outcome.why, outcome.failure.redacted(redact))

    def _output(self) -> list[Any]:
        if not isinstance(self.observer, ResponsesObserver):
            return []
        try:
            return self.observer.output() or []
        except (Unparsable, RecursionError):
            return []

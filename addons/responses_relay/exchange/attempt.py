"""One sending of an exchange: the commands for its reply, and the attempt that may replace it.

`states.py` says which commands an event calls for. This says what they carry. `sending.py` makes
its body, and `attempt_facts.py` its record.
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from functools import partial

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
from responses_relay.api.observers import ResponsesObserver
from responses_relay.api.other_replies import NOT_THE_API
from responses_relay.api.request import server_of
from responses_relay.delta import checkpoints
from responses_relay.delta.check import Check
from responses_relay.delta.checkpoints import Delta
from responses_relay.delta.misses import Cause, Miss
from responses_relay.delta.plan import Socket
from responses_relay.exchange import admission
from responses_relay.exchange.admission import Admitted
from responses_relay.exchange.attempt_facts import AttemptFacts
from responses_relay.exchange.busy_check import BusyCheck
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
    Withhold,
)
from responses_relay.exchange.record import AttemptRecord, Decision, Record
from responses_relay.exchange.rejections import Rejection
from responses_relay.exchange.sending import send_for
from responses_relay.exchange.services import Services
from responses_relay.exchange.states import HOLDING, Stage, StateMachine
from responses_relay.storage.state.interface import Note, Notes
from responses_relay.support import worker

_TURNED_AWAY = "its delta was turned away"


@dataclass(frozen=True)
class _Conclusion:
    notes: list[Note]
    socket_checkpoints: Notes
    conversation: History | None = None
    lost_history: bool = False


def first_attempt(
    services: Services, admitted: Admitted, transport: Transport, socket: Socket | None = None
) -> tuple["Attempt", Send]:
    """An exchange's first attempt, as a delta if its plan allows, and what that sends."""
    chosen: Check | Miss | None = admitted.miss
    if admitted.plan:
        chosen = admitted.plan.choose(admitted.notes, socket)
    if isinstance(chosen, Check):
        send = send_for(admitted, transport, chosen.delta)
        return Attempt(services, admitted, transport, send, chosen.delta, chosen), send
    send = send_for(admitted, transport, None)
    return Attempt(services, admitted, transport, send, miss=chosen), send


async def save(services: Services, command: Save) -> None:
    """Write to the state. A fault here must not keep the rest of a reply from the client."""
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
        """Without `send`, it only reads a reply.

        `check` is always the first attempt's: a resend tells it whether the whole fared better.
        """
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
        # A recorded reply knows nothing of the delta that would have been sent.
        if exchange.recorded or not delta:
            check = None
        is_injected = admitted.decision is Decision.INJECTED
        can_repeat = is_injected or bool(send and send.body and admitted.can_be_repeated)
        self.busy = BusyCheck(admitted, self.observer, can_repeat)
        cancellable = transport is not Transport.SOCKET
        self.machine = StateMachine(
            self.observer, check, cancellable, self.busy if exchange.waits else None
        )
        self._facts = AttemptFacts(
            services.clock,
            admitted,
            transport,
            self.observer,
            self.busy,
            send,
            delta,
            self._miss,
            earlier,
        )
        self._conclusion: _Conclusion | None = None
        self.changes_form = False
        """It is replaced because the upstream needs the request in another form."""

    @property
    def is_waiting(self) -> bool:
        return self.machine.stage is Stage.WAITING

    @property
    def holds_events(self) -> bool:
        """Whether its reply must go on event by event, since it may yet be replaced."""
        return self.machine.stage in HOLDING or self._may_fall_back

    @property
    def _may_fall_back(self) -> bool:
        """Whether an error as its first event could still send the request to chat."""
        forms = self.admitted.forms
        is_unseen = self._facts.first_event is None and self.transport is Transport.HTTP
        return is_unseen and forms is not None and forms.may_fall_back

    @property
    def needs_keepalive(self) -> bool:
        """Whether the client may be hearing nothing because of `relay_retry`."""
        if self.machine.stage in (Stage.WAITING, Stage.OPENING):
            return True
        return self.holds_events and self.machine.may_wait

    def accept_if_late(self) -> bool:
        """Whether the client is now to get what was withheld, since no time is left to resend."""
        is_late = self.machine.stage is Stage.OPENING and not self.busy.withholds
        if is_late:
            self.machine.accept()
        return is_late

    def again(self, transport: Transport) -> tuple["Attempt", Send]:
        """The whole attempt that a `Resend` has asked for."""
        if self.machine.stage is Stage.WAITING:
            return self._after_wait(transport)
        assert self.machine.stage is Stage.REPLACED
        if self.changes_form:
            return self._in_next_form(transport)
        miss = self._miss
        if not self.earlier and self.machine.refusal:
            miss = Miss.of(Cause.REFUSED, f"{self.machine.refusal}; resent")
        elif not self.earlier:
            miss = Miss.of(Cause.SOCKET_LOST, "resent")
        send = send_for(self.admitted, transport, None)
        return self._successor(self.admitted, transport, send, self._check, miss), send

    def _after_wait(self, transport: Transport) -> tuple["Attempt", Send]:
        admitted = self.admitted
        if admitted.dialects and admitted.forms:
            admitted.forms.begin()  # A translation serves only one reply.
            return self._in_next_form(transport)
        miss = Miss.of(Cause.DROPPED, f"{_TURNED_AWAY}; resent") if self._delta else self._miss
        whole = replace(admitted, request=admission.without_parent(self._services, admitted))
        send = send_for(whole, transport, None)
        return self._successor(admitted, transport, send, self._check, miss), send

    def _in_next_form(self, transport: Transport) -> tuple["Attempt", Send]:
        admitted = self.admitted.in_next_form()
        send = send_for(admitted, transport, None)
        return self._successor(admitted, transport, send, check=None, miss=None), send

    def _successor(
        self,
        admitted: Admitted,
        transport: Transport,
        send: Send,
        check: Check | None,
        miss: Miss | None,
    ) -> "Attempt":
        """The attempt that replaces this one. It is never a delta."""
        earlier = self._facts.so_far()
        successor = Attempt(
            self._services, admitted, transport, send, check=check, miss=miss, earlier=earlier
        )
        successor._retries = self._retries
        return successor

    def lose_track(self) -> None:
        """The events that follow may be another request's: remember no failure, keep no turn."""
        self._retries = None
        self._kept_as(None)
        self.busy.can_repeat = False

    def receive(self, received: Received) -> AttemptCommands:
        may_fall_back = isinstance(received, Event) and self._may_fall_back
        self._facts.see(received)
        if self.busy.can_repeat:
            self.busy.see(received)
        commands = self.machine.receive(received)
        is_over = End in commands or (Resend in commands and self.is_waiting)
        may_change_form = self.admitted.forms and is_over
        if may_change_form and (yield from self._change_form_after(received, may_fall_back)):
            return
        if End in commands:
            self._remember_server()
        for command in commands:
            if command is Deliver:
                yield Deliver(self._shown(received))
            elif command is Hold:
                yield Hold(self._shown(received))
            elif command is Withhold:
                yield Withhold(self._shown(received))
            elif command is Save:
                yield from self._saves()
            elif command is Resend:
                yield Resend(self.busy.postpone() if self.is_waiting else None)
            else:
                conclusion = self._conclusion or _Conclusion([], {})
                yield End(self.record(), conclusion.socket_checkpoints, conclusion.conversation)

    def receive_opening_error(self, error: bytes) -> Generator[AttemptCommand, None, bool]:
        """Take an error that opens a chat stream. If this returns False, read on as usual."""
        forms = self.admitted.forms
        if forms is None:
            return False
        rejection = Rejection.of_reply(400, error)
        return (yield from self._change_form(partial(forms.after_opening_error, rejection)))

    def _change_form_after(
        self, last: Received, is_first: bool
    ) -> Generator[AttemptCommand, None, bool]:
        """Move to another form if the reply that has just ended calls for one, and say if it did.

        `is_first` if `last` is the first event of a stream that was held for it.
        """
        forms = self.admitted.forms
        observer = self.observer
        assert forms
        assert isinstance(observer, ResponsesObserver)
        is_whole = isinstance(last, Whole)
        is_unseen = is_whole or is_first or (forms.needs_whole_reply and isinstance(last, Event))
        if not (is_unseen and observer.outcome):
            return False
        if isinstance(last, Whole) and last.status >= 400:
            step = partial(forms.after_rejection, Rejection.of_reply(last.status, last.data or b""))
        elif observer.outcome.failure:
            has_output = bool(observer.usage.output or observer.response.get("output"))
            was_accepted = has_output or not (is_whole or is_first)
            failure = observer.outcome.failure
            rejection = Rejection.of_failure(self._facts.status, failure, was_accepted)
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

    def _shown(self, received: Received) -> bytes:
        """What the client gets of an event: the same object if no rule changes it."""
        storage = self.admitted.storage
        if self.observer.outcome and self.observer.outcome.why == NOT_THE_API:
            storage = None
        match received:
            case Event(data) if storage and received.response:
                return storage.shown(data, in_event=True)
            case Whole(status, data) if storage and data and 200 <= status < 300:
                return storage.shown(data, in_event=False)
            case Event(data) | Filler(data) | Unread(_, data) | Whole(_, data):
                return data or b""
        return b""

    # What the reply teaches.

    @property
    def _is_answered(self) -> bool:
        return self.observer.outcome is not None and self.observer.outcome.answered

    def _remember_server(self) -> None:
        """Note the form in which the upstream has taken the request, for later exchanges."""
        admitted = self.admitted
        if admitted.forms:
            admitted.forms.conclude(self._facts.first_event is not None, self._is_answered)
        elif self.transport is Transport.SOCKET and admitted.request and self._is_answered:
            # Such a turn has only one form, but it shows HTTP requests that `/responses` works.
            server = server_of(admitted.exchange.caller.digest, admitted.request)
            self._services.known_servers.served.put(server, True)

    def _saves(self) -> list[Save]:
        """What to write to the state, now that the attempt is over."""
        observer = self.observer
        notes: list[Note] = []
        answered = None
        slow = None
        if self.machine.stage is Stage.REPLACED:
            notes = self._drop("its delta was refused")
        elif self.is_waiting:
            notes = self._drop(_TURNED_AWAY)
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
        answered = self._is_answered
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
        """The notes that stop a retry, if the failure came inside a 200.

        Clients know what to do with an HTTP status.
        """
        exchange = self.admitted.exchange
        secrets = exchange.secrets  # The record will need them too, and cannot wait for a thread.
        is_http_error = self._facts.status is not None and self._facts.first_event is None
        if self._retries is None or is_http_error:
            return []
        frame_status = self._facts.status if self.transport is Transport.BRIDGE else None
        notes = self._retries().notes(self.observer, frame_status, exchange.config, secrets)
        if notes:
            self._retries = None
            self._services.notes.may_hold_failures = True
        return notes

    # The record.

    def record(self) -> Record:
        """The exchange as it stands now."""
        return self._facts.record(self._conclusion is not None and self._conclusion.lost_history)

    def is_described_by(self, record: Record) -> bool:
        return self._facts.is_described_by(record)

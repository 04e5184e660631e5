"""One attempt to get a request answered, as a state machine: events go in, commands come out.

An exchange makes one attempt. It makes another only if the first was a delta that the upstream
refused, or went on a socket of the bridge's that was lost. Invariants:

- No event of a response reaches the client while its attempt can still be replaced.
- An attempt is replaced only before the upstream has accepted it.
- What a reply teaches is saved before the event that ends it is delivered, so the client's next
  request finds it.

Each event is read as one `Sign`. The table then gives the next state and the commands.
"""

from enum import Enum, auto
from typing import Protocol

from responses_relay.api import jsontext
from responses_relay.api.events import Ended, Event, Filler, Head, Lost, Received, Unread, Whole
from responses_relay.api.observer import Observer
from responses_relay.api.outcome import Cut
from responses_relay.delta.check import NO_ECHO, Check
from responses_relay.exchange.commands import Commands, Deliver, End, Hold, Resend, Save


class State(Enum):
    CHECKING = auto()
    """A delta, until the upstream shows that it has the parent."""
    STARTING = auto()
    """A whole request, until its first event."""
    PASSING = auto()
    ERRORED = auto()
    """An error has ended the turn, and a `response.failed` may follow."""
    DISCARDING = auto()
    """Refused, but the reply must run to its end unseen."""
    REPLACED = auto()
    ENDED = auto()


class Sign(Enum):
    FILLER = auto()
    """Nothing of a response: a head, a keepalive, rate limits."""
    PROGRESS = auto()
    ERROR = auto()
    LAST = auto()
    """The event or body that decides the outcome."""
    REFUSAL = auto()
    DOUBT = auto()
    """A refusal whose reply cannot be cancelled, or may yet prove that the parent was read."""
    LOST = auto()
    CUT = auto()


_S = State
_FINISH, _REPLACE, _STOP = (Save, Deliver, End), (Save, Resend), (Save, End)
_RUNNING = {
    Sign.PROGRESS: (_S.PASSING, (Deliver,)),
    Sign.ERROR: (_S.ERRORED, _FINISH),
    Sign.LAST: (_S.ENDED, _FINISH),
    Sign.CUT: (_S.ENDED, _STOP),
}
_OVER = dict.fromkeys((Sign.FILLER, Sign.PROGRESS, Sign.ERROR, Sign.LAST), (_S.ENDED, (Deliver,)))

# A sign that is not listed for a state changes nothing, and the client does not get its event.
TABLE: dict[State, dict[Sign, tuple[State, tuple[type, ...]]]] = {
    _S.CHECKING: {
        **_RUNNING,
        Sign.FILLER: (_S.CHECKING, (Hold,)),
        Sign.REFUSAL: (_S.REPLACED, _REPLACE),
        Sign.DOUBT: (_S.DISCARDING, ()),
        Sign.LOST: (_S.REPLACED, _REPLACE),
    },
    _S.STARTING: {
        **_RUNNING,
        Sign.FILLER: (_S.STARTING, (Deliver,)),
        Sign.LOST: (_S.REPLACED, _REPLACE),
    },
    _S.PASSING: {**_RUNNING, Sign.FILLER: (_S.PASSING, (Deliver,))},
    _S.ERRORED: {
        **_OVER,
        Sign.FILLER: (_S.ERRORED, (Deliver,)),
        Sign.LAST: (_S.ENDED, (Save, Deliver)),
    },
    _S.DISCARDING: {
        Sign.ERROR: (_S.REPLACED, _REPLACE),
        Sign.LAST: (_S.REPLACED, _REPLACE),
        Sign.REFUSAL: (_S.REPLACED, _REPLACE),
        Sign.CUT: (_S.ENDED, _STOP),
    },
    _S.REPLACED: {Sign.CUT: (_S.ENDED, _STOP)},
    _S.ENDED: {**_OVER},
}


class Owner(Protocol):
    """The exchange, which says what the commands carry."""

    def shown(self, received: Received) -> bytes: ...
    def to_save(self, attempt: "Attempt") -> Save | None: ...
    def ending(self) -> End: ...


class Attempt:
    def __init__(self, observer: Observer, check: Check | None, cancellable: bool = True) -> None:
        """`check` is there for a delta. A client's own socket is not `cancellable`."""
        self.observer = observer
        self._check, self._cancellable = check, cancellable
        self._state = State.CHECKING if check else State.STARTING
        self._refusal: str | None = None
        self._response_id: str | None = None
        self._awaits_failed = False

    @property
    def state(self) -> State:
        return self._state

    @property
    def refusal(self) -> str | None:
        """Why the delta counts as refused."""
        return self._refusal

    def receive(self, received: Received, owner: Owner) -> Commands:
        """The owner is not kept, since a cycle would keep its request in memory too."""
        sign = self._read(received)
        self._state, commands = TABLE[self._state].get(sign, (self._state, ()))
        for command in commands:
            if command is Save:
                yield from filter(None, [owner.to_save(self)])
            elif command is End:
                yield owner.ending()
            else:
                yield Resend() if command is Resend else command(owner.shown(received))

    def is_detailed_by(self, event: Event) -> bool:
        """Whether this is the `response.failed` for the error that has just ended the turn."""
        ours = self._response_id in (None, event.response_id)
        return self._awaits_failed and event.kind == "response.failed" and ours

    def _read(self, received: Received) -> Sign:
        """Have the observer see an event, and say what it means for this attempt."""
        check = self._check if self._state is State.CHECKING else None
        match received:
            case Event():
                return self._read_event(received, check)
            case Filler():
                return Sign.FILLER
            case Head(status, _, begun):
                if begun and status >= 400:
                    return Sign.PROGRESS
                return self._refused(check.status(status) if check else None) or Sign.FILLER
            case Whole():
                return self._read_whole(received, check)
            case Unread(oversized, data, is_last):
                if data or oversized:
                    self.observer.see_unread(data, oversized)
                if check and oversized:
                    self._refusal = "its first event is over relay_max_event"
                    return Sign.REFUSAL if is_last or self._cancellable else Sign.DOUBT
                if is_last:
                    self.observer.end(Cut.UNREADABLE)
                return Sign.LAST if is_last else Sign.FILLER
            case Lost():
                return Sign.LOST
            case Ended():
                return self._read_end(received, check)

    def _read_event(self, event: Event, check: Check | None) -> Sign:
        observer, error = self.observer, event.kind == "error"
        decided = observer.outcome is not None
        observer.see(event.fields, event.data, event.name)
        self._response_id = self._response_id or event.response_id
        if error or event.of_response:
            self._awaits_failed = error and bool(self._response_id or not event.is_last)
        if check and (error or event.kind == "response.failed"):
            status = None if self._cancellable else event.status
            why = check.status(status, event.data) if status else "its first event is an error"
            return self._refused(why) or Sign.ERROR
        if check and event.of_response and (why := check.response(event.response)):
            self._refusal = why
            runs_on = not event.is_last and (check.worth_finishing() or not self._cancellable)
            return Sign.DOUBT if runs_on else Sign.REFUSAL
        if event.is_last or (observer.outcome and not decided and not error):
            return Sign.LAST
        return Sign.ERROR if error else Sign.PROGRESS if event.of_response else Sign.FILLER

    def _read_whole(self, whole: Whole, check: Check | None) -> Sign:
        observer, data, why = self.observer, whole.data or b"", None
        if not 200 <= whole.status < 300:
            observer.see_error(data, f"HTTP {whole.status}")
            why = check.status(whole.status, data) if check else None
        elif (reply := jsontext.load_object(data)) is None:
            why = "its reply could not be read" if check else None
        else:
            observer.see_reply(reply, data)
            why = check.response(reply) if check else None
            if check and not why and check.lost_history(observer.usage):
                why = "input_tokens fell"
        observer.end(Cut.UNREADABLE)
        return self._refused(why) or Sign.LAST

    def _read_end(self, ended: Ended, check: Check | None) -> Sign:
        if check and ended.clean and ended.cut is not Cut.INSIDE_EVENT:
            self._refusal = (
                "its reply could not be read" if ended.cut is Cut.UNREADABLE else NO_ECHO
            )
            return Sign.REFUSAL
        by_upstream = ended.cut in (Cut.BETWEEN_EVENTS, Cut.INSIDE_EVENT, Cut.UNREADABLE)
        if self._state is State.DISCARDING and self._cancellable and by_upstream:
            return Sign.REFUSAL
        self.observer.end(ended.cut, overruling=self._state is State.REPLACED)
        return Sign.CUT

    def _refused(self, why: str | None) -> Sign | None:
        self._refusal = why or self._refusal
        return Sign.REFUSAL if why else None

"""The state machine of one attempt: events go in, and the kinds of command for them come out.

An exchange makes one attempt. It makes another only if the first was a delta that the upstream
refused, went on a socket of the bridge's that was lost, needs another form (`forms.py`), or was
turned away by a busy server under `relay_retry` (`busy_check.py`). Invariants:

- No event of a response reaches the client while its attempt can still be replaced.
- An attempt is replaced only before the upstream has accepted it, if it ignored a compaction, or
  if it failed as busy before any output.
- What a reply teaches is saved before the event that ends it is delivered, so the client's next
  request finds it.

Each event is read as one `Sign`. The table then gives the next stage and the commands.
"""

from enum import Enum, auto

from responses_relay.api.events import Ended, Event, Filler, Head, Lost, Received, Unread, Whole
from responses_relay.api.observers import Observer
from responses_relay.api.outcome import Cut
from responses_relay.delta.check import NO_ECHO, Check
from responses_relay.exchange import busy
from responses_relay.exchange.busy_check import BusyCheck
from responses_relay.exchange.commands import Deliver, End, Hold, Resend, Save, Withhold


class Stage(Enum):
    CHECKING = auto()
    """A delta, until the upstream shows that it has the parent."""
    STARTING = auto()
    """A whole request, until its first event."""
    OFFERED = auto()
    """The same, if a busy server's error would have it sent again."""
    OPENING = auto()
    """Such a request's response has begun, and has no output yet."""
    PASSING = auto()
    ERRORED = auto()
    """An error has ended the turn, and a `response.failed` may follow."""
    DISCARDING = auto()
    """Refused, but the reply must run to its end unseen."""
    WAITING = auto()
    """Turned away as busy. It is replaced after a pause."""
    REPLACED = auto()
    ENDED = auto()


class Sign(Enum):
    FILLER = auto()
    """Nothing of a response: a head, a keepalive, rate limits."""
    OPENING = auto()
    """Part of a response that another may yet replace."""
    PROGRESS = auto()
    ERROR = auto()
    LAST = auto()
    """The event or body that decides the outcome."""
    REFUSAL = auto()
    DOUBT = auto()
    """A refusal whose reply cannot be cancelled."""
    BUSY = auto()
    LOST = auto()
    CUT = auto()


type _Transitions = dict[Sign, tuple[Stage, tuple[type, ...]]]

_FINISH = (Save, Deliver, End)
_REPLACE = (Save, Resend)
_STOP = (Save, End)
_RUNNING = {
    Sign.PROGRESS: (Stage.PASSING, (Deliver,)),
    Sign.ERROR: (Stage.ERRORED, _FINISH),
    Sign.LAST: (Stage.ENDED, _FINISH),
    Sign.CUT: (Stage.ENDED, _STOP),
}
_UNPROVEN: _Transitions = {
    **_RUNNING,
    Sign.OPENING: (Stage.OPENING, (Withhold,)),
    Sign.BUSY: (Stage.WAITING, _REPLACE),
}
_OVER = {
    Sign.FILLER: (Stage.ENDED, (Deliver,)),
    Sign.PROGRESS: (Stage.ENDED, (Deliver,)),
    Sign.ERROR: (Stage.ENDED, (Deliver,)),
    Sign.LAST: (Stage.ENDED, (Deliver,)),
}

# A sign that is not listed for a stage changes nothing, and the client does not get its event.
TABLE: dict[Stage, _Transitions] = {
    Stage.CHECKING: {
        **_UNPROVEN,
        Sign.FILLER: (Stage.CHECKING, (Hold,)),
        Sign.REFUSAL: (Stage.REPLACED, _REPLACE),
        Sign.DOUBT: (Stage.DISCARDING, ()),
        Sign.LOST: (Stage.REPLACED, _REPLACE),
    },
    Stage.STARTING: {
        **_RUNNING,
        Sign.FILLER: (Stage.STARTING, (Deliver,)),
        Sign.BUSY: (Stage.WAITING, _REPLACE),
        Sign.LOST: (Stage.REPLACED, _REPLACE),
    },
    Stage.OFFERED: {
        **_UNPROVEN,
        Sign.FILLER: (Stage.OFFERED, (Hold,)),
        Sign.LOST: (Stage.REPLACED, _REPLACE),
    },
    Stage.OPENING: _UNPROVEN,
    Stage.PASSING: {**_RUNNING, Sign.FILLER: (Stage.PASSING, (Deliver,))},
    Stage.ERRORED: {
        **_OVER,
        Sign.FILLER: (Stage.ERRORED, (Deliver,)),
        Sign.LAST: (Stage.ENDED, (Save, Deliver)),
    },
    Stage.DISCARDING: {
        Sign.ERROR: (Stage.REPLACED, _REPLACE),
        Sign.LAST: (Stage.REPLACED, _REPLACE),
        Sign.CUT: (Stage.ENDED, _STOP),
    },
    Stage.WAITING: {Sign.CUT: (Stage.ENDED, _STOP)},
    Stage.REPLACED: {Sign.CUT: (Stage.ENDED, _STOP)},
    Stage.ENDED: {**_OVER},
}

HOLDING = (Stage.CHECKING, Stage.OFFERED, Stage.OPENING)
"""In these stages a reply goes on event by event, if at all."""
GIVEN_UP = (Stage.WAITING, Stage.REPLACED)
_BEFORE_OUTPUT = (*HOLDING, Stage.STARTING)
_ENDINGS = (Sign.ERROR, Sign.LAST, Sign.REFUSAL)
_UNREADABLE = "its reply could not be read"


class StateMachine:
    def __init__(
        self,
        observer: Observer,
        check: Check | None,
        cancellable: bool,
        busy_check: BusyCheck | None = None,
    ) -> None:
        """`check` is there for a delta, and `busy_check` under `relay_retry`.

        A client's own socket is not `cancellable`.
        """
        self.stage = Stage.STARTING
        if check:
            self.stage = Stage.CHECKING
        elif busy_check and busy_check.withholds:
            self.stage = Stage.OFFERED
        self.refusal: str | None = None
        """Why the delta counts as refused."""
        self._observer = observer
        self._check = check
        self._busy_check = busy_check
        self._cancellable = cancellable
        self.response_id: str | None = None
        self._awaits_failed = False

    def receive(self, received: Received) -> tuple[type, ...]:
        sign = self._read(received)
        if self._busy_check and self.stage in _BEFORE_OUTPUT:
            sign = self._before_output(sign, self._busy_check)
        self.stage, commands = TABLE[self.stage].get(sign, (self.stage, ()))
        return commands

    @property
    def may_wait(self) -> bool:
        """Whether it waits for a busy server, or could still come to."""
        if self.stage in _BEFORE_OUTPUT:
            return self._busy_check is not None and self._busy_check.may_wait
        return self.stage is Stage.WAITING

    def accept(self) -> None:
        """In place of an event, when the client is to get the response that is opening."""
        self.stage = Stage.PASSING

    def replace(self) -> None:
        """In place of an end, of which the client has had nothing."""
        self.stage = Stage.REPLACED

    def is_detailed_by(self, event: Event) -> bool:
        """Whether this is the `response.failed` for the error that has just ended the turn."""
        ours = self.response_id in (None, event.response_id)
        return self._awaits_failed and event.kind == "response.failed" and ours

    def _read(self, received: Received) -> Sign:
        """Have the observer see an event, and say what it means for this attempt."""
        check = self._check if self.stage is Stage.CHECKING else None
        match received:
            case Event():
                return self._read_event(received, check)
            case Filler():
                return Sign.FILLER
            case Head():
                return self._read_head(received, check)
            case Whole():
                return self._read_whole(received, check)
            case Unread():
                return self._read_unread(received, check)
            case Lost():
                return Sign.LOST
            case Ended():
                return self._read_end(received, check)

    def _before_output(self, sign: Sign, busy_check: BusyCheck) -> Sign:
        """What a sign means while a busy server could still turn the attempt away."""
        if sign in _ENDINGS and busy_check.calls_for_pause():
            return Sign.BUSY
        has_begun = busy_check.has_begun and self.stage in (Stage.OFFERED, Stage.OPENING)
        if sign is Sign.PROGRESS or (sign is Sign.FILLER and has_begun):
            return Sign.OPENING if busy_check.withholds else Sign.PROGRESS
        return sign

    def _read_head(self, head: Head, check: Check | None) -> Sign:
        if head.begun and head.status >= 400:
            return Sign.PROGRESS
        if self.may_wait and head.status in busy.STATUSES:  # Its body will tell.
            return Sign.FILLER
        if check and self._is_refused(check.status(head.status)):
            return Sign.REFUSAL
        return Sign.FILLER

    def _read_event(self, event: Event, check: Check | None) -> Sign:
        is_error = event.kind == "error"
        of_response = event.of_response
        was_decided = self._observer.outcome is not None
        self._observer.see(event.fields, event.data, event.name)
        self.response_id = self.response_id or event.response_id
        if is_error:
            self._awaits_failed = bool(self.response_id) or not event.is_last
        elif of_response:
            self._awaits_failed = False

        if check and (is_error or event.kind == "response.failed"):
            return self._read_first_error(event, check)
        if check and of_response and self._is_refused(check.response(event.response)):
            return Sign.REFUSAL if self._cancellable or event.is_last else Sign.DOUBT
        if event.is_last:
            return Sign.LAST
        if is_error:
            return Sign.ERROR
        if self._observer.outcome and not was_decided:
            return Sign.LAST
        if of_response:
            return Sign.PROGRESS
        return Sign.FILLER

    def _read_first_error(self, event: Event, check: Check) -> Sign:
        """On a socket, an error's status counts as it would over HTTP."""
        why: str | None = "its first event is an error"
        if event.status:
            why = check.status(event.status, event.data)
        if self._is_refused(why):
            return Sign.REFUSAL
        return Sign.ERROR

    def _read_whole(self, whole: Whole, check: Check | None) -> Sign:
        data = whole.data or b""
        succeeded = 200 <= whole.status < 300
        reply = None
        if succeeded:
            reply = self._observer.read_body(data)
        else:
            self._observer.see_error(data, f"HTTP {whole.status}")
        self._observer.end(Cut.UNREADABLE)

        if check is None:
            return Sign.LAST
        if not succeeded:
            why = check.status(whole.status, data)
        elif reply is None:
            why = _UNREADABLE
        else:
            why = check.response(reply)
            if not why and check.lost_history(self._observer.usage):
                why = "input_tokens fell"
        if self._is_refused(why):
            return Sign.REFUSAL
        return Sign.LAST

    def _read_unread(self, unread: Unread, check: Check | None) -> Sign:
        if unread.data or unread.oversized:
            self._observer.see_unread(unread.data, unread.oversized)
        if check and unread.oversized:
            self.refusal = "its first event is over relay_max_event"
            if unread.is_last or self._cancellable:
                return Sign.REFUSAL
            return Sign.DOUBT
        if unread.is_last:
            self._observer.end(Cut.UNREADABLE)
            return Sign.LAST
        return Sign.FILLER

    def _read_end(self, ended: Ended, check: Check | None) -> Sign:
        if ended.body is not None:
            return self._read_whole(Whole(200, ended.body), check if ended.clean else None)
        if check and ended.clean and ended.cut is not Cut.INSIDE_EVENT:
            self.refusal = NO_ECHO
            if ended.cut is Cut.UNREADABLE:
                self.refusal = _UNREADABLE
            return Sign.REFUSAL
        self._observer.end(ended.cut, overruling=self.stage in GIVEN_UP)
        return Sign.CUT

    def _is_refused(self, why: str | None) -> bool:
        if why:
            self.refusal = why
        return bool(why)

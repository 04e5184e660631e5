"""Checking the reply to one attempt: did a busy server turn it away before it had done anything?"""

from collections.abc import Mapping

from responses_relay.api.caller import shown
from responses_relay.api.credentials import redacted
from responses_relay.api.events import Event, Filler, Head, Received, Unread, Whole
from responses_relay.api.jsontext import list_at, object_at
from responses_relay.api.observers import DONE, Observer, ResponsesObserver
from responses_relay.api.outcome import Failure
from responses_relay.exchange import busy
from responses_relay.exchange.admission import Admitted
from responses_relay.exchange.commands import Postpone

_WITHOUT_OUTPUT = ("response.created", "response.queued", "response.in_progress", "response.failed")
_LASTING_STATE = ("conversation", "background")
"""A response that begins with one of these leaves its mark at the server, even if it fails."""
_MOST_SHOWN = 200


def has_output(event: Event) -> bool:
    """Whether this event may hold something that a model has made, in either API."""
    if event.fields is None:
        return event.kind != "error" and event.data.strip() not in (b"", DONE)
    if event.of_response:
        return event.kind not in _WITHOUT_OUTPUT or bool(list_at(event.response, "output"))
    deltas = (object_at(choice, "delta") for choice in list_at(event.fields, "choices"))
    return any(value for delta in deltas for key, value in delta.items() if key != "role")


class BusyCheck:
    def __init__(self, admitted: Admitted, observer: Observer, can_repeat: bool) -> None:
        """`can_repeat` if the relay has all that it needs to make the attempt again."""
        self.can_repeat = can_repeat
        """It turns false with the first output."""
        self.has_begun = False
        """The upstream has begun a response."""
        self.headers: Mapping[str, str] = {}
        """Of the reply, or of its error frame."""
        self._pause = 0.0
        self._admitted = admitted
        self._observer = observer
        self._waits = admitted.exchange.waits
        self._status: int | None = None
        self._room = admitted.exchange.config.max_event

    def see(self, received: Received) -> None:
        match received:
            case Event(data):
                self._room -= len(data)
                self._see_event(received)
            case Filler(data):
                self._room -= len(data)
            case Head(begun=True) if received.status >= 400:
                self.has_begun = True
            case Whole(status, data):
                self._status = status if status >= 300 else None
                self.can_repeat &= data is not None
            case Unread():
                self.has_begun = True
                self.can_repeat = False

    def _see_event(self, event: Event) -> None:
        if event.kind == "error":
            self._status = event.status
            in_frame = {name.lower(): value for name, value in event.headers.items()}
            self.headers = in_frame or self.headers
        if has_output(event):
            self.can_repeat = False
        if event.of_response or not self.can_repeat or "choices" in (event.fields or ()):
            self.has_begun = True

    @property
    def may_wait(self) -> bool:
        """Whether `relay_retry` could still send the request again."""
        return self.can_repeat and self._waits is not None and self._waits.left > 0

    @property
    def withholds(self) -> bool:
        """Whether a response's first events must be kept back, since another may replace it."""
        return self.may_wait and self._room >= 0 and not self._leaves_a_mark

    @property
    def _may_act(self) -> bool:
        """Whether the server may run a tool that acts. By chat, the client runs every tool."""
        request = self._admitted.request
        return request is None or (request.offers_acting_tool and not self._admitted.is_chat)

    @property
    def _leaves_a_mark(self) -> bool:
        request = self._admitted.request
        return self._may_act or (request is not None and any(map(request.names, _LASTING_STATE)))

    @property
    def _failure(self) -> Failure | None:
        outcome = self._observer.outcome
        return outcome.failure if outcome else None

    @property
    def is_turned_away(self) -> bool:
        """Whether the attempt has ended on a busy server's error, and a repeat can do no harm."""
        if self._pause:  # The client's leaving may since have replaced the outcome.
            return True
        failure = self._failure
        if failure is None or not self.can_repeat or self._reports_output():
            return False
        if self._may_act and self._status != 429:  # A gateway may answer 503 in mid-run.
            return False
        if self._leaves_a_mark and (self.has_begun or self._status is None):
            return False
        if self.headers.get("x-should-retry") == "false":
            return False
        return busy.is_busy(failure, self._status)

    def _reports_output(self) -> bool:
        observer = self._observer
        dialects = self._admitted.dialects
        if observer.usage.output or (dialects and dialects.usage.output):
            return True
        return isinstance(observer, ResponsesObserver) and bool(observer.response.get("output"))

    def calls_for_pause(self) -> bool:
        """Whether the attempt was turned away, with time left for another."""
        failure = self._failure
        if not (self._waits and failure and self.is_turned_away):
            return False
        asked = busy.seconds_asked(self.headers, failure, self._waits.now())
        self._pause = self._waits.next_pause(asked) or 0
        return self._pause > 0

    def postpone(self) -> Postpone:
        """Begin the pause that was called for."""
        failure = self._failure
        assert self._waits and failure
        wait = self._waits.begin(self._pause)
        exchange = self._admitted.exchange
        status = f"HTTP {self._status}" if self._status else None
        cause = ": ".join(filter(None, (status, failure.code or failure.type, failure.message)))
        cause = shown(exchange.caller, redacted(cause, exchange.secrets), _MOST_SHOWN) or ""
        notice = (
            f"the upstream is busy ({cause}); waiting {self._pause:.1f} s before try "
            f"{len(self._waits.taken) + 1}, with {self._waits.left:.0f} s left "
            f"(caller {exchange.caller.name})."
        )
        return Postpone(wait, notice)

"""What a server said to one probe, whether as a stream, as JSON or on a socket."""

import re
from dataclasses import dataclass, field
from typing import Any

from responses_relay.api import jsontext, sse, statuses
from responses_relay.api.endpoints import Api
from responses_relay.api.events import observer_for
from responses_relay.api.jsontext import Object, list_at, object_at, string_at
from responses_relay.api.observers import ResponsesObserver
from responses_relay.api.outcome import Cut, Failure, Usage

LARGEST_REPLY = 16 * 1024**2
# These say nothing of what the server would do with the same request at another time.
_PASSING = (408, 429)
_NOT_IMPLEMENTED = 501


@dataclass(frozen=True)
class ProbeReply:
    problem: str = ""
    """Empty if the model answered. It may quote the server, and so the key."""
    status: int | None = None
    """Of a problem. None if the server gave no whole reply."""
    id: str | None = None
    usage: Usage = field(default_factory=Usage)
    output: tuple[Any, ...] = ()
    says_stored: bool = False
    parent: str | None = None
    """The `previous_response_id` that it echoed."""

    @property
    def accepted(self) -> bool | None:
        """Whether the server took the request. None after a failure that may pass."""
        if not self.problem:
            return True
        if self.status is None or self.status in _PASSING:
            return None
        if self.status >= 500 and self.status != _NOT_IMPLEMENTED:
            return None
        return False

    @property
    def tokens(self) -> int:
        """The prompt's tokens, or 0 if they were not counted."""
        return self.usage.input or 0

    def items(self, kind: str) -> list[Object]:
        return [item for item in self.output if string_at(item, "type") == kind]

    def says(self, word: str) -> bool:
        parts = [part for item in self.output for part in list_at(item, "content")]
        return any(word in (string_at(part, "text") or "").lower() for part in parts)

    def objects_to(self, words: str) -> bool:
        is_named = re.search(rf"\b({words})\b", self.problem, re.IGNORECASE)
        return self.status in (400, 422) and bool(is_named)


def refusal(status: int, body: bytes, location: str = "") -> ProbeReply:
    """A reply that has a status other than success, or a body that is not the API's."""
    problem = f"HTTP {status}"
    message = Failure.read(jsontext.load_object(body) or {}).message
    if 300 <= status < 400:
        problem += f", a redirect to {location.partition('?')[0]}, which is not followed"
    elif body.lstrip().startswith(b"<"):
        problem += ", with a web page"
    elif status < 300 and not message:
        problem += ", but not a reply of this API"
    elif body.strip():
        problem += f": {message or body.decode(errors='replace')}"
    return ProbeReply(problem, status)


class ProbeReader:
    def __init__(self, api: Api) -> None:
        self.id: str | None = None
        """Known from the first event, so that a response which is cut short can be deleted."""
        self.says_stored = False
        self._first: Object = {}
        self._observer = observer_for(api, LARGEST_REPLY)
        self._framer = sse.Framer(LARGEST_REPLY)
        self._body = bytearray()
        self._events = 0
        self._error_status: int | None = None

    @property
    def is_done(self) -> bool:
        return self._observer.outcome is not None or len(self._body) > LARGEST_REPLY

    def feed(self, chunk: bytes) -> None:
        """Take in a chunk of a body that may be either a stream or JSON.

        Some servers stream with no content type, and some give JSON when asked to stream.
        """
        self._body += chunk
        for frame in self._framer.feed(chunk):
            if isinstance(frame, sse.Message):
                self.see(frame.data, frame.name)
            elif isinstance(frame, sse.ErrorField):
                self._observer.see_error(frame.value)

    def see(self, data: bytes, name: bytes = b"") -> None:
        self._events += 1
        event = self._observer.read_event(data, name)
        self._note(object_at(event, "response"))
        self._error_status = jsontext.integer_at(event, "status")

    def _note(self, response: Object) -> None:
        self._first = self._first or response
        self.id = string_at(response, "id") or self.id
        if response.get("store") is True:
            self.says_stored = True

    def result(self) -> ProbeReply:
        observer = self._observer
        if not self._events and observer.outcome is None:
            body = bytes(self._body)
            whole = jsontext.load_object(body) or {}
            observer.see_reply(whole, body)
            self._note(whole)
            if observer.outcome is None and not list_at(whole, "choices"):
                return refusal(200, body)
        outcome = observer.end(Cut.BETWEEN_EVENTS)
        if outcome.failure:
            status = self._error_status or statuses.implied_by(outcome.failure) or 400
            message = outcome.failure.message or outcome.failure.code
            return ProbeReply(f"an error in the reply: {message}", status)
        if not outcome.answered:
            return ProbeReply("the reply was cut short")
        output: list[Any] = []
        if isinstance(observer, ResponsesObserver):
            output = observer.output() or []
        return ProbeReply(
            id=self.id,
            usage=observer.usage,
            output=tuple(output),
            says_stored=self.says_stored,
            parent=string_at(self._first, "previous_response_id"),
        )

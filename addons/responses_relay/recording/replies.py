"""What a reply said, read from its whole body or from all of its messages."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from responses_relay.api import assembly, other_replies, sse
from responses_relay.api.endpoints import Api
from responses_relay.api.events import observer_for
from responses_relay.api.jsontext import Object
from responses_relay.api.observers import Observer
from responses_relay.api.outcome import Cut, Outcome, Usage

# The output is assembled from the events, so an observer need not keep any of it.
_NO_ROOM = 0


@dataclass(frozen=True)
class RecordedReply:
    api: Api
    outcome: Outcome
    usage: Usage
    events: list[Object] | None = None
    """Those of a stream or a socket. One that is no JSON object stands as an empty one."""
    whole: Object | None = None
    """The body of a successful reply that is not a stream."""

    @cached_property
    def output(self) -> list[Any]:
        """The reply's items, or its chat messages. A reply that was cut gives what it got."""
        if self.api is Api.CHAT:
            return assembly.chat_messages(self.events or [self.whole or {}])
        return assembly.response_items(self.events or [{"response": self.whole}])


def read_body(api: Api, status: int, data: bytes) -> RecordedReply:
    """Read a body: an error, a JSON reply, a stream, or something that is not the API's."""
    observer = observer_for(api, _NO_ROOM)
    if status >= 300:
        observer.see_error(data, f"HTTP {status}")
        return _concluded(api, observer)
    if other_replies.is_other(data):
        whole = observer.read_body(data)
        return RecordedReply(api, observer.end(Cut.UNREADABLE), observer.usage, whole=whole)
    events = []
    for frame in sse.Framer(len(data)).feed(data):
        if isinstance(frame, sse.ErrorField):
            observer.see_error(frame.value)
        elif isinstance(frame, sse.Message):
            events.append(observer.read_event(frame.data, frame.name) or {})
    return _concluded(api, observer, events)


def read_messages(messages: Iterable[bytes]) -> RecordedReply:
    """Read the server's messages for one turn on a socket."""
    observer = observer_for(Api.RESPONSES, _NO_ROOM)
    events = [observer.read_event(data) or {} for data in messages]
    return _concluded(Api.RESPONSES, observer, events)


def _concluded(api: Api, observer: Observer, events: list[Object] | None = None) -> RecordedReply:
    return RecordedReply(api, observer.end(Cut.BETWEEN_EVENTS), observer.usage, events)

"""Observers, which read how a reply ended from its events. Bad events are counted, not raised."""

from abc import ABC, abstractmethod
from typing import Any

from responses_relay.api import jsontext, other_replies, sse
from responses_relay.api.jsontext import Object, integer_at, list_at, object_at, string_at
from responses_relay.api.outcome import Cut, Failure, Outcome, Result, Served, Usage

DONE = b"[DONE]"
FINAL_EVENTS = frozenset({"response.completed", "response.incomplete", "response.failed"})
_STATUSES = ("completed", "incomplete", "failed", "cancelled", "queued", "in_progress")
_MAX_ERROR_TEXT = 4000
_SMALL_EVENT = 16 * 1024
_MOST_SMALL_ITEMS = 16


def type_of(event: Object, name: bytes = b"") -> str:
    """An event's type. A bare `{"error": …}` is an error."""
    kind = event.get("type")
    if name == b"error" or kind == "response.error":
        return "error"
    if not kind and event.get("error"):
        return "error"
    if isinstance(kind, str):
        return kind
    return name.decode(errors="replace")


class Observer(ABC):
    def __init__(self) -> None:
        self.outcome: Outcome | None = None
        self.failures: list[Failure] = []
        """Each report of the one failure: an `error` event may differ from `response.failed`."""
        self.usage = Usage()
        self.written = 0
        """How many characters the model has been seen to write, for a reply with no counts."""
        self.oversized = 0
        self.not_utf8 = 0
        self.not_json = 0

    def read_event(self, data: bytes, name: bytes = b"") -> Object | None:
        """Observe one event, and return it if it is a JSON object."""
        event = jsontext.load_object(data)
        self.see(event, data, name)
        return event

    def read_body(self, data: bytes) -> Object | None:
        """Observe a successful reply that is no stream, and return it if it is a JSON object.

        One that is empty, is broken JSON or says whether it was stored may be the API's, though it
        has no outcome.
        """
        reply = jsontext.load_object(data)
        if reply is not None:
            self.see_reply(reply, data)
        elif not data.strip() or other_replies.opens_object(data):
            return None
        if self.outcome is None and "store" not in (reply or ()):
            self._see_other_reply(data)
        return reply

    def _see_other_reply(self, data: bytes) -> None:
        self._fail(Failure(message=other_replies.description_of(data)), other_replies.NOT_THE_API)

    def see(self, event: Object | None, data: bytes, name: bytes) -> None:
        """Observe one event. `event` is its data parsed, or None if that is no JSON object."""
        if event is not None:
            self.see_event(event, data, name)
        elif name == b"error":
            self.see_error(data)
        elif data.strip() == DONE:
            self._see_done()
        elif data:
            self.see_unread(data, oversized=False)

    def see_unread(self, data: bytes, oversized: bool) -> None:
        if oversized:
            self.oversized += 1
        elif data.decode(errors="ignore").encode() == data:
            self.not_json += 1
        else:
            self.not_utf8 += 1

    def see_error(self, data: bytes, why: str | None = None) -> None:
        """Observe an error's body, which need not be JSON."""
        error = jsontext.load_object(data)
        if error is not None:
            self._fail(Failure.read(error), why)
        else:
            self._fail(Failure(message=data[:_MAX_ERROR_TEXT].decode(errors="replace")), why)

    def end(self, cut: Cut, overruling: bool = False) -> Outcome:
        """`overruling` if the client never got the outcome that was seen."""
        if overruling or self.outcome is None:
            self.outcome = Outcome(Result.INTERRUPTED, cut)
        return self.outcome

    def _fail(self, failure: Failure, why: str | None = None) -> None:
        if self.outcome is None:
            self.failures.append(failure)
            self.outcome = Outcome(Result.FAILED, why, failure)

    @property
    @abstractmethod
    def served(self) -> Served: ...

    @abstractmethod
    def see_event(self, event: Object, data: bytes, name: bytes = b"") -> None: ...

    @abstractmethod
    def see_reply(self, reply: Object, data: bytes) -> None:
        """Observe a successful JSON reply."""

    @abstractmethod
    def _see_done(self) -> None: ...


class ResponsesObserver(Observer):
    def __init__(self, limit: int) -> None:
        super().__init__()
        self.response: Object = {}
        """The response as the deciding event or the JSON reply gave it."""
        self._data = b""
        self._streamed = False
        self._done: dict[int, bytes] = {}
        self._small_items: dict[int, Any] = {}
        """Those of `_done` that are cheaper to keep than to parse again."""
        self._room = limit
        self._has_own_event = False
        self._chat_chunk = b""

    @property
    def served(self) -> Served:
        return Served(string_at(self.response, "model"), string_at(self.response, "service_tier"))

    def see_event(self, event: Object, data: bytes, name: bytes = b"") -> None:
        kind = type_of(event, name)
        self._has_own_event |= kind.startswith("response.")
        if self.outcome:
            if kind == "response.failed":
                self._see_second_failure(event, self.outcome.why)
            elif kind in FINAL_EVENTS and not self.usage.reported:
                self.usage = Usage.read(object_at(event, "response"))
        elif kind.endswith(".delta") and kind != "response.audio.delta":
            self.written += len(string_at(event, "delta") or "")
        elif kind == "response.output_item.done":
            self._see_finished_item(event, data)
        elif kind == "error":
            self._fail(Failure.read(event))
        elif kind in FINAL_EVENTS:
            self._see_final_event(kind, event, data)
        elif "choices" in event:
            self._chat_chunk = data

    def end(self, cut: Cut, overruling: bool = False) -> Outcome:
        if self._chat_chunk and not self._has_own_event:
            self._see_other_reply(self._chat_chunk)
        return super().end(cut, overruling)

    def _see_second_failure(self, event: Object, why: str | None) -> None:
        """A `response.failed` that follows an `error` event may say more than that did."""
        if len(self.failures) != 1 or self.response:
            return
        self.response = object_at(event, "response")
        self.usage = Usage.read(self.response)
        self.failures.append(Failure.read(event))
        merged = self.failures[0].completed_by(self.failures[1])
        self.outcome = Outcome(Result.FAILED, why, merged)

    def _see_finished_item(self, event: Object, data: bytes) -> None:
        self._room -= len(data) + 100
        if self._room < 0 or not isinstance(event.get("item"), dict):
            return
        index = integer_at(event, "output_index")  # llama-server has none.
        if index is None or index in self._done:
            index = 2**53 + len(self._done)
        self._done[index] = data
        if len(data) <= _SMALL_EVENT and len(self._done) <= _MOST_SMALL_ITEMS:
            self._small_items[index] = event["item"]

    def _see_final_event(self, kind: str, event: Object, data: bytes) -> None:
        response = object_at(event, "response")
        status = kind.removeprefix("response.")
        if status == "completed" and response.get("status") in ("failed", "incomplete"):
            status = response["status"]
        self._data = data
        self._streamed = True
        self._conclude(response, status, event)

    def see_reply(self, reply: Object, data: bytes) -> None:
        self._data = data
        status = string_at(reply, "status")
        if reply.get("error"):
            status = "failed"
        has_status = status in _STATUSES or (status and reply.get("object") == "response")
        if has_status or isinstance(reply.get("output"), list):
            self._conclude(reply, status or "completed", reply)

    def _see_done(self) -> None:
        """Some gateways add `[DONE]`. It says nothing about the response."""

    def _conclude(self, response: Object, status: str, holder: Object) -> None:
        self.response = response
        self.usage = Usage.read(response)
        if status == "failed":
            self._fail(Failure.read(holder))
        elif status == "completed":
            self.outcome = Outcome(Result.COMPLETED)
        elif status == "incomplete":
            reason = string_at(object_at(response, "incomplete_details"), "reason")
            self.outcome = Outcome(Result.INCOMPLETE, reason)
        else:
            self.outcome = Outcome(Result.INCOMPLETE, status)

    def finished_items(self) -> list[Any]:
        """The items of the `output_item.done` events, by index."""
        return [
            self._small_items.get(index) or jsontext.loads(data)["item"]
            for index, data in sorted(self._done.items())
        ]

    def output(self) -> list[Any] | None:
        """What the response added to the conversation, or None if some may have been missed."""
        if self.oversized:
            return None
        output = list_at(self.response, "output")
        if output:
            return output
        if self._room < 0 or self.not_json or self.not_utf8:
            return None
        return self.finished_items()

    def raw_response(self) -> bytes:
        """The response in the upstream's own bytes, with its output even if that came apart."""
        data = self._data
        if self._streamed:
            data = jsontext.scan(data).raw("response") or b""
        if list_at(self.response, "output"):
            return data
        done = [jsontext.scan(event).raw("item") or b"" for _, event in sorted(self._done.items())]
        return jsontext.scan(data).edit({"output": jsontext.join(done)})


def observe_stream(observer: Observer, body: bytes) -> None:
    """Observe a stream's whole body. An event that it breaks off in is not seen."""
    for frame in sse.Framer(len(body)).feed(body):
        if isinstance(frame, sse.Message):
            observer.read_event(frame.data, frame.name)

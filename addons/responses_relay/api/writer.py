"""Writes the events of a reply that the relay makes, in the shapes of the openai SDK's types.

A reply that is known whole, such as the empty answer to a warm-up:

    response = plain_response("resp_1", request_fields, output=[])
    body = as_sse(events_of(response))

A reply that is written as it arrives:

    writer = SseWriter(response, encode)
    item = writer.open("message", OUTPUT_TEXT, role="assistant")
    writer.write(item, "Hello")
    send(writer.take())
    writer.close(item, "completed")
    writer.end("completed", usage=usage)
    send(writer.take())

`item_types.py` says which events carry the text of each type of item.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from json.encoder import encode_basestring_ascii
from typing import Any

from responses_relay.api import sse
from responses_relay.api.errors import ApiError
from responses_relay.api.item_types import (
    OUTPUT_TEXT,
    Category,
    StreamedPart,
    TextStream,
    item_type,
)
from responses_relay.api.jsontext import Object, dumps, list_at, load_object, string_at
from responses_relay.api.outcome import Failure

_WORDS = re.compile(r"\s*\S+|\s+")
_FIRST_EVENTS = ("response.created", "response.in_progress")
_KNOWN_AT_END = ("usage", "error", "incomplete_details", "completed_at")


@dataclass(eq=False)
class OpenItem:
    """An output item that has begun, and is not finished."""

    fields: Object
    stream: TextStream | None
    place: Object
    """The fields by which an event names this item, and its first part if it has parts."""
    deltas: list[str] = field(default_factory=list)
    template: bytes = b""
    """An `SseWriter`'s delta event, with a `%b` for the text and a `%d` for the number."""

    def fill(self, status: str, text: str) -> Object:
        """Set the item's status and text. Returns what holds the text: its part, or its fields."""
        stream = self.stream
        self.fields["status"] = status
        if stream and stream.part:
            part: Object = {"type": stream.part.type, stream.key: text}
            if stream is OUTPUT_TEXT:
                part |= {"annotations": [], "logprobs": []}
            self.fields[stream.part.holder] = [part]
            return part
        if stream:
            self.fields[stream.key] = text
        return self.fields


class EventWriter:
    """Collects one reply's events in `events`, numbered, from `response.created` on."""

    def __init__(self, response: Object) -> None:
        """`response` may be the finished one: the first events leave out how it ends."""
        unknown = dict.fromkeys(key for key in _KNOWN_AT_END if key in response)
        self.response: Object = response | unknown | {"status": "in_progress", "output": []}
        self.output: list[Any] = []
        self.events: list[Object] = []
        self._open_items: list[OpenItem] = []
        self._send_first_events()

    def open(self, name: str, stream: TextStream | None = None, /, **fields: object) -> OpenItem:
        """Begin an item of the type `name`. It gets an id, unless `fields` has one.

        Only an item with a `stream` can be written to.
        """
        suffix = f"{self.response['id'].removeprefix('resp_')}{len(self.output):02x}"
        item_id = f"{item_type(name).id_prefix}_{suffix}"
        fields = {"type": name, "id": item_id, "status": "in_progress", **fields}
        item = self._begin_item(fields, stream)
        self._open_items.append(item)
        if stream and stream.part:
            part = item.fill("in_progress", "")
            self._send(f"{stream.part.event}.added", **item.place, part=part)
        return item

    def write(self, item: OpenItem, text: str) -> None:
        assert item.stream
        item.deltas.append(text)
        self._send_delta(item.stream, item.place, text)

    def close(self, item: OpenItem, status: str, text: str | None = None) -> None:
        """Finish an item. `text` is its whole text, if the deltas do not add up to that."""
        text = "".join(item.deltas) if text is None else text
        holder = item.fill(status, text)
        self._open_items.remove(item)
        if item.stream:
            self._end_text(item.stream, item.place, text)
            if item.stream.part:
                self._send(f"{item.stream.part.event}.done", **item.place, part=holder)
        self._end_item(item)

    def add(self, fields: Object) -> None:
        """Write a finished item. Its text goes word by word, unless it is reasoning."""
        row = item_type(string_at(fields, "type") or "")
        streams = () if row.category is Category.REASONING else row.streams
        stream = streams[0] if streams else None
        item = self._begin_item(fields, stream)
        if stream and stream.part:
            self._add_parts(item, stream.part, streams)
        elif stream:
            self._add_text(stream, item.place, fields[stream.key])
        self._end_item(item)

    def end(self, status: str, **fields: object) -> None:
        """Write the last event, whose response has the items so far and these fields.

        No event finishes an item that is still open, or a client would run half a call.
        """
        for item in self._open_items:
            item.fill("incomplete", "".join(item.deltas))
        self.end_with(self.response | {"status": status, "output": self.output, **fields})

    def end_with(self, response: Object) -> None:
        """Write the last event, with exactly this response."""
        status = response.get("status")
        ending = status if status in ("incomplete", "failed") else "completed"
        self.response = response
        self._send(f"response.{ending}", response=response)

    def _send_first_events(self) -> None:
        for event in _FIRST_EVENTS:
            self._send(event, response=self.response)

    def _add_parts(
        self, item: OpenItem, shape: StreamedPart, streams: Iterable[TextStream]
    ) -> None:
        """Write a finished item's parts. One that has no text to stream is whole from its start."""
        by_type = {stream.part.type: stream for stream in streams if stream.part}
        for position, part in enumerate(list_at(item.fields, shape.holder)):
            stream = by_type.get(part["type"])
            place = item.place | {f"{shape.holder}_index": position}
            begun = part | {stream.key: ""} if stream else part
            self._send(f"{shape.event}.added", **place, part=begun)
            if stream:
                self._add_text(stream, place, part[stream.key])
            self._send(f"{shape.event}.done", **place, part=part)

    def _add_text(self, stream: TextStream, place: Object, text: str) -> None:
        for word in _WORDS.findall(text):
            self._send_delta(stream, place, word)
        self._end_text(stream, place, text)

    def _begin_item(self, fields: Object, stream: TextStream | None) -> OpenItem:
        index = len(self.output)
        self.output.append(fields)
        place = {"item_id": fields.get("id"), "output_index": index}
        begun = fields | {"status": "in_progress"} if stream else fields.copy()
        if stream and stream.part:
            begun[stream.part.holder] = []
            place[f"{stream.part.holder}_index"] = 0
        elif stream:
            begun[stream.key] = ""
        self._send("response.output_item.added", output_index=index, item=begun)
        return OpenItem(fields, stream, place)

    def _end_item(self, item: OpenItem) -> None:
        index = item.place["output_index"]
        self._send("response.output_item.done", output_index=index, item=item.fields)

    def _send_delta(self, stream: TextStream, place: Object, text: str) -> None:
        self._send(f"{stream.event}.delta", **place, **_logprobs(stream), delta=text)

    def _end_text(self, stream: TextStream, place: Object, text: str) -> None:
        self._send(f"{stream.event}.done", **place, **_logprobs(stream), **{stream.key: text})

    def _send(self, event: str, **fields: object) -> None:
        self.events.append({"type": event, **fields, "sequence_number": len(self.events)})


class SseWriter(EventWriter):
    """Writes the same events as a stream's bytes, for `take`, and keeps none in `events`."""

    def __init__(self, response: Object, encode: Callable[[Any], bytes]) -> None:
        """`encode` gives a value as JSON on one line."""
        self._encode = encode
        self._unsent: list[bytes] = []
        self._number = 0
        super().__init__(response)

    def take(self) -> bytes:
        """The bytes that were written since the last call."""
        data = b"".join(self._unsent)
        self._unsent.clear()
        return data

    def keep_alive(self) -> None:
        self._unsent.append(b": keep-alive\n\n")

    def open(self, name: str, stream: TextStream | None = None, /, **fields: object) -> OpenItem:
        item = super().open(name, stream, **fields)
        if stream:  # Nearly every event is a delta, so all but its text and number is made once.
            event = f"{stream.event}.delta"
            head = self._encode({"type": event, **item.place, **_logprobs(stream)})
            start = b"event: %b\ndata: %b" % (event.encode(), head[:-1].replace(b"%", b"%%"))
            item.template = start + b',"delta":%b,"sequence_number":%d}\n\n'
        return item

    def write(self, item: OpenItem, text: str) -> None:
        item.deltas.append(text)
        self._unsent.append(item.template % (encode_basestring_ascii(text).encode(), self._number))
        self._number += 1

    def _send_first_events(self) -> None:
        response = self._encode(self.response)  # It repeats the tools, so it is encoded only once.
        for event in map(str.encode, _FIRST_EVENTS):
            data = b'{"type":"%b","response":%b,"sequence_number":%d}'
            self._append(event, data % (event, response, self._number))

    def _send(self, event: str, **fields: object) -> None:
        data = self._encode({"type": event, **fields, "sequence_number": self._number})
        self._append(event.encode(), data)

    def _append(self, event: bytes, data: bytes) -> None:
        self._unsent.append(b"event: %b\ndata: %b\n\n" % (event, data))
        self._number += 1


def plain_response(response_id: str, request: Object, output: list[Any]) -> Object:
    """A completed response with only the fields that the SDK requires, and so with no usage."""
    return {
        "id": response_id,
        "object": "response",
        "created_at": 0,
        "model": request.get("model", ""),
        "status": "completed",
        "output": output,
        "parallel_tool_calls": request.get("parallel_tool_calls", True),
        "tool_choice": request.get("tool_choice", "auto"),
        "tools": request.get("tools", []),
    }


def events_of(response: Object) -> list[Object]:
    """The events that a server would have streamed for a finished response."""
    writer = EventWriter(response)
    for item in response["output"]:
        writer.add(item)
    writer.end_with(response)
    return writer.events


def as_sse(events: Iterable[Object]) -> bytes:
    return b"".join(sse.encode(dumps(event), event["type"]) for event in events)


def failed_event(failure: Failure, response: Object, number: int) -> bytes:
    """`response.failed` as SSE, to end a stream that has had `number` events.

    Codex shows its user no other kind of error in a stream. `response` has whatever is known of it.
    """
    failed = plain_response("", {}, []) | response | {"status": "failed"}
    failed |= _as_error(0, failure).envelope()
    return as_sse([{"type": "response.failed", "response": failed, "sequence_number": number}])


def error_in_stream(status: int, body: bytes | None) -> bytes:
    """An HTTP reply as the end of a stream whose head the client has already."""
    failure = _failure_in(status, body)
    # The Vercel AI SDK reads no error event that lacks a number or a type.
    typed = _as_error(status, failure.completed_by(Failure(type="api_error")))
    error = {"type": "error", "status": status, **typed.envelope(), "sequence_number": 0}
    return as_sse([error]) + failed_event(failure, {}, 1)


def error_in_chat_stream(status: int, body: bytes | None) -> bytes:
    """As `error_in_stream`, for a client of chat completions."""
    return sse.encode(_as_error(status, _failure_in(status, body)).body())


def _failure_in(status: int, body: bytes | None) -> Failure:
    """An HTTP reply's error. Its status stands in for a code or a message that it lacks."""
    failure = Failure.read(load_object(body or b"") or {})
    return failure.completed_by(Failure(str(status), None, f"The upstream answered {status}."))


def _as_error(status: int, failure: Failure) -> ApiError:
    return ApiError(status, failure.message, failure.code or failure.type, failure.type)


def _logprobs(stream: TextStream) -> Object:
    return {"logprobs": []} if stream is OUTPUT_TEXT else {}

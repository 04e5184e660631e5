"""Writes the events of a reply that the relay makes, in the shapes of the openai SDK's types.

A reply that is known whole, such as the empty answer to a warm-up:

    response = plain_response("resp_1", request_fields, output=[])
    body = as_sse(events_of(response))

A reply that is written as it arrives:

    writer = SseWriter(response, encode)
    item = writer.open(TEXT, role="assistant")
    writer.write(item, "Hello")
    send(writer.take())
    writer.close(item, "completed")
    writer.end("completed", usage=usage)
    send(writer.take())
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from json.encoder import encode_basestring_ascii
from typing import Any

from responses_relay.api import sse
from responses_relay.api.jsontext import Object, dumps, list_at, string_at

_WORDS = re.compile(r"\s*\S+|\s+")


@dataclass(frozen=True)
class TextPart:
    """Where an item keeps its text, if not in a field of its own."""

    type: str
    holder: str = "content"
    event: str = "response.content_part"


@dataclass(frozen=True, eq=False)
class OutputKind:
    """A kind of output item, and how its text is streamed. With no `event`, it is not."""

    type: str
    prefix: str
    event: str | None = None
    key: str = "text"
    part: TextPart | None = None


_SUMMARY_PART = TextPart("summary_text", "summary", "response.reasoning_summary_part")
TEXT = OutputKind("message", "msg", "response.output_text", part=TextPart("output_text"))
REFUSAL = OutputKind("message", "msg", "response.refusal", "refusal", TextPart("refusal"))
SUMMARY = OutputKind("reasoning", "rs", "response.reasoning_summary_text", part=_SUMMARY_PART)
SIGNATURE = OutputKind("reasoning", "rs")
FUNCTION_CALL = OutputKind("function_call", "fc", "response.function_call_arguments", "arguments")
CUSTOM_CALL = OutputKind("custom_tool_call", "ctc", "response.custom_tool_call_input", "input")
SEARCH_CALL = OutputKind("tool_search_call", "tsc")
_OTHER_PART = OutputKind("message", "msg", part=TextPart(""))
_PARTS = {"output_text": TEXT, "refusal": REFUSAL}
_CALLS = {kind.type: kind for kind in (FUNCTION_CALL, CUSTOM_CALL)}


@dataclass(eq=False)
class OpenItem:
    """An output item whose text is still being written."""

    kind: OutputKind
    fields: Object
    place: Object
    """The fields by which an event names this item's text."""
    deltas: list[str] = field(default_factory=list)
    template: bytes = b""
    """An `SseWriter`'s delta event, with a `%b` for the text and a `%d` for the number."""

    def fill(self, status: str, text: str) -> Object:
        """Set the item's status and text. Returns what holds the text: its part, or itself."""
        kind = self.kind
        self.fields["status"] = status
        if kind.part:
            part: Object = {"type": kind.part.type, kind.key: text}
            if kind is TEXT:
                part |= {"annotations": [], "logprobs": []}
            self.fields[kind.part.holder] = [part]
            return part
        if kind.event:
            self.fields[kind.key] = text
        return self.fields


class EventWriter:
    """Collects one reply's events in `events`, numbered, from `response.created` on."""

    def __init__(self, response: Object) -> None:
        self.response: Object = response | {"status": "in_progress", "output": [], "usage": None}
        self.output: list[Any] = []
        self.events: list[Object] = []
        self._open_items: list[OpenItem] = []
        self._send("response.created", response=self.response)
        self._send("response.in_progress", response=self.response)

    def open(self, kind: OutputKind, **fields: object) -> OpenItem:
        """Begin an item with these fields. It gets an id, unless they have one."""
        index = len(self.output)
        item_id = f"{kind.prefix}_{self.response['id'].removeprefix('resp_')}{index:02x}"
        fields = {"type": kind.type, "id": item_id, "status": "in_progress", **fields}
        item = OpenItem(kind, fields, _place(kind, fields, index))
        holder = item.fill("in_progress", "")
        self._open_items.append(item)
        self._begin_item(fields, kind)
        self._begin_text(kind, item.place, holder)
        return item

    def write(self, item: OpenItem, text: str) -> None:
        item.deltas.append(text)
        self._send_delta(item.kind, item.place, text)

    def close(self, item: OpenItem, status: str, text: str | None = None) -> None:
        """Finish an item. `text` is its whole text, if the deltas do not add up to that."""
        holder = item.fill(status, "".join(item.deltas) if text is None else text)
        self._open_items.remove(item)
        self._end_text(item.kind, item.place, holder)
        self._end_item(item.fields, item.place["output_index"])

    def add(self, item: Object) -> None:
        """Write a finished item. The text of a message or a call goes word by word."""
        index = len(self.output)
        name = string_at(item, "type") or ""
        self._begin_item(item, TEXT if name == "message" else _CALLS.get(name))
        for position, (kind, holder) in enumerate(_streamed_texts(item)):
            place = _place(kind, item, index, position)
            self._begin_text(kind, place, holder)
            for word in _WORDS.findall(holder[kind.key] if kind.event else ""):
                self._send_delta(kind, place, word)
            self._end_text(kind, place, holder)
        self._end_item(item, index)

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

    def _begin_item(self, item: Object, kind: OutputKind | None) -> None:
        begun = _without_text(item, kind) if kind else item
        self._send("response.output_item.added", output_index=len(self.output), item=begun)
        self.output.append(item)

    def _end_item(self, item: Object, index: int) -> None:
        self._send("response.output_item.done", output_index=index, item=item)

    def _begin_text(self, kind: OutputKind, place: Object, holder: Object) -> None:
        if kind.part:
            part = holder | {kind.key: ""} if kind.event else holder
            self._send(f"{kind.part.event}.added", **place, part=part)

    def _send_delta(self, kind: OutputKind, place: Object, text: str) -> None:
        self._send(f"{kind.event}.delta", **place, **_logprobs(kind), delta=text)

    def _end_text(self, kind: OutputKind, place: Object, holder: Object) -> None:
        if kind.event:
            text = {kind.key: holder[kind.key]}
            self._send(f"{kind.event}.done", **place, **_logprobs(kind), **text)
        if kind.part:
            self._send(f"{kind.part.event}.done", **place, part=holder)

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

    def open(self, kind: OutputKind, **fields: object) -> OpenItem:
        item = super().open(kind, **fields)
        # Nearly every event is a delta, so all but its text and number is encoded only once.
        event = f"{kind.event}.delta"
        head = self._encode({"type": event, **item.place, **_logprobs(kind)})[:-1]
        start = b"event: %b\ndata: %b" % (event.encode(), head.replace(b"%", b"%%"))
        item.template = start + b',"delta":%b,"sequence_number":%d}\n\n'
        return item

    def write(self, item: OpenItem, text: str) -> None:
        item.deltas.append(text)
        self._unsent.append(item.template % (encode_basestring_ascii(text).encode(), self._number))
        self._number += 1

    def _send(self, event: str, **fields: object) -> None:
        data = self._encode({"type": event, **fields, "sequence_number": self._number})
        self._unsent.append(b"event: %b\ndata: %b\n\n" % (event.encode(), data))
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


def _streamed_texts(item: Object) -> Iterator[tuple[OutputKind, Object]]:
    """Each part of a message, or a call itself, with its kind."""
    name = string_at(item, "type")
    if name == "message":
        for part in list_at(item, "content"):
            yield _PARTS.get(part["type"], _OTHER_PART), part
    elif name in _CALLS:
        yield _CALLS[name], item


def _without_text(item: Object, kind: OutputKind) -> Object:
    """A copy of an item as it is when it begins."""
    begun = item | {"status": "in_progress"}
    if kind.part:
        begun[kind.part.holder] = []
    elif kind.event:
        begun[kind.key] = ""
    return begun


def _place(kind: OutputKind, item: Object, index: int, position: int = 0) -> Object:
    place = {"item_id": item.get("id"), "output_index": index}
    if kind.part:
        place[f"{kind.part.holder}_index"] = position
    return place


def _logprobs(kind: OutputKind) -> Object:
    return {"logprobs": []} if kind is TEXT else {}

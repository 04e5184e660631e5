"""Writes a response's output items, and the events that tell of them."""

from dataclasses import dataclass, field
from json.encoder import encode_basestring_ascii

from responses_relay.api.jsontext import Object
from responses_relay.dialects.chat.values import encode


@dataclass(frozen=True)
class Part:
    """Where an item keeps its text, if not in a field of its own."""

    type: str
    holder: str = "content"
    event: str = "response.content_part"


@dataclass(frozen=True, eq=False)
class Kind:
    """A kind of item, and how its text is streamed."""

    type: str
    prefix: str
    event: str | None = None
    key: str = "text"
    part: Part | None = None


_SUMMARY_PART = Part("summary_text", "summary", "response.reasoning_summary_part")
TEXT = Kind("message", "msg", "response.output_text", part=Part("output_text"))
REFUSAL = Kind("message", "msg", "response.refusal", "refusal", Part("refusal"))
SUMMARY = Kind("reasoning", "rs", "response.reasoning_summary_text", part=_SUMMARY_PART)
SIGNATURE = Kind("reasoning", "rs")
FUNCTION_CALL = Kind("function_call", "fc", "response.function_call_arguments", "arguments")
CUSTOM_CALL = Kind("custom_tool_call", "ctc", "response.custom_tool_call_input", "input")
SEARCH_CALL = Kind("tool_search_call", "tsc")


@dataclass
class Item:
    kind: Kind
    index: int
    fields: Object
    place: Object
    """The fields by which an event names this item's text."""
    delta: bytes
    """A delta event, less its text and number. Most events are these, so it is made once."""
    pieces: list[str] = field(default_factory=list)

    def part(self, text: str) -> Object:
        assert self.kind.part
        extra: Object = {"annotations": [], "logprobs": []} if self.kind is TEXT else {}
        return {"type": self.kind.part.type, self.kind.key: text, **extra}

    def fill(self, status: str, text: str) -> None:
        self.fields["status"] = status
        if self.kind.part:
            self.fields[self.kind.part.holder] = [self.part(text)]
        elif self.kind.event:
            self.fields[self.kind.key] = text


class Events:
    def __init__(self, response: Object) -> None:
        self.response = response
        self.items: list[Item] = []
        self._out: list[bytes] = []
        self._number = 0
        self._send("response.created", response=response)
        self._send("response.in_progress", response=response)

    def take(self) -> bytes:
        out = b"".join(self._out)
        self._out.clear()
        return out

    def keep_alive(self) -> None:
        self._out.append(b": keep-alive\n\n")

    def open(self, kind: Kind, **fields: object) -> Item:
        index = len(self.items)
        name = f"{kind.prefix}_{self.response['id'].removeprefix('resp_')}{index:02x}"
        fields = {"type": kind.type, "id": name, "status": "in_progress", **fields}
        place: Object = {"item_id": name, "output_index": index}
        if kind.part:
            fields[kind.part.holder], place[f"{kind.part.holder}_index"] = [], 0
        elif kind.event:
            fields[kind.key] = ""
        event = f"{kind.event}.delta"
        head = encode({"type": event, **place, **_logprobs(kind)})[:-1]
        delta = b'event: %b\ndata: %b,"delta":%%b,"sequence_number":%%d}\n\n'
        item = Item(kind, index, fields, place, delta % (event.encode(), head))
        self.items.append(item)
        self._send("response.output_item.added", output_index=index, item=fields)
        if kind.part:
            self._send(f"{kind.part.event}.added", **place, part=item.part(""))
        return item

    def write(self, item: Item, text: str) -> None:
        item.pieces.append(text)
        self._out.append(item.delta % (encode_basestring_ascii(text).encode(), self._number))
        self._number += 1

    def close(self, item: Item, status: str, text: str | None = None) -> None:
        """`text` is the whole text, if the deltas do not add up to it."""
        kind, text = item.kind, "".join(item.pieces) if text is None else text
        item.fill(status, text)
        if kind.event:
            self._send(f"{kind.event}.done", **item.place, **{kind.key: text}, **_logprobs(kind))
        if kind.part:
            self._send(f"{kind.part.event}.done", **item.place, part=item.part(text))
        self._send("response.output_item.done", output_index=item.index, item=item.fields)

    def end(self, status: str, **fields: object) -> None:
        for item in self.items:
            # No event finishes these, or a client would run half a call.
            if item.fields["status"] == "in_progress":
                item.fill("incomplete", "".join(item.pieces))
        output = [item.fields for item in self.items]
        self.response = self.response | {"status": status, "output": output, **fields}
        self._send(f"response.{status}", response=self.response)

    def _send(self, event: str, **fields: object) -> None:
        data = encode({"type": event, **fields, "sequence_number": self._number})
        self._out.append(b"event: %b\ndata: %b\n\n" % (event.encode(), data))
        self._number += 1


def _logprobs(kind: Kind) -> Object:
    return {"logprobs": []} if kind is TEXT else {}

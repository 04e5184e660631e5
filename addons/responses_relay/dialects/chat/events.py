"""Writes the response object, its output items, and the events that tell of them."""

from dataclasses import dataclass, field
from json.encoder import encode_basestring_ascii

from responses_relay.api.chat_outcome import ChatUsage
from responses_relay.api.jsontext import Object, list_at, object_at
from responses_relay.dialects.chat.values import encode, present

# The Open Responses specification requires each of these, whether or not the request had it.
_ECHOED: Object = {
    "model": None,
    "instructions": None,
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "temperature": 1,
    "top_p": 1,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "max_output_tokens": None,
    "max_tool_calls": None,
    "service_tier": "default",
    "metadata": {},
    "safety_identifier": None,
    "prompt_cache_key": None,
}


@dataclass(frozen=True)
class TextPart:
    """Where an item keeps its text, if not in a field of its own."""

    type: str
    holder: str = "content"
    event: str = "response.content_part"


@dataclass(frozen=True, eq=False)
class OutputKind:
    """A kind of item, and how its text is streamed."""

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


@dataclass
class Item:
    kind: OutputKind
    index: int
    fields: Object
    place: Object
    """The fields by which an event names this item's text."""
    delta: bytes
    """A delta event, less its text and number. Most events are these, so it is made once."""
    pieces: list[str] = field(default_factory=list)

    def part(self, text: str) -> Object:
        assert self.kind.part
        part: Object = {"type": self.kind.part.type, self.kind.key: text}
        if self.kind is TEXT:
            part |= {"annotations": [], "logprobs": []}
        return part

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

    def open(self, kind: OutputKind, **fields: object) -> Item:
        index = len(self.items)
        name = f"{kind.prefix}_{self.response['id'].removeprefix('resp_')}{index:02x}"
        fields = {"type": kind.type, "id": name, "status": "in_progress", **fields}
        place: Object = {"item_id": name, "output_index": index}
        if kind.part:
            fields[kind.part.holder] = []
            place[f"{kind.part.holder}_index"] = 0
        elif kind.event:
            fields[kind.key] = ""
        item = Item(kind, index, fields, place, _delta_template(kind, place))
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
        kind = item.kind
        if text is None:
            text = "".join(item.pieces)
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


def _delta_template(kind: OutputKind, place: Object) -> bytes:
    """It has a `%b` for the text and a `%d` for the number."""
    event = f"{kind.event}.delta"
    head = encode({"type": event, **place, **_logprobs(kind)})[:-1]
    return b'event: %b\ndata: %b,"delta":%%b,"sequence_number":%%d}\n\n' % (event.encode(), head)


def _logprobs(kind: OutputKind) -> Object:
    if kind is TEXT:
        return {"logprobs": []}
    return {}


def new_response(fields: Object, name: str, now: int) -> Object:
    """The response object at its start, with what it repeats of the request."""
    functions = [tool for tool in list_at(fields, "tools") if tool["type"] == "function"]
    asked = object_at(fields, "reasoning")
    form = object_at(object_at(fields, "text"), "format")
    if form.get("type") == "json_schema":
        form = {"name": "response", "description": None, "strict": False} | present(**form)
    return {
        "id": f"resp_{name}",
        "object": "response",
        "created_at": now,
        "completed_at": None,
        "status": "in_progress",
        "error": None,
        "incomplete_details": None,
        "output": [],
        "usage": None,
        "store": False,
        "background": False,
        "previous_response_id": None,
        "truncation": "disabled",
        "top_logprobs": 0,
        **{key: fields.get(key, default) for key, default in _ECHOED.items()},
        "reasoning": {"effort": asked.get("effort"), "summary": asked.get("summary")},
        "text": {"format": form or {"type": "text"}},
        # The specification has no other kind of tool.
        "tools": [dict.fromkeys(("description", "parameters", "strict")) | f for f in functions],
    }


def usage_object(counts: ChatUsage) -> Object | None:
    """A response's `usage`. Clients need every count, so one that was not reported is zero."""
    if not counts.reported:
        return None
    usage = counts.read()
    asked = usage.input or 0
    answered = usage.output or 0
    of_input: Object = {
        "cached_tokens": usage.cached or 0,
        "cache_write_tokens": usage.cache_write or 0,
    }
    if usage.long_write:
        of_input["cache_write_tokens_details"] = {"ttl_12h_tokens": usage.long_write}
    return {
        "input_tokens": asked,
        "input_tokens_details": of_input,
        "output_tokens": answered,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning or 0},
        "total_tokens": counts.total or asked + answered,
    }

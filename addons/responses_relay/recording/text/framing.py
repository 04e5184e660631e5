"""A stream's bytes, or a socket's messages, as entries.

An event that is framed in the usual way is just its JSON object. In a stream, any other event is
`[BEFORE, OBJECT, AFTER]`, and what is no JSON object is its own text. On a socket, any other
message is `[FLAGS, OBJECT or TEXT]`.
"""

from typing import Any

from mitmproxy.websocket import WebSocketMessage
from wsproto.frame_protocol import Opcode

from responses_relay.api import sse
from responses_relay.api.jsontext import Object, string_at
from responses_relay.recording.text.spelling import parsed, spelled


def as_text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def stream_entries(body: bytes) -> list[Any]:
    framer = sse.Framer(len(body) + 1)
    entries = []
    for frame in (*framer.feed(body), framer.flush()):
        if isinstance(frame, sse.Message):
            entries.append(_event_entry(frame))
        elif isinstance(frame, bytes) and frame:
            entries.append(as_text(frame))
    return entries


def _event_entry(message: sse.Message) -> Any:
    event = parsed(message.data)
    before, found, after = message.raw.partition(message.data.strip())
    if event is None or not found or not before.rstrip(b" \t").endswith(b"data:"):
        return as_text(message.raw)
    if before + b"{}" + after == sse.encode(b"{}", string_at(event, "type")):
        return event
    return [as_text(before), event, as_text(after)]


def stream_of(entries: list[Any], style: str) -> bytes:
    return b"".join(_framed(entry, style) for entry in entries)


def _framed(entry: Any, style: str) -> bytes:
    if isinstance(entry, dict):
        return sse.encode(spelled(entry, style), string_at(entry, "type"))
    if isinstance(entry, str):
        return as_bytes(entry)
    before, event, after = entry
    return as_bytes(before) + spelled(event, style) + as_bytes(after)


def flags_of(message: WebSocketMessage) -> str:
    flags = {
        "client": message.from_client,
        "binary": not message.is_text,
        "dropped": message.dropped,
        "injected": message.injected,
    }
    return " ".join(name for name, is_set in flags.items() if is_set)


def message_entry(message: WebSocketMessage) -> Any:
    event: Object | str | None = parsed(message.content)
    flags = flags_of(message)
    if event is None:
        return [flags, as_text(message.content)]
    if flags:
        return [flags, event]
    return event


def message_of(entry: Any, style: str) -> WebSocketMessage:
    if isinstance(entry, dict):
        entry = ["", entry]
    flags, content = entry
    if isinstance(content, str):
        data = as_bytes(content)
    else:
        data = spelled(content, style)
    opcode = Opcode.TEXT
    if "binary" in flags:
        opcode = Opcode.BINARY
    is_dropped = "dropped" in flags
    return WebSocketMessage(opcode, "client" in flags, data, None, is_dropped, "injected" in flags)

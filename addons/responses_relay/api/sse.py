"""An incremental framer for server-sent events (WHATWG HTML, 9.2.5 and 9.2.6).

Invariants:
- Every byte fed comes out exactly once and in order: in a `Message.raw`, as plain `bytes`, or
  from `flush`. So a caller can edit events and forward the rest.
- Where the chunks are cut changes neither the events nor the bytes.
- Each byte is scanned once, and no more than one event of `limit` bytes is held.
"""

import codecs
from dataclasses import dataclass

KEEPALIVE = b":\n\n"
_ENDINGS = b"\r\n"
_LINE_FEED = ord("\n")
_COLON = ord(":")


@dataclass(slots=True)
class Message:
    name: bytes
    data: bytes
    raw: bytes

    def with_data(self, data: bytes) -> bytes:
        """The event's bytes with other data, which must not have more lines than it had."""
        values = iter(data.split(b"\n"))
        lines = self.raw.splitlines(keepends=True)
        for index, line in enumerate(lines):
            content = line.rstrip(_ENDINGS)
            field, colon, old = content.partition(b":")
            if field == b"data":
                new = next(values, b"")
                if new:
                    colon = b":"
                if old.startswith(b" ") or new.startswith(b" "):
                    colon += b" "
                lines[index] = field + colon + new + line[len(content) :]
        return b"".join(lines)


@dataclass(frozen=True, slots=True)
class ErrorField:
    """An `error:` field. It is not standard, but llama-server has reported failures so."""

    value: bytes


class Oversized:
    """An event has passed the limit. Its bytes follow as plain bytes."""


type Frame = Message | ErrorField | Oversized | bytes


class Framer:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._start: bytes | None = b""  # The stream so far, while it could still be a BOM.
        self._after_cr = False
        self._raw = bytearray()  # The open event, with its unfinished line.
        self._partial = 0  # How much of an unfinished line has been seen.
        self._size = 0  # Of the open event's finished lines; any line ending counts as one byte.
        self._skipping = False
        self._name = b""
        self._data = bytearray()

    @property
    def inside_event(self) -> bool:
        return bool(self._size or self._partial or self._start)

    @property
    def at_rest(self) -> bool:
        """Whole events could go past here unseen, and change nothing."""
        return not (self._size or self._partial or self._after_cr) and self._start is None

    def feed(self, chunk: bytes) -> list[Frame]:
        frames: list[Frame] = []
        if self._start is not None:
            chunk = self._skip_bom(chunk, frames)
        if not chunk:
            return frames
        if self._after_cr and chunk[0] == _LINE_FEED:  # The second half of a CRLF.
            self._keep(b"\n", frames)
            chunk = chunk[1:]
        self._after_cr = chunk.endswith(b"\r")
        for line in chunk.splitlines(keepends=True):
            content = line.rstrip(_ENDINGS)
            length = self._partial + len(content)
            if not length:
                self._dispatch(line, frames)
                continue
            if self._size + length > self._limit and not self._skipping:
                self._skipping = True
                frames += (Oversized(), self.flush())
            finished = len(content) < len(line)
            if self._skipping:
                frames.append(line)
            elif not finished:
                self._raw += line
            else:
                if self._partial:
                    content = bytes(self._raw[-self._partial :]) + content
                self._raw += line
                if content[0] == _COLON and not self._size:  # A comment between events.
                    frames.append(self.flush())
                    self._partial = 0
                    continue
                self._field(content, frames)
            if finished:
                self._partial = 0
                self._size += length + 1
            else:
                self._partial = length
        return frames

    def flush(self) -> bytes:
        """Give up the bytes of an unfinished event, which the end of a stream discards."""
        raw = (self._start or b"") + self._raw
        self._start = None
        self._raw.clear()
        self._data.clear()
        return raw

    def _skip_bom(self, chunk: bytes, frames: list[Frame]) -> bytes:
        chunk = (self._start or b"") + chunk
        self._start = None
        if chunk.startswith(codecs.BOM_UTF8):  # "One leading BOM must be ignored."
            frames.append(codecs.BOM_UTF8)
            return chunk[3:]
        if codecs.BOM_UTF8.startswith(chunk):
            self._start = chunk
            return b""
        return chunk

    def _keep(self, data: bytes, frames: list[Frame]) -> None:
        if self._raw:
            self._raw += data
        else:
            frames.append(data)

    def _field(self, line: bytes, frames: list[Frame]) -> None:
        name, _, value = line.partition(b":")
        value = value.removeprefix(b" ")  # "If value starts with a SPACE, remove it."
        if name == b"data":
            self._data += value
            self._data.append(_LINE_FEED)
        elif name == b"event":
            self._name = value
        elif name == b"error":
            frames.append(ErrorField(value))

    def _dispatch(self, ending: bytes, frames: list[Frame]) -> None:
        self._raw += ending
        raw = bytes(self._raw)
        if self._data:  # "If the data buffer is an empty string … return."
            del self._data[-1]
            frames.append(Message(self._name, bytes(self._data), raw))
            self._data.clear()
        else:
            frames.append(raw)
        self._raw.clear()
        self._name = b""
        self._size = 0
        self._skipping = False


def encode(data: bytes, name: str | None = None) -> bytes:
    """One event. A name that could break the framing is left out."""
    head = b""
    if name and name.isascii() and name.isprintable():
        head = b"event: %b\n" % name.encode()
    return b"%bdata: %b\n\n" % (head, b"\ndata: ".join(data.splitlines()))

"""The texts of a reply, which a stream gives in pieces, and editing them across those pieces."""

import codecs
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from responses_relay.api import jsontext, sse
from responses_relay.api.jsontext import Object
from responses_relay.support import pacing

type KeyPath = tuple[str, ...]
type TextEdit = tuple[int, int, str]
"""A start and an end in a whole text, and what is to stand between them."""

_ADDRESS = ("item_id", "type", "output_index", "content_index", "summary_index", "command_index")
_MOST_DEPTH = 100


@dataclass(frozen=True, slots=True)
class TextPiece:
    """A string in an event: the object or array that holds it, and its key there."""

    event: int
    holder: Any
    key: str | int

    @property
    def text(self) -> str:
        text: str = self.holder[self.key]
        return text


class EventBody:
    """A body as the data of its events. One that is JSON is a single event."""

    def __init__(self, body: bytes) -> None:
        self._body = body
        self._frames: list[sse.Message | bytes] = []
        self.events: dict[int, bytes] = {0: body}
        if body[:100].removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{"):
            return
        framer = sse.Framer(len(body))
        for chunk in pacing.cut(body):
            self._frames += (f for f in framer.feed(chunk) if isinstance(f, sse.Message | bytes))
        self._frames.append(framer.flush())
        self.events = {
            index: frame.data
            for index, frame in enumerate(self._frames)
            if isinstance(frame, sse.Message)
        }

    def with_events(self, changed: dict[int, bytes]) -> bytes:
        """The body with new data for these events. Every other event keeps its bytes."""
        if not changed:
            return self._body
        if not self._frames:
            return changed[0]
        parts = []
        for index, frame in enumerate(self._frames):
            if isinstance(frame, bytes):
                parts.append(frame)
            elif index in changed:
                parts.append(frame.with_data(changed[index]))
            else:
                parts.append(frame.raw)
        return pacing.join(parts)


def address_of(event: Object) -> KeyPath:
    """What tells the deltas of one text from those of another. The item's id comes first."""
    return tuple([str(event.get(name)) for name in _ADDRESS])


def strings_in(value: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any, str | int]]:
    """Each string's path, with the object or array that holds it and its key there."""
    for name, key, member in _members(value):
        if isinstance(member, str):
            yield (*path, name), value, key
        elif isinstance(member, dict | list) and len(path) < _MOST_DEPTH:
            yield from strings_in(member, (*path, name))


def _members(value: Any) -> Iterator[tuple[str, str | int, Any]]:
    """Each member's name in a path, its key, and its value."""
    if isinstance(value, dict):
        for key, member in value.items():
            yield key, key, member
    elif isinstance(value, list):
        for position, member in enumerate(value):
            # A chat stream's choices and calls carry their own index.
            index = jsontext.integer_at(member, "index")
            if index is None:
                index = position
            yield str(index), position, member


def edit_text(pieces: Iterable[TextPiece], edits: Sequence[TextEdit]) -> list[TextPiece]:
    """Returns the pieces that changed. A new text goes in the piece where the old one began.

    The edits are in order, and do not overlap.
    """
    changed = []
    done = 0
    offset = 0
    for piece in pieces:
        old = piece.text
        parts = []
        position = 0
        while done < len(edits) and edits[done][0] < offset + len(old):
            start, end, new = edits[done]
            if start >= offset:
                parts += [old[position : start - offset], new]
            position = end - offset
            if position > len(old):
                break
            done += 1
        offset += len(old)
        if position:
            piece.holder[piece.key] = "".join([*parts, old[position:]])
            changed.append(piece)
    return changed

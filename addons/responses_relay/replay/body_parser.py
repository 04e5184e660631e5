"""Parsing the requests of a conversation, each of which begins with the items of the last."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from responses_relay.api import jsontext
from responses_relay.api.jsontext import Document, Object, Unparsable
from responses_relay.support import pacing

# A shorter body is parsed as quickly as it is looked up.
_SHORTEST = 16 * 1024
_LISTS = ("input", "messages")
_STAND_IN = b"[{}"


@dataclass(frozen=True)
class _ParsedList:
    key: str
    start: int
    """The offset of its `[`."""
    opening: memoryview
    """The body from its first byte up to the list's `]`."""
    items: list[Any]


class BodyParser:
    """Gives what `jsontext.load_object` would, but bodies may share items. Threads may share it."""

    def __init__(self) -> None:
        self._last: _ParsedList | None = None

    def load_object(self, data: bytes) -> Object | None:
        if len(data) < _SHORTEST:
            return jsontext.load_object(data)
        last = self._last
        if last and data.startswith(last.opening):
            body = self._continued(data, last)
            if body is not None:
                return body
        with suppress(Unparsable):
            document = jsontext.scan(data)
            return self._remembered(data, document, _values(document), shift=0)
        return jsontext.load_object(data)

    def _continued(self, data: bytes, last: _ParsedList) -> Object | None:
        """The known items give way to one stand-in, and the rest is parsed."""
        rest = memoryview(data)[len(last.opening) :]
        shortened = pacing.join((last.opening[: last.start], _STAND_IN, rest))
        try:
            document = jsontext.scan(shortened)
        except Unparsable:
            return None
        if document.repeats_a_key:
            return None
        body = _values(document)
        body[last.key] = last.items + body[last.key][1:]
        return self._remembered(data, document, body, shift=len(data) - len(shortened))

    def _remembered(self, data: bytes, document: Document, body: Object, shift: int) -> Object:
        """The list ends `shift` bytes later in `data` than in `document`."""
        for key in _LISTS:
            member = document.find(key)
            if member and isinstance(member.value, list) and member.value:
                opening = memoryview(data)[: member.end + shift - 1]
                self._last = _ParsedList(key, member.value_start, opening, list(body[key]))
                break
        return body


def _values(document: Document) -> Object:
    return {member.key: member.value for member in document.members}

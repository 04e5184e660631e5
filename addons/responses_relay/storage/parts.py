"""Cutting a long list of items into parts, since a state does only one thing at a time."""

from dataclasses import dataclass

from responses_relay.api import jsontext
from responses_relay.api.jsontext import string_at
from responses_relay.storage.kept import KeptTurn, item_name, rows_size
from responses_relay.support import pacing

_PART_BYTES = 1024**2
PART_ITEMS = 1000


@dataclass(frozen=True)
class SavedPart:
    """Items that are saved together."""

    items: bytes
    names: set[bytes]
    """The `item_name` of each that has an id."""

    @property
    def size(self) -> int:
        return len(self.items) + rows_size(self.names)

    def as_turn(self, key: bytes, parent: bytes | None) -> KeptTurn:
        return KeptTurn(key, parent, self.items, b"[]", b"{}")


def parts_of(caller: bytes, array: bytes) -> list[SavedPart]:
    """A JSON array of items, cut into one part or more."""
    if len(array) > pacing.PIECE:
        pacing.take_time()
    view = memoryview(array)
    parts: list[SavedPart] = []
    names: set[bytes] = set()
    first = 0
    count = 0
    for item, start, end in jsontext.elements(array):
        if count == 0:
            first = start
        count += 1
        name = string_at(item, "id")
        if name:
            names.add(item_name(caller, name))
        if count == PART_ITEMS or end - first >= _PART_BYTES:
            parts.append(SavedPart(jsontext.join([view[first:end]]), names))
            names = set()
            count = 0
    if not parts:
        return [SavedPart(array, names)]
    if count:
        parts.append(SavedPart(pacing.join((b"[", view[first:])), names))
    return parts

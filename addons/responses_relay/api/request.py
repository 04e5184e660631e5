"""A request body, read as far as the rules need: its fields, and its items as digests."""

import hashlib
import re
from array import array
from contextvars import Context
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from responses_relay.api import items, jsontext, pacing
from responses_relay.api.items import History
from responses_relay.api.jsontext import Document, Member, Object
from responses_relay.api.lru import Lru

# Each item costs time and memory. A longer list is sent as it is.
MAX_ITEMS = 100_000
# What can be parsed and digested, and what can be passed over again, in some ten milliseconds.
_QUICK_BYTES, _QUICK_ITEMS = 128 * 1024, 500
_MANY_ITEMS = 2500
_LONG_FIELD = 1024
_LONG_FIELDS: Lru[bytes, bytes] = Lru(1024)
_SPACE = re.compile(rb"\s*")


@dataclass(frozen=True)
class Request:
    document: Document
    key: str
    """The field that holds the items."""
    history: History
    ends: "array[int]"
    """Where each item ends, counted from the `[` that opens the list."""
    comparable: bool
    """False when `history` may not be what the upstream would read, as with a repeated key."""

    @cached_property
    def fields(self) -> Object:
        """Every field but the items. One that is null counts as absent."""
        values = {m.key: m.value for m in self.document.members if m.key != self.key}
        return {key: value for key, value in values.items() if value is not None}

    @cached_property
    def field_digests(self) -> dict[str, bytes]:
        members = {member.key: member for member in self.document.members}
        return {key: self._digest_of(members[key]) for key in self.fields}

    def _digest_of(self, member: Member) -> bytes:
        """Tools are long, and the same text on every turn, which is quicker hashed than encoded."""
        if member.end - member.value_start < _LONG_FIELD:
            return jsontext.digest(member.value)
        text = hashlib.sha256(memoryview(self.document.data)[member.value_start : member.end])
        digest = _LONG_FIELDS.get(text.digest()) or jsontext.digest(member.value)
        _LONG_FIELDS.put(text.digest(), digest)
        return digest

    @property
    def large(self) -> bool:
        """Whether a pass over it would hold up other traffic."""
        return len(self.document.data) > pacing.LARGE or len(self.ends) > _MANY_ITEMS

    def names(self, key: str) -> bool:
        """Whether any parser would find this field set, whichever of a repeated key it takes."""
        values = (m.value for m in self.document.members if m.key == key)
        return any(value is not None and value is not False for value in values)

    def items_from(self, index: int, stop: int | None = None) -> bytes:
        """The items from `index` up to `stop`, as a JSON array in the client's own bytes."""
        return pacing.join((b"[", *self._texts(index, stop), b"]"))

    def size_of(self, index: int) -> int:
        """An item's length in bytes."""
        texts = self._texts(index, index + 1)
        indent = _SPACE.match(texts[0]) if texts else None
        return sum(map(len, texts)) - (indent.end() if indent else 0)

    def _texts(self, index: int, stop: int | None) -> tuple[bytes | memoryview, ...]:
        member, data = self.document.find(self.key), self.document.data
        view = memoryview(data)
        stop = len(self.history) if stop is None else min(stop, len(self.history))
        if member is None or index >= stop:
            return ()
        if isinstance(member.value, str):
            return b'{"role":"user","content":', view[member.value_start : member.end], b"}"
        opening = member.value_start
        start = data.index(b",", opening + self.ends[index - 1]) if index else opening
        return (view[start + 1 : opening + self.ends[stop - 1]],)

    def items(self, index: int = 0, stop: int | None = None) -> list[Any]:
        """Those items, parsed again."""
        parsed: list[Any] = jsontext.loads(self.items_from(index, stop))
        return parsed


def parse(data: bytes, key: str) -> Request:
    """Read every byte of a body. Raises `Unparsable`."""
    if len(data) > _QUICK_BYTES:
        pacing.take_time()
    digests, kinds, details = bytearray(), bytearray(), bytearray()
    ends: list[int] = []
    too_many, no_pace = False, Context()

    def digest(item: Any) -> None:
        digests.extend(items.digest_of(item))
        kinds.append(items.kind_of(item))
        details.extend(items.details_of(item))

    def visit(item: Any, end: int) -> None:
        nonlocal too_many
        if len(ends) == _QUICK_ITEMS:
            pacing.take_time()
        if too_many := len(ends) == MAX_ITEMS:
            return
        if end - (ends[-1] if ends else 0) <= pacing.PIECE:
            no_pace.run(digest, item)  # It is known to be small, so it need not be weighed.
        else:
            digest(item)
        ends.append(end)

    document = jsontext.scan(data, {key: visit})
    member = document.find(key)
    value = member.value if member else None
    repeats = len({m.key for m in document.members}) < len(document.members)
    if too_many or repeats or not isinstance(value, str | list | None):
        return Request(document, key, History(), array("q"), comparable=False)
    if member is None or not isinstance(value, list):
        return Request(document, key, History.of(items.items_in(value)), array("q"), True)
    offsets = array("q", [end - member.value_start for end in ends])
    history = History(bytes(digests), bytes(kinds), bytes(details))
    return Request(document, key, history, offsets, True)

"""A request body, read as far as the rules need: its fields, and its items as digests."""

import hashlib
import re
from array import array
from contextvars import Context
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from responses_relay.api import item_types, items, jsontext
from responses_relay.api.items import History
from responses_relay.api.jsontext import Document, Member, Object
from responses_relay.support import pacing
from responses_relay.support.lru import Lru

# Each item costs time and memory. A longer list is sent as it is.
MAX_ITEMS = 100_000
# What can be parsed and digested, and what can be passed over again, in some ten milliseconds.
_QUICK_BYTES = 128 * 1024
_QUICK_ITEMS = 500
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
        key = text.digest()
        digest = _LONG_FIELDS.get(key)
        if digest is None:
            digest = jsontext.digest(member.value)
            _LONG_FIELDS.put(key, digest)
        return digest

    @property
    def large(self) -> bool:
        """Whether a pass over it would hold up other traffic."""
        return len(self.document.data) > pacing.LARGE or len(self.ends) > _MANY_ITEMS

    @cached_property
    def asks_for_compaction(self) -> bool:
        """Whether its last item is a `compaction_trigger`."""
        last = len(self.history) - 1
        if last < 0 or self.history.kinds[last] != items.OTHER or self.size_of(last) > _QUICK_BYTES:
            return False
        return items.type_of(self.items(last)[0]) == "compaction_trigger"

    @cached_property
    def offers_acting_tool(self) -> bool:
        """Whether running it twice may do harm. A stored `prompt` may offer any tool."""
        offered = jsontext.list_at(self.fields, "tools")
        in_items = items.ACTING in self.history.traits
        return in_items or "prompt" in self.fields or any(map(item_types.acts, offered))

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
        if not texts:
            return 0
        indent = _SPACE.match(texts[0])
        assert indent
        return sum(map(len, texts)) - indent.end()

    def _texts(self, index: int, stop: int | None) -> tuple[bytes | memoryview, ...]:
        member = self.document.find(self.key)
        data = self.document.data
        view = memoryview(data)
        if stop is None or stop > len(self.history):
            stop = len(self.history)
        if member is None or index >= stop:
            return ()
        if isinstance(member.value, str):
            return b'{"role":"user","content":', view[member.value_start : member.end], b"}"
        opening = member.value_start
        start = opening
        if index:
            start = data.index(b",", opening + self.ends[index - 1])
        return (view[start + 1 : opening + self.ends[stop - 1]],)

    def items(self, index: int = 0, stop: int | None = None) -> list[Any]:
        """Those items, parsed again."""
        parsed: list[Any] = jsontext.loads(self.items_from(index, stop))
        return parsed


class _Digester:
    """Digests each item as the parser comes to it, so that none has to be kept."""

    def __init__(self) -> None:
        self.ends: list[int] = []
        self.too_many = False
        self._last_end = 0
        self._digests = bytearray()
        self._kinds = bytearray()
        self._details = bytearray()
        self._traits = bytearray()
        self._no_pace = Context()

    def visit(self, item: Any, end: int) -> None:
        if len(self.ends) == _QUICK_ITEMS:
            pacing.take_time()
        if len(self.ends) == MAX_ITEMS:
            self.too_many = True
            return
        if end - self._last_end <= pacing.PIECE:
            self._no_pace.run(self._digest, item)  # It is small, so it need not be weighed.
        else:
            self._digest(item)
        self.ends.append(end)
        self._last_end = end

    def _digest(self, item: Any) -> None:
        self._digests += items.digest_of(item)
        self._kinds.append(items.kind_of(item))
        self._details += items.details_of(item)
        self._traits.append(items.trait_of(item))

    def history(self) -> History:
        return History(*map(bytes, (self._digests, self._kinds, self._details, self._traits)))


def parse(data: bytes, key: str) -> Request:
    """Read every byte of a body. Raises `Unparsable`."""
    if len(data) > _QUICK_BYTES:
        pacing.take_time()
    digester = _Digester()
    document = jsontext.scan(data, {key: digester.visit})
    member = document.find(key)
    if digester.too_many or document.repeats_a_key:
        return Request(document, key, History(), array("q"), comparable=False)
    if member is None or member.value is None:
        return Request(document, key, History(), array("q"), comparable=True)
    if isinstance(member.value, str):
        history = History.of(items.items_in(member.value))
        return Request(document, key, history, array("q"), comparable=True)
    if not isinstance(member.value, list):
        return Request(document, key, History(), array("q"), comparable=False)
    ends = array("q", [end - member.value_start for end in digester.ends])
    return Request(document, key, digester.history(), ends, comparable=True)


def server_of(caller: bytes, request: Request) -> bytes:
    """The key of a caller and a model. A gateway may have another server for each model."""
    return caller + request.field_digests.get("model", b"")

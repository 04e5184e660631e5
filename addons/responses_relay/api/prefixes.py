"""The fast way to read a request: hash the items that an earlier one had, parse only the rest.

`PrefixCache` finds the run of items that is known. `Prefixes` keeps their digests in one, and the
chat dialect keeps their translation in another.

Invariant: `Prefixes.read` returns exactly what `request.parse` would. A run of bytes is skipped
only if its fingerprint is that of a run parsed before, and the parser confirms that it stands at
the start of the top-level list. In any doubt the whole body is parsed.
"""

import hashlib
import re
from array import array
from dataclasses import dataclass

# mitmproxy requires and imports this module, so its standalone builds have it too.
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from responses_relay.api.items import History
from responses_relay.api.jsontext import Document, Member, Unparsable
from responses_relay.api.request import MAX_ITEMS, Request, parse
from responses_relay.support import pacing
from responses_relay.support.lru import Lru

# A fingerprint stands for the first bytes of a body. One pass gives any number of lengths.
# Whole blocks go through GMAC, which is ten times as fast as SHA-256 even where the processor helps
# with that. Two blocks that were chosen without the key collide with a chance below 2**-100. So the
# key is random, and neither it nor any fingerprint may leave the process. That is also why one
# nonce does for every block. SHA-256 joins the tags, because GMAC could cancel them out.
_GMAC = AESGCM(AESGCM.generate_key(128))
_NONCE = bytes(12)

_BUDGET = 3 * 1024**2
_ENTRY_OVERHEAD = 600
# Conversations that open alike, as all of Codex's do, share one list of lengths to try.
_LENGTHS_PER_OPENING = 256
_STAND_IN = b"[{}"
_ITEM_END = ord("}")


class Fingerprints:
    def __init__(self, data: memoryview, block: int) -> None:
        self._data = data
        self._block = block
        self._tags: list[bytes] = []

    def of_first(self, length: int) -> bytes:
        blocks, rest = divmod(length, self._block)
        for start in range(len(self._tags) * self._block, length - rest, self._block):
            self._tags.append(self._tag(start, start + self._block))
        tags = b"".join(self._tags[:blocks]) + self._tag(length - rest, length)
        return hashlib.sha256(tags).digest()

    def _tag(self, start: int, end: int) -> bytes:
        return _GMAC.encrypt(_NONCE, b"", self._data[start:end])


@dataclass(frozen=True, slots=True)
class KnownRun[V]:
    """The first items of a list, which an earlier request had too."""

    name: bytes
    length: int
    """In bytes, from the list's `[` to the end of the run's last item."""
    value: V

    @property
    def shift(self) -> int:
        """How much further on the rest of the body lies than in its `shortened` form."""
        return self.length - len(_STAND_IN)


@dataclass(frozen=True, slots=True)
class ItemList:
    """Where a body's list of items seems to be. Only a parser can confirm it."""

    caller: bytes
    data: bytes
    start: int
    """The offset of its `[`."""
    fingerprints: Fingerprints
    opening: bytes
    """The key of the lengths that are worth trying."""

    def name_of_first(self, length: int) -> bytes:
        return self.caller + self.fingerprints.of_first(length)

    def may_end_item_at(self, length: int) -> bool:
        end = self.start + length
        return end < len(self.data) and self.data[end - 1] == _ITEM_END

    def shortened(self, length: int) -> bytes:
        """The body with one stand-in item in place of the list's first `length` bytes."""
        after = memoryview(self.data)[self.start + length :]
        return pacing.join((self.data[: self.start], _STAND_IN, after))


class PrefixCache[V]:
    """What was worked out from the first items of a caller's list, found again by their bytes."""

    def __init__(self, budget: int, shortest: int, opening: int, block: int) -> None:
        """A list is passed over unless `shortest` bytes follow its start.

        Its first `opening` bytes choose the lengths that are tried.
        """
        self._shortest = shortest
        self._opening = opening
        self._block = block
        self._lengths: Lru[bytes, tuple[int, ...]] = Lru(budget // 8)
        self._values: Lru[bytes, V] = Lru(budget)

    def locate(self, caller: bytes, data: bytes, key: str) -> ItemList | None:
        found = re.compile(rb'"%b"\s*:\s*\[' % key.encode()).search(data, 0, pacing.LARGE)
        if not found or len(data) - found.end() < self._shortest:
            return None
        start = found.end() - 1
        fingerprints = Fingerprints(memoryview(data)[start:], self._block)
        opening = caller + fingerprints.of_first(self._opening)
        return ItemList(caller, data, start, fingerprints, opening)

    def longest_run(self, listed: ItemList) -> KnownRun[V] | None:
        for length in sorted(self._lengths.get(listed.opening) or (), reverse=True):
            if not listed.may_end_item_at(length):
                continue
            name = listed.name_of_first(length)
            value = self._values.get(name)
            if value is not None:
                return KnownRun(name, length, value)
        return None

    def put(self, listed: ItemList, length: int, value: V, weight: int) -> None:
        self._values.put(listed.name_of_first(length), value, _ENTRY_OVERHEAD + weight)
        others = [other for other in self._lengths.get(listed.opening) or () if other != length]
        lengths = (length, *others)[:_LENGTHS_PER_OPENING]
        self._lengths.put(listed.opening, lengths, _ENTRY_OVERHEAD + 40 * len(lengths))

    def demote(self, run: KnownRun[V]) -> None:
        self._values.demote(run.name)

    def forget(self, run: KnownRun[V]) -> None:
        self._values.pop(run.name)


@dataclass(frozen=True, slots=True)
class _ParsedItems:
    history: History
    ends: "array[int]"


class Prefixes:
    def __init__(self, opening: int = 2048, block: int = 65536) -> None:
        """Lists shorter than `opening` bytes are cheaper to parse than to remember."""
        self._opening = opening
        self._cache = PrefixCache[_ParsedItems](_BUDGET, opening, opening, block)

    def read(self, caller: bytes, data: bytes, key: str) -> Request:
        if len(data) > pacing.LARGE:
            pacing.take_time()
        listed = self._cache.locate(caller, data, key)
        if listed is None:
            return parse(data, key)
        run = self._cache.longest_run(listed)
        request = None
        if run:
            request = _resume(listed, key, run)
        if request is None:
            request = parse(data, key)
        self._remember(listed, request, run)
        return request

    def _remember(
        self, listed: ItemList, request: Request, run: KnownRun[_ParsedItems] | None
    ) -> None:
        if not request.ends or not _confirms(request, listed):
            return
        length = request.ends[-1]
        if length < self._opening:
            return
        if run:
            if length <= run.length:
                return
            self._cache.demote(run)  # Only a fork needs it again.
        weight = request.history.size + 8 * len(request.ends)
        self._cache.put(listed, length, _ParsedItems(request.history, request.ends), weight)


def _confirms(request: Request, listed: ItemList) -> bool:
    """Whether the parser found the items where the search did."""
    member = request.document.find(request.key)
    return member is not None and member.value_start == listed.start


def _resume(listed: ItemList, key: str, run: KnownRun[_ParsedItems]) -> Request | None:
    """Parse the body with one stand-in item in place of the known run, then put the run back."""
    try:
        rest = parse(listed.shortened(run.length), key)
    except Unparsable:
        return None
    if not rest.comparable or not _confirms(rest, listed):
        return None
    known = run.value
    if len(known.history) + len(rest.history) > MAX_ITEMS:
        return None
    shift = run.shift

    def moved(offset: int) -> int:
        if offset > listed.start:
            return offset + shift
        return offset

    members = tuple(
        Member(m.key, m.value, moved(m.start), moved(m.value_start), moved(m.end))
        for m in rest.document.members
    )
    history = known.history + rest.history.after(1)
    ends = known.ends + array("q", [end + shift for end in rest.ends[1:]])
    return Request(Document(listed.data, members), key, history, ends, comparable=True)

"""The fast way to read a request: hash the items that an earlier one had, parse only the rest.

Invariant: `read` returns exactly what `request.parse` would. A run of bytes is skipped only if its
fingerprint is that of a run parsed before, and the parser confirms that it stands at the start of
the top-level list. In any doubt the whole body is parsed.
"""

import hashlib
import re
from array import array
from dataclasses import dataclass

# mitmproxy requires and imports this module, so its standalone builds have it too.
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from responses_relay.api import pacing
from responses_relay.api.items import History
from responses_relay.api.jsontext import Document, Member, Unparsable
from responses_relay.api.lru import Lru
from responses_relay.api.request import MAX_ITEMS, Request, parse

# A fingerprint stands for the first bytes of a body. One pass gives any number of lengths.
# Whole blocks go through GMAC, which is ten times as fast as SHA-256 even where the processor helps
# with that. Two blocks that were chosen without the key collide with a chance below 2**-100. So the
# key is random, and neither it nor any fingerprint may leave the process. That is also why one
# nonce does for every block. SHA-256 joins the tags, because GMAC could cancel them out.
# mitmproxy requires `cryptography`, so its standalone builds have it too.
_GMAC = AESGCM(AESGCM.generate_key(128))
_NONCE = bytes(12)


class Fingerprints:
    def __init__(self, data: memoryview, block: int) -> None:
        self._data, self._block = data, block
        self._tags: list[bytes] = []

    def of_first(self, length: int) -> bytes:
        blocks, rest = divmod(length, self._block)
        for start in range(len(self._tags) * self._block, length - rest, self._block):
            self._tags.append(self._tag(start, start + self._block))
        tags = b"".join(self._tags[:blocks]) + self._tag(length - rest, length)
        return hashlib.sha256(tags).digest()

    def _tag(self, start: int, end: int) -> bytes:
        return _GMAC.encrypt(_NONCE, b"", self._data[start:end])


_BUDGET = 3 * 1024**2
_ENTRY_OVERHEAD = 600
# Conversations that open alike, as all of Codex's do, share one list of lengths to try.
_LENGTHS_PER_OPENING = 256
_STAND_IN = b"[{}"


@dataclass(frozen=True, slots=True)
class _Run:
    history: History
    ends: "array[int]"


class Prefixes:
    def __init__(self, opening: int = 2048, block: int = 65536) -> None:
        """Lists shorter than `opening` bytes are cheaper to parse than to remember."""
        self._opening, self._block = opening, block
        self._lengths: Lru[bytes, tuple[int, ...]] = Lru(_BUDGET // 8)
        self._runs: Lru[bytes, _Run] = Lru(_BUDGET)

    def read(self, caller: bytes, data: bytes, key: str) -> Request:
        if len(data) > pacing.LARGE:
            pacing.take_time()
        found = re.compile(rb'"%b"\s*:\s*\[' % key.encode()).search(data, 0, pacing.LARGE)
        if not found or len(data) - found.end() < self._opening:
            return parse(data, key)
        start = found.end() - 1
        view = memoryview(data)[start:]
        fingerprints = Fingerprints(view, self._block)
        opening = caller + fingerprints.of_first(self._opening)
        lengths = self._lengths.get(opening) or ()

        possible = (n for n in sorted(lengths)[::-1] if n < len(view) and view[n - 1] == ord("}"))
        names = ((caller + fingerprints.of_first(n), n) for n in possible)
        known, skipped = next((pair for pair in names if pair[0] in self._runs), (b"", 0))

        run = self._runs.get(known)
        request = (run and _resume(data, key, start, run)) or parse(data, key)
        member = request.document.find(key)
        length = request.ends[-1] if request.ends else 0
        if member and member.value_start == start and length >= max(self._opening, skipped + 1):
            if run:
                self._runs.demote(known)  # Only a fork needs it again.
            name = caller + fingerprints.of_first(length)
            weight = _ENTRY_OVERHEAD + request.history.size + 8 * len(request.ends)
            self._runs.put(name, _Run(request.history, request.ends), weight)
            lengths = (length, *(n for n in lengths if n != length))[:_LENGTHS_PER_OPENING]
            self._lengths.put(opening, lengths, _ENTRY_OVERHEAD + 40 * len(lengths))
        return request


def _resume(data: bytes, key: str, start: int, run: _Run) -> Request | None:
    """Parse `data` with one stand-in item in place of the known run, then put the run back."""
    after = memoryview(data)[start + run.ends[-1] :]
    try:
        rest = parse(pacing.join((data[:start], _STAND_IN, after)), key)
    except Unparsable:
        return None
    member = rest.document.find(key)
    if not (rest.comparable and member and member.value_start == start):
        return None
    if len(run.history) + len(rest.history) > MAX_ITEMS:
        return None
    shift = run.ends[-1] - len(_STAND_IN)

    def moved(offset: int) -> int:
        return offset + shift if offset > start else offset

    members = tuple(
        Member(m.key, m.value, moved(m.start), moved(m.value_start), moved(m.end))
        for m in rest.document.members
    )
    history = run.history + rest.history.after(1)
    ends = run.ends + array("q", [end + shift for end in rest.ends[1:]])
    return Request(Document(data, members), key, history, ends, comparable=True)

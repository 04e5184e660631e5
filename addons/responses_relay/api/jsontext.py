"""Reading JSON, and editing an object's members without touching any other byte.

Values are parsed only to be read or compared. What the relay sends on is always cut from the
original bytes, so long numbers, lone surrogates, key order and spacing survive.
"""

import codecs
import hashlib
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import Any

from responses_relay.api.scanner import Scanner
from responses_relay.support import pacing
from responses_relay.support.pacing import PACE, Pace

type Object = dict[str, Any]

DIGEST_SIZE = 16
MAX_MEMBERS = 10_000
# For more, hashlib lets go of the interpreter lock. A thread that does so for a moment at a time is
# never made to hand it over, and the event loop starves.
_HASHED = 2047

_EMPTY = re.compile(rb"\[\s*\]")
_NON_ASCII = re.compile(r"[^\x00-\x7f]+")


class Unparsable(ValueError):
    """The message completes the sentence "The body is …"."""


@dataclass(frozen=True, slots=True)
class Literal:
    """A number that a float would not tell apart from its neighbours, such as 1e400."""

    text: str


def _number(text: str) -> float | Literal:
    value = float(text)
    try:
        if repr(value) == text or Decimal(repr(value)) == Decimal(text):
            return value
    except InvalidOperation:
        pass
    return Literal(text)


def _unique(pairs: list[tuple[str, Any]]) -> Object:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise ValueError("a key is repeated")
    return members


_DECODER = json.JSONDecoder(parse_float=_number, parse_constant=Literal)
_STRICT = json.JSONDecoder(parse_float=_number, parse_constant=Literal, object_pairs_hook=_unique)
# No parsed value is a float NaN, so this spelling of a Literal cannot collide with real data.
_CANONICAL = json.JSONEncoder(
    sort_keys=True,
    separators=(",", ":"),
    check_circular=False,
    default=lambda literal: [math.nan, literal.text],
)
_COMPACT = json.JSONEncoder(separators=(",", ":"), default=lambda literal: literal.text)


def _explained(error: Exception) -> Unparsable:
    if isinstance(error, UnicodeDecodeError):
        return Unparsable(f"not UTF-8 (byte {error.start})")
    if isinstance(error, RecursionError):
        return Unparsable("nested too deeply")
    if isinstance(error, Unparsable):
        return error
    return Unparsable(f"not JSON ({error})")


def loads(data: bytes) -> Any:
    try:
        if len(data) > pacing.PIECE and PACE.get() is Pace.ASIDE:
            return _only_value(_scanner(data))
        return _DECODER.decode(data.removeprefix(codecs.BOM_UTF8).decode())
    except (ValueError, RecursionError) as error:
        raise _explained(error) from None


def _scanner(data: bytes) -> Scanner:
    scanner = Scanner(data, _DECODER)
    scanner.skip_bom()
    return scanner


def _only_value(scanner: Scanner) -> Any:
    value = scanner.value()
    scanner.expect("")
    return value


def load_object(data: bytes) -> Object | None:
    try:
        value = loads(data)
    except Unparsable:
        return None
    if isinstance(value, dict):
        return value
    return None


def loads_unambiguous(text: str) -> Any:
    """Like `loads`, but a repeated key is an error: parsers disagree on what it means."""
    try:
        if len(text) > pacing.PIECE and PACE.get() is Pace.ASIDE:
            data = pacing.collect(p.encode(errors="surrogatepass") for p in pacing.cut(text))
            return _only_value(Scanner(data, _STRICT, "surrogatepass"))
        return _STRICT.decode(text)
    except (ValueError, RecursionError) as error:
        raise _explained(error) from None


def dumps(value: Any) -> bytes:
    return _COMPACT.encode(value).encode()


def digest(value: Any) -> bytes:
    """The same for two values exactly when they are equal as JSON."""
    running = hashlib.sha256()
    texts: Iterable[bytes]
    try:
        if PACE.get() is Pace.ASIDE:
            texts = pacing.written(_canonical, value, sort=True)
        else:
            texts = [_canonical(value)]
        for text in texts:
            for start in range(0, len(text), _HASHED):
                running.update(text[start : start + _HASHED])
    except RecursionError as error:
        raise _explained(error) from None
    return running.digest()[:DIGEST_SIZE]


def _canonical(value: Any) -> bytes:
    return _CANONICAL.encode(value).encode()


def object_at(value: Any, key: str) -> Object:
    """`value[key]` if both are objects, else an empty object."""
    if isinstance(value, dict):
        member = value.get(key)
        if isinstance(member, dict):
            return member
    return {}


def list_at(value: Any, key: str) -> list[Any]:
    if isinstance(value, dict):
        member = value.get(key)
        if isinstance(member, list):
            return member
    return []


def string_at(value: Any, key: str) -> str | None:
    if isinstance(value, dict):
        member = value.get(key)
        if isinstance(member, str):
            return member
    return None


def integer_at(value: Any, key: str) -> int | None:
    if isinstance(value, dict):
        member = value.get(key)
        if type(member) is int and 0 <= member < 2**53:
            return member
    return None


def ascii_only(data: bytes) -> bytes:
    """The same JSON with every other character escaped."""
    if data.isascii():
        return data
    texts = codecs.iterdecode(pacing.cut(data), "utf-8-sig")
    return pacing.collect(_NON_ASCII.sub(_escaped, text).encode() for text in texts)


def _escaped(run: re.Match[str]) -> str:
    return json.dumps(run[0])[1:-1]


@dataclass(frozen=True, slots=True)
class Member:
    key: str
    value: Any
    start: int
    value_start: int
    end: int


@dataclass(frozen=True, slots=True)
class Document:
    """A JSON object's bytes, and where each of its members lies in them."""

    data: bytes
    members: tuple[Member, ...]

    @property
    def repeats_a_key(self) -> bool:
        return len({member.key for member in self.members}) < len(self.members)

    def find(self, key: str) -> Member | None:
        for member in reversed(self.members):
            if member.key == key:
                return member
        return None

    def raw(self, key: str) -> bytes | None:
        member = self.find(key)
        if not member:
            return None
        return self.data[member.value_start : member.end]

    def edit(self, changes: Mapping[str, bytes | None]) -> bytes:
        """Set members to these JSON texts; None removes one. Of a repeated key, one stays."""
        if all(self._has(key, value) for key, value in changes.items()):
            return self.data
        view = memoryview(self.data)
        last = {member.key: member for member in self.members}
        position = self.data.index(b"{") + 1
        if self.members:
            position = self.members[0].start
        opening = view[:position]
        parts: list[bytes | memoryview] = []
        for member in self.members:
            separator = view[position : member.start]
            position = member.end
            value: bytes | memoryview | None = view[member.value_start : member.end]
            if member.key in changes:
                if last[member.key] is not member:
                    continue
                value = changes[member.key]
            if value is None:
                continue
            if parts:
                parts.append(separator)
            parts += (view[member.start : member.value_start], value)
        for key, added in changes.items():
            if added is None or key in last:
                continue
            if parts:
                parts.append(b",")
            parts += (dumps(key), b":", added)
        return pacing.join([opening, *parts, view[position:]])

    def _has(self, key: str, value: bytes | None) -> bool:
        found = [m for m in self.members if m.key == key]
        if value is None:
            return not found
        if len(found) != 1:
            return False
        start = found[0].value_start
        return found[0].end - start == len(value) and self.data.startswith(value, start)


type Walk = Mapping[str, Callable[[Any, int], None]]


def _member(scanner: Scanner, walk: Walk) -> Member:
    scanner.peek()
    start = scanner.offset()
    key = scanner.key()
    scanner.peek()
    value_start = scanner.offset()
    if key in walk and scanner.take("["):
        for _ in pacing.with_pauses(scanner.parts("]")):
            walk[key](scanner.value(), scanner.offset())
        return Member(key, [], start, value_start, scanner.offset())
    return Member(key, scanner.value(), start, value_start, scanner.offset())


def scan(data: bytes, walk: Walk | None = None) -> Document:
    """Parse a JSON object.

    An array under a key in `walk` is not kept. Its function gets each element, and the offset at
    which the element ends.
    """
    members = []
    try:
        scanner = _scanner(data)
        if not scanner.take("{"):
            raise Unparsable("not a JSON object")
        for _ in scanner.parts("}"):
            members.append(_member(scanner, walk or {}))
            if len(members) > MAX_MEMBERS:
                raise Unparsable(f"an object of more than {MAX_MEMBERS} fields")
        scanner.expect("")
    except (ValueError, RecursionError) as error:
        raise _explained(error) from None
    return Document(data, tuple(members))


def elements(array: bytes) -> Iterator[tuple[Any, int, int]]:
    """Each element of a JSON array, with the offsets at which it starts and ends."""
    scanner = _scanner(array)
    scanner.expect("[")
    for _ in pacing.with_pauses(scanner.parts("]")):
        scanner.peek()
        start = scanner.offset()
        yield scanner.value(), start, scanner.offset()


def split(array: bytes) -> list[bytes]:
    """The text of each element of a JSON array."""
    return [array[start:end] for _, start, end in elements(array)]


def concatenate(*arrays: bytes) -> bytes:
    """One JSON array holding the elements of all these."""
    return join([memoryview(array)[1:-1] for array in arrays if not _EMPTY.fullmatch(array)])


def join(elements: Sequence[bytes | memoryview]) -> bytes:
    parts = [part for element in elements for part in (b",", element)]
    return pacing.join([b"[", *parts[1:], b"]"])

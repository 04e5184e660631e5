"""Reading JSON, and editing an object's members without touching any other byte.

Values are parsed only to be read or compared. What the relay sends on is always cut from the
original bytes, so long numbers, lone surrogates, key order and spacing survive.
"""

import codecs
import hashlib
import json
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import Any

type Object = dict[str, Any]

DIGEST_SIZE = 16
MAX_MEMBERS = 10_000

_SPACE = re.compile(r"[ \t\n\r]*")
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
    return error if isinstance(error, Unparsable) else Unparsable(f"not JSON ({error})")


def loads(data: bytes) -> Any:
    try:
        return _DECODER.decode(data.removeprefix(codecs.BOM_UTF8).decode())
    except (ValueError, RecursionError) as error:
        raise _explained(error) from None


def load_object(data: bytes) -> Object | None:
    try:
        value = loads(data)
    except Unparsable:
        return None
    return value if isinstance(value, dict) else None


def loads_unambiguous(text: str) -> Any:
    """Like `loads`, but a repeated key is an error: parsers disagree on what it means."""
    try:
        return _STRICT.decode(text)
    except (ValueError, RecursionError) as error:
        raise _explained(error) from None


def dumps(value: Any) -> bytes:
    return _COMPACT.encode(value).encode()


def digest(value: Any) -> bytes:
    """The same for two values exactly when they are equal as JSON."""
    try:
        return hashlib.sha256(_CANONICAL.encode(value).encode()).digest()[:DIGEST_SIZE]
    except RecursionError as error:
        raise _explained(error) from None


def object_at(value: Any, key: str) -> Object:
    """`value[key]` if both are objects, else an empty object."""
    member = value.get(key) if isinstance(value, dict) else None
    return member if isinstance(member, dict) else {}


def list_at(value: Any, key: str) -> list[Any]:
    member = value.get(key) if isinstance(value, dict) else None
    return member if isinstance(member, list) else []


def string_at(value: Any, key: str) -> str | None:
    member = value.get(key) if isinstance(value, dict) else None
    return member if isinstance(member, str) else None


def integer_at(value: Any, key: str) -> int | None:
    member = value.get(key) if isinstance(value, dict) else None
    return member if type(member) is int and 0 <= member < 2**53 else None


def ascii_only(data: bytes) -> bytes:
    """The same JSON with every other character escaped."""
    if data.isascii():
        return data
    text = data.removeprefix(codecs.BOM_UTF8).decode()
    return _NON_ASCII.sub(lambda run: json.dumps(run[0])[1:-1], text).encode()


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

    def find(self, key: str) -> Member | None:
        return next((m for m in reversed(self.members) if m.key == key), None)

    def raw(self, key: str) -> bytes | None:
        member = self.find(key)
        return self.data[member.value_start : member.end] if member else None

    def edit(self, changes: Mapping[str, bytes | None]) -> bytes:
        """Set members to these JSON texts; None removes one. Of a repeated key, one stays."""
        if all(self._has(key, value) for key, value in changes.items()):
            return self.data
        view = memoryview(self.data)
        last = {member.key: member for member in self.members}
        position = self.members[0].start if self.members else self.data.index(b"{") + 1
        parts: list[bytes | memoryview] = [view[:position]]
        for member in self.members:
            separator, position = view[position : member.start], member.end
            value: bytes | memoryview | None = view[member.value_start : member.end]
            if member.key in changes:
                value = changes[member.key] if last[member.key] is member else None
            if value is not None:
                label = view[member.start : member.value_start]
                parts += (separator if len(parts) > 1 else b"", label, value)
        for key, added in changes.items():
            if added is not None and key not in last:
                parts += (b"," if len(parts) > 1 else b"", dumps(key), b":", added)
        parts.append(view[position:])
        return b"".join(parts)

    def _has(self, key: str, value: bytes | None) -> bool:
        found = [m for m in self.members if m.key == key]
        if value is None:
            return not found
        return (
            len(found) == 1 and memoryview(self.data)[found[0].value_start : found[0].end] == value
        )


class _Scanner:
    def __init__(self, data: bytes) -> None:
        self._text = data.decode()
        self._ascii = len(self._text) == len(data)
        self._at = 1 if self._text.startswith("\ufeff") else 0
        self._measured = self._bytes = 0

    def offset(self) -> int:
        """The current position in bytes."""
        if self._ascii:
            return self._at
        self._bytes += len(self._text[self._measured : self._at].encode())
        self._measured = self._at
        return self._bytes

    def peek(self) -> str:
        space = _SPACE.match(self._text, self._at)
        assert space
        self._at = space.end()
        return self._text[self._at : self._at + 1]

    def take(self, mark: str) -> bool:
        found = self.peek() == mark
        self._at += found
        return found

    def expect(self, mark: str) -> None:
        if not self.take(mark):
            raise self.error(f"Expecting {mark!r}" if mark else "Extra data")

    def error(self, message: str) -> ValueError:
        return json.JSONDecodeError(message, self._text, self._at)

    def value(self) -> Any:
        self.peek()
        value, self._at = _DECODER.raw_decode(self._text, self._at)
        return value

    def elements(self, visit: Callable[[Any, int], None]) -> None:
        if self.take("]"):
            return
        visit(self.value(), self.offset())
        while self.take(","):
            visit(self.value(), self.offset())
        self.expect("]")

    def member(self, walk: Mapping[str, Callable[[Any, int], None]]) -> Member:
        if self.peek() != '"':
            raise self.error("Expecting a key in double quotes")
        start, key = self.offset(), self.value()
        self.expect(":")
        self.peek()
        value_start = self.offset()
        if key in walk and self.take("["):
            self.elements(walk[key])
            return Member(key, [], start, value_start, self.offset())
        return Member(key, self.value(), start, value_start, self.offset())


def scan(data: bytes, walk: Mapping[str, Callable[[Any, int], None]] | None = None) -> Document:
    """Parse a JSON object.

    An array under a key in `walk` is not kept. Its function gets each element, and the offset at
    which the element ends.
    """
    members = []
    try:
        scanner = _Scanner(data)
        if not scanner.take("{"):
            raise Unparsable("not a JSON object")
        if not scanner.take("}"):
            members.append(scanner.member(walk or {}))
            while scanner.take(","):
                members.append(scanner.member(walk or {}))
                if len(members) > MAX_MEMBERS:
                    raise Unparsable(f"an object of more than {MAX_MEMBERS} fields")
            scanner.expect("}")
        scanner.expect("")
    except (ValueError, RecursionError) as error:
        raise _explained(error) from None
    return Document(data, tuple(members))


def split(array: bytes) -> list[bytes]:
    """The text of each element of a JSON array."""
    ends = [array.index(b"[")]
    scanner = _Scanner(array)
    scanner.expect("[")
    scanner.elements(lambda _, end: ends.append(end))
    return [array[ends[i] : end].lstrip()[1:].lstrip() for i, end in enumerate(ends[1:])]


def concatenate(*arrays: bytes) -> bytes:
    """One JSON array holding the elements of all these."""
    return join([inside for array in arrays if (inside := array[1:-1].strip())])


def join(elements: list[bytes]) -> bytes:
    return b"[%b]" % b",".join(elements)

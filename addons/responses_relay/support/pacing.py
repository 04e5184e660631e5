"""How work on a large body keeps out of the way of other traffic.

The engine first tries a step in a `HURRY`. A step that finds that it has much to do raises
`TooMuch` before it has changed anything, and is run again `ASIDE`, in a thread. There it must work
in pieces, since one call into C keeps every other thread waiting until it returns.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from enum import Enum, auto
from io import BytesIO
from typing import Any

LARGE = 2 * 1024**2
"""Up to this many bytes are copied, hashed or compressed in a few milliseconds."""


class Pace(Enum):
    HURRY = auto()
    ASIDE = auto()


PACE: ContextVar[Pace | None] = ContextVar("pace", default=None)


class TooMuch(Exception):
    pass


def take_time() -> None:
    """Say that much work follows."""
    if PACE.get() is Pace.HURRY:
        raise TooMuch


PAUSE_IF_DUE: ContextVar[Callable[[], None] | None] = ContextVar("pause_if_due", default=None)
"""Each of the worker's threads has one."""


def with_pauses[T](steps: Iterable[T]) -> Iterable[T]:
    """For a long loop, so that the event loop need not wait to take the interpreter from it."""
    pause_if_due = PAUSE_IF_DUE.get()
    if pause_if_due is None:
        return steps
    return _pausing(steps, pause_if_due)


def _pausing[T](steps: Iterable[T], pause_if_due: Callable[[], None]) -> Iterator[T]:
    for step in steps:
        yield step
        pause_if_due()


PIECE = 128 * 1024
MOST_DEPTH = 16
"""Each level of nesting costs a piece's work again, so a deeper value is taken whole."""
_ELEMENT_WEIGHT = 32

type JsonWriter = Callable[[Any], bytes]
"""Gives a value's JSON, without spaces."""


def cut[T: (str, bytes, memoryview)](whole: T) -> Iterator[T]:
    return (whole[start : start + PIECE] for start in range(0, len(whole), PIECE))


def join(parts: Sequence[bytes | memoryview]) -> bytes:
    if sum(map(len, parts)) <= LARGE:
        return b"".join(parts)
    take_time()
    return collect(piece for part in parts for piece in cut(memoryview(part)))


def collect(pieces: Iterable[bytes | memoryview]) -> bytes:
    joined = BytesIO()
    for piece in with_pauses(pieces):
        joined.write(piece)
    return joined.getvalue()


def dumps(write: JsonWriter, value: Any) -> bytes:
    if PACE.get() is Pace.ASIDE:
        return collect(written(write, value))
    return write(value)


def written(write: JsonWriter, value: Any, sort: bool = False, depth: int = 0) -> Iterator[bytes]:
    """`sort` says that `write` sorts an object's keys."""
    if depth == MOST_DEPTH or _is_small(value):
        yield write(value)
    elif isinstance(value, str):
        yield b'"'
        yield from (write(piece)[1:-1] for piece in cut(value))
        yield b'"'
    elif isinstance(value, dict):
        keys = list(value)
        if sort:
            keys.sort()
        before = b"{"
        for key in keys:
            yield b"%b%b:" % (before, write(key))
            yield from written(write, value[key], sort, depth + 1)
            before = b","
        yield b"}"
    else:
        before = b"["
        for element in value:
            yield before
            yield from written(write, element, sort, depth + 1)
            before = b","
        yield b"]"


def _is_small(value: Any) -> bool:
    room = PIECE
    unseen = [value]
    for value in unseen:
        if isinstance(value, str):
            room -= len(value)
        elif isinstance(value, dict | list | tuple):
            room -= _ELEMENT_WEIGHT * len(value)
            if room < 0:
                return False
            if isinstance(value, dict):
                unseen += value.values()
            else:
                unseen += value
        if room < 0:
            return False
    return True

"""Joining bytes and writing JSON a piece at a time, with the same result as in one call."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from io import BytesIO
from typing import Any

from responses_relay.core.effort import LARGE, PACE, Pace, take_time

PIECE = 128 * 1024
MOST_DEPTH = 16
"""Each level of nesting costs a piece's work again, so a deeper value is taken whole."""
_ELEMENT_WEIGHT = 32

type Write = Callable[[Any], bytes]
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
    for piece in pieces:
        joined.write(piece)
    return joined.getvalue()


def dumps(write: Write, value: Any) -> bytes:
    return collect(written(write, value)) if PACE.get() is Pace.ASIDE else write(value)


def written(write: Write, value: Any, sort: bool = False, depth: int = 0) -> Iterator[bytes]:
    """`sort` says that `write` sorts an object's keys."""
    if depth == MOST_DEPTH or _is_small(value):
        yield write(value)
    elif isinstance(value, str):
        yield b'"'
        yield from (write(piece)[1:-1] for piece in cut(value))
        yield b'"'
    elif isinstance(value, dict):
        for index, key in enumerate(sorted(value) if sort else value):
            yield b"%b%b:" % (b"," if index else b"{", write(key))
            yield from written(write, value[key], sort, depth + 1)
        yield b"}"
    else:
        for index, element in enumerate(value):
            yield b"," if index else b"["
            yield from written(write, element, sort, depth + 1)
        yield b"]"


def _is_small(value: Any) -> bool:
    room, unseen = PIECE, [value]
    for value in unseen:
        if isinstance(value, str):
            room -= len(value)
        elif isinstance(value, dict | list | tuple):
            room -= _ELEMENT_WEIGHT * len(value)
            if room >= 0:
                unseen += value.values() if isinstance(value, dict) else value
        if room < 0:
            return False
    return True

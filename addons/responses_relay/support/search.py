"""Searching and editing a large body a piece at a time.

One call into `re` keeps every other thread waiting, the event loop's too, until it returns.
"""

import re
from collections.abc import Iterable, Iterator

PIECE = 32 * 1024


def search(pattern: re.Pattern[bytes], data: bytes, longest: int) -> Iterator[re.Match[bytes]]:
    """As `finditer`, for a pattern that looks at no more than `longest` bytes."""
    position = 0
    for end in range(PIECE, len(data) + PIECE, PIECE):
        for match in pattern.finditer(data, position, end + longest):
            if match.start() >= end:
                break
            position = match.end()
            yield match
        position = max(position, end)


def occurrences(wanted: bytes, data: bytes) -> Iterator[int]:
    for start in range(0, len(data), PIECE):
        end = start + PIECE + len(wanted) - 1
        position = data.find(wanted, start, end)
        while position >= 0:
            yield position
            position = data.find(wanted, position + 1, end)


def replaced(data: bytes, edits: Iterable[tuple[int, int, bytes]]) -> bytes:
    """`data` with each start and end replaced. An edit that overlaps an earlier one is skipped."""
    parts: list[bytes] = []
    position = 0
    for start, end, new in edits:
        if start >= position:
            parts += (*_pieces(data, position, start), new)
            position = end
    if parts:
        return b"".join([*parts, *_pieces(data, position, len(data))])
    return data


def _pieces(data: bytes, start: int, end: int) -> Iterator[bytes]:
    return (data[at : min(at + PIECE, end)] for at in range(start, end, PIECE))

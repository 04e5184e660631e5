"""What changed between two texts, word by word, in bounded time."""

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import islice

from responses_relay.support.text import clip

_WORD = re.compile(r"\S{1,80}\s*|\s+")
_MARGIN = 400
_CONTEXT_WORDS = 8
_MOST_WORDS = 20_000
_MOST_PAIRS = 1_000_000


@dataclass(frozen=True)
class Piece:
    text: str
    changed: bool


@dataclass(frozen=True)
class Hunk:
    """One stretch of each text, with a few unchanged words around what changed."""

    before: tuple[Piece, ...]
    after: tuple[Piece, ...]


def hunks(before: str, after: str) -> list[Hunk]:
    shortest = min(len(before), len(after))
    head = _longest(shortest, lambda n: before.startswith(after[:n]))
    tail = _longest(shortest - head, lambda n: before.endswith(after[len(after) - n :]))
    start = max(0, head - _MARGIN)
    cut = max(0, tail - _MARGIN)
    old = _words(before[start : len(before) - cut])
    new = _words(after[start : len(after) - cut])
    # difflib is quadratic in repeated words, unless it may leave the common ones out.
    matcher = SequenceMatcher(None, old, new, autojunk=len(old) * len(new) > _MOST_PAIRS)
    return [
        Hunk(
            _pieces(old, [(tag, first, last) for tag, first, last, _, _ in group]),
            _pieces(new, [(tag, first, last) for tag, _, _, first, last in group]),
        )
        for group in matcher.get_grouped_opcodes(_CONTEXT_WORDS)
    ]


def joined(pieces: Sequence[Piece], most_in_piece: int) -> str:
    """One side of a hunk, with room for three pieces of full length."""
    return clip("".join(clip(piece.text, most_in_piece) for piece in pieces), 3 * most_in_piece)


def _longest(most: int, holds: Callable[[int], bool]) -> int:
    return bisect_left(range(1, most + 1), True, key=lambda n: not holds(n))


def _words(text: str) -> list[str]:
    """Past a limit, the rest of the text counts as one word."""
    words = [word[0] for word in islice(_WORD.finditer(text), _MOST_WORDS)]
    rest = text[sum(map(len, words)) :]
    if rest:
        words.append(rest)
    return words


def _pieces(words: list[str], spans: list[tuple[str, int, int]]) -> tuple[Piece, ...]:
    more = Piece("…", changed=False)
    pieces = [Piece("".join(words[a:b]), tag != "equal") for tag, a, b in spans if a < b]
    _, start, _ = spans[0]
    _, _, end = spans[-1]
    if start > 0:
        pieces.insert(0, more)
    if end < len(words):
        pieces.append(more)
    return tuple(pieces)

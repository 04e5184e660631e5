"""The marks that the relay gives to flows.

A flow has one marker, so that holds each mark that applies, the gravest first. `~marker` searches
the marker's text, and so finds the flow by any of them.
"""

import re
from collections.abc import Collection
from itertools import combinations

FAILED = ":x:"
SYNTHETIC = ":no_entry_sign:"
BREAK = ":money_with_wings:"
RESENT = ":repeat:"
_GRAVEST_FIRST = (FAILED, SYNTHETIC, BREAK, RESENT)
_MARK = re.compile("|".join(_GRAVEST_FIRST))


def marker_of(marks: Collection[str]) -> str:
    return "".join(mark for mark in _GRAVEST_FIRST if mark in marks)


def marks_in(marker: str) -> list[str] | None:
    """The relay's marks in a marker, or None if the marker is one of the user's own."""
    marks = _MARK.findall(marker)
    return marks if "".join(marks) == marker else None


def combined_markers() -> dict[str, str]:
    """Each marker that holds several marks, with the gravest of them."""
    sizes = range(2, len(_GRAVEST_FIRST) + 1)
    groups = (group for size in sizes for group in combinations(_GRAVEST_FIRST, size))
    return {marker_of(group): group[0] for group in groups}

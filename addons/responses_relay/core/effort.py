"""How work on a large body keeps out of the way of other traffic.

The engine first tries a step in a `HURRY`. A step that finds that it has much to do raises
`TooMuch` before it has changed anything, and is run again `ASIDE`, in a thread. There it must work
in pieces, since one call into C keeps every other thread waiting until it returns.
"""

from contextvars import ContextVar
from enum import Enum, auto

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

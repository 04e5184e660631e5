"""What every kind of state does. `tests/storage/test_contract.py` holds them all to it.

Rules for turns:
- A turn is *used* when it is saved or loaded.
- Only a turn with no children is ever evicted, the least recently used first. So an ancestor of a
  live turn stays, however old it is, and no operation has to write to a whole line.
- Deleting a turn removes it at once. The lines of its descendants then stop short of their root.
  Ancestors that are only history (`kept.is_history`) go with their last child.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol

from responses_relay.storage.kept import KeptTurn

# So that no one operation takes long after a quiet month. The next ones go on with the rest.
MOST_SWEPT = 500
# The parent of a deleted turn's children. Some upstreams use an id twice, and the old children
# must not take a new turn with the same key for their parent.
GONE = b"gone"


type Notes = Mapping[bytes, bytes]


@dataclass(frozen=True, slots=True)
class Note:
    """A small, expiring fact that outlives an exchange: a checkpoint or a failure.

    Its key is the caller's digest, one letter for the kind of note, then whatever digests identify
    it. Its value is a JSON object. Neither holds conversation text.
    """

    key: bytes
    value: bytes
    ttl: float


class StateError(Exception):
    """The state cannot be opened or reached. The message holds no password."""


class Saved(Enum):
    YES = auto()
    KEY_TAKEN = auto()
    PARENT_GONE = auto()
    TOO_LARGE = auto()


@dataclass(frozen=True)
class Retention:
    seconds: float
    size: int


class State(Protocol):
    @property
    def progress(self) -> int:
        """Rises while the state works through a queue of operations, which is then no hang."""

    async def get(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """The unexpired notes among these."""

    async def put(self, notes: Sequence[Note]) -> None: ...

    async def take(self, key: bytes) -> bool:
        """Remove a note. Of any number of callers, in any process, one gets True."""

    async def save(self, turn: KeptTurn, names: Sequence[bytes], retention: Retention) -> Saved:
        """Keep a turn, evicting others to make room. `find` gives its key for any of `names`."""

    async def load(self, key: bytes, retention: Retention, ancestors: bool) -> list[KeptTurn]:
        """A turn and, if asked for, its ancestors. Empty if it is not kept."""

    async def find(self, names: Sequence[bytes]) -> dict[bytes, bytes]:
        """The key of the turn that was last saved under each of these names."""

    async def delete(self, key: bytes) -> bool: ...

    async def close(self) -> None: ...

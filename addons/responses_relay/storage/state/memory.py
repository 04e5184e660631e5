"""State in this process."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from responses_relay.storage.kept import KeptTurn, is_history
from responses_relay.storage.state.guard import Guard
from responses_relay.storage.state.interface import GONE, MOST_SWEPT, Note, Notes, Retention, Saved
from responses_relay.support.lru import Lru

_NOTE_BUDGET = 5 * 1024**2
_NOTE_OVERHEAD = 350


@dataclass
class _Kept:
    turn: KeptTurn
    names: Sequence[bytes]
    line_size: int
    used: float
    children: int = 0


class MemoryState:
    progress = 0

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._notes: Lru[bytes, tuple[bytes, float]] = Lru(_NOTE_BUDGET)
        self._turns: OrderedDict[bytes, _Kept] = OrderedDict()  # Least recently used first.
        self._names: dict[bytes, bytes] = {}
        self._size = 0

    async def get(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        now = self._clock()
        found = {}
        for key in keys:
            entry = self._notes.get(key)
            if entry is None:
                continue
            value, expires = entry
            if expires > now:
                found[key] = value
        return found

    async def put(self, notes: Sequence[Note]) -> None:
        sharing = Counter(note.value for note in notes)  # A checkpoint has several keys.
        for note in notes:
            entry = (note.value, self._clock() + note.ttl)
            weight = _NOTE_OVERHEAD + len(note.value) // sharing[note.value]
            self._notes.put(note.key, entry, weight)

    async def take(self, key: bytes) -> bool:
        note = self._notes.pop(key)
        return note is not None and note[1] > self._clock()

    async def save(self, turn: KeptTurn, names: Sequence[bytes], retention: Retention) -> Saved:
        if turn.key in self._turns:
            return Saved.KEY_TAKEN
        parent = self._turns.get(turn.parent or b"")
        if turn.parent and not parent:
            return Saved.PARENT_GONE
        line_size = turn.size(names)
        if parent:
            line_size += parent.line_size
        if line_size > retention.size:
            return Saved.TOO_LARGE
        if parent:
            parent.children += 1
        self._turns[turn.key] = _Kept(turn, names, line_size, self._clock())
        self._names |= dict.fromkeys(names, turn.key)
        self._size += turn.size(names)
        self._sweep(retention, spare=turn.key)
        return Saved.YES

    async def load(self, key: bytes, retention: Retention, ancestors: bool) -> list[KeptTurn]:
        self._sweep(retention)
        kept = self._turns.get(key)
        if not kept:
            return []
        if not kept.children and self._has_expired(kept, retention):
            return []
        kept.used = self._clock()
        self._turns.move_to_end(key)
        line = [kept.turn]
        while ancestors:
            parent = self._turns.get(line[-1].parent or b"")
            if not parent:
                break
            line.append(replace(parent.turn, response=b""))
        return line

    async def find(self, names: Sequence[bytes]) -> dict[bytes, bytes]:
        return {name: self._names[name] for name in names if name in self._names}

    async def delete(self, key: bytes) -> bool:
        kept = self._turns.get(key)
        if not kept:
            return False
        parent = self._remove(kept)
        while parent and not parent.children and is_history(parent.turn.key):
            parent = self._remove(parent)
        return True

    async def close(self) -> None:
        """Nothing is open."""

    def _has_expired(self, kept: _Kept, retention: Retention) -> bool:
        return kept.used < self._clock() - retention.seconds

    def _oldest_leaf(self, spare: bytes) -> _Kept | None:
        for kept in self._turns.values():
            if not kept.children and kept.turn.key != spare:
                return kept
        return None

    def _sweep(self, retention: Retention, spare: bytes = b"") -> None:
        for _ in range(MOST_SWEPT):
            leaf = self._oldest_leaf(spare)
            if leaf is None:
                return
            if self._size <= retention.size and not self._has_expired(leaf, retention):
                return
            self._remove(leaf)

    def _remove(self, kept: _Kept) -> _Kept | None:
        """Returns its parent, if that is kept."""
        key = kept.turn.key
        del self._turns[key]
        self._size -= kept.turn.size(kept.names)
        for name in kept.names:
            if self._names.get(name) == key:
                del self._names[name]
        if kept.children:
            for child in self._turns.values():
                if child.turn.parent == key:
                    child.turn = replace(child.turn, parent=GONE)
        parent = self._turns.get(kept.turn.parent or b"")
        if parent:
            parent.children -= 1
        return parent


class OwnState(Guard):
    """Only this relay writes to it, and its notes need no guard."""

    may_hold_failures = False

    def __init__(self, clock: Callable[[], float]) -> None:
        super().__init__(MemoryState(clock))

    async def get(self, keys: Sequence[bytes]) -> Notes:
        return await self.state.get(keys)

    async def put(self, notes: Sequence[Note]) -> None:
        await self.state.put(notes)

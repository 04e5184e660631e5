"""State in this process."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from responses_relay.api.lru import Lru
from responses_relay.storage.kept import KeptTurn, is_history
from responses_relay.storage.notes import Note
from responses_relay.storage.state.interface import GONE, MOST_SWEPT, Retention, Saved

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
        return {key: note[0] for key in keys if (note := self._notes.get(key)) and note[1] > now}

    async def put(self, notes: Sequence[Note]) -> None:
        sharing = Counter(note.value for note in notes)  # A checkpoint has several keys.
        for note in notes:
            entry = (note.value, self._clock() + note.ttl)
            self._notes.put(
                note.key, entry, _NOTE_OVERHEAD + len(note.value) // sharing[note.value]
            )

    async def take(self, key: bytes) -> bool:
        note = self._notes.pop(key)
        return note is not None and note[1] > self._clock()

    async def save(self, turn: KeptTurn, names: Sequence[bytes], retention: Retention) -> Saved:
        if turn.key in self._turns:
            return Saved.KEY_TAKEN
        parent = self._turns.get(turn.parent or b"")
        if turn.parent and not parent:
            return Saved.PARENT_GONE
        line_size = turn.size(names) + (parent.line_size if parent else 0)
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
        if not kept or (not kept.children and kept.used < self._clock() - retention.seconds):
            return []
        kept.used = self._clock()
        self._turns.move_to_end(key)
        line = [kept.turn]
        while ancestors and (kept := self._turns.get(line[-1].parent or b"")):
            line.append(replace(kept.turn, response=b""))
        return line

    async def find(self, names: Sequence[bytes]) -> dict[bytes, bytes]:
        return {name: self._names[name] for name in names if name in self._names}

    async def delete(self, key: bytes) -> bool:
        first = kept = self._turns.get(key)
        while kept:
            self._remove(kept.turn.key)
            kept = self._turns.get(kept.turn.parent or b"")
            if kept and (kept.children or not is_history(kept.turn.key)):
                break
        return first is not None

    async def close(self) -> None:
        """Nothing is open."""

    def _sweep(self, retention: Retention, spare: bytes = b"") -> None:
        def oldest() -> _Kept | None:
            return next(
                (k for k in self._turns.values() if not k.children and k.turn.key != spare), None
            )

        for leaf in islice(iter(oldest, None), MOST_SWEPT):
            if self._size <= retention.size and leaf.used >= self._clock() - retention.seconds:
                return
            self._remove(leaf.turn.key)

    def _remove(self, key: bytes) -> bool:
        kept = self._turns.pop(key, None)
        if not kept:
            return False
        self._size -= kept.turn.size(kept.names)
        if parent := self._turns.get(kept.turn.parent or b""):
            parent.children -= 1
        for name in kept.names:
            if self._names.get(name) == key:
                del self._names[name]
        for child in self._turns.values() if kept.children else ():
            if child.turn.parent == key:
                child.turn = replace(child.turn, parent=GONE)
        return True

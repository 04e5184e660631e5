"""A mapping that forgets its least recently used entries to stay within a budget.

Threads may share one: each method is atomic.
"""

from collections import OrderedDict
from collections.abc import Hashable
from threading import RLock


class Lru[K: Hashable, V]:
    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._weight = 0
        self._lock = RLock()
        self._entries: OrderedDict[K, tuple[V, int]] = OrderedDict()

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, key: K) -> bool:
        return key in self._entries

    def keys(self) -> list[K]:
        """The keys, least recently used first. Listing is no use of an entry."""
        with self._lock:
            return list(self._entries)

    def values(self) -> list[V]:
        """The values, in the order of `keys`."""
        with self._lock:
            return [value for value, _ in self._entries.values()]

    def get(self, key: K) -> V | None:
        with self._lock:
            entry = self._entries.get(key)
            if entry is None:
                return None
            self._entries.move_to_end(key)
            return entry[0]

    def put(self, key: K, value: V, weight: int = 1) -> None:
        with self._lock:
            if key in self._entries:
                self._weight -= self._entries.pop(key)[1]
            if weight > self._budget:
                return
            self._entries[key] = (value, weight)
            self._weight += weight
            while self._weight > self._budget:
                _, (_, freed) = self._entries.popitem(last=False)
                self._weight -= freed

    def pop(self, key: K) -> V | None:
        with self._lock:
            entry = self._entries.pop(key, None)
            if entry is None:
                return None
            self._weight -= entry[1]
            return entry[0]

    def demote(self, key: K) -> None:
        """Make an entry the next to go, if it is still there."""
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key, last=False)

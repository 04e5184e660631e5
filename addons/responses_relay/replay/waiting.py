"""Recorded requests that wait to be served, filed so that finding one takes no search."""

from collections.abc import Hashable, Iterable, Iterator
from heapq import heappop, heappush
from itertools import product

from responses_relay.replay.request_digest import RequestDigest


def labels_for(kind: Hashable, *traits: Hashable) -> list[Hashable]:
    """The labels of a request of this kind, with every choice of its traits, the closest first.

    A trait counts for more than all that follow it, and None is no trait. Filed under these and
    looked up by these, the request that is found is the first of those that share the most.
    """
    return list(dict.fromkeys(product([kind], *((trait, None) for trait in traits))))


class Waiting:
    """Requests under any number of labels. Of those under one, that of the lowest rank is first."""

    def __init__(self) -> None:
        self.ranks: dict[RequestDigest, int] = {}
        """Those that still wait, in the order of adding."""
        self._heaps: dict[Hashable, list[tuple[int, int, RequestDigest]]] = {}
        """The second number parts a request from a removed one that had its rank."""

    def add(self, entry: RequestDigest, rank: int, labels: Iterable[Hashable]) -> None:
        self.ranks[entry] = rank
        for label in labels:
            heappush(self._heaps.setdefault(label, []), (rank, id(entry), entry))

    def remove(self, entry: RequestDigest) -> None:
        """Take a request out. It leaves each heap only when it comes to the top."""
        self.ranks.pop(entry, None)

    def first(self, labels: Iterable[Hashable]) -> RequestDigest | None:
        """The first request under the first of these labels that has one."""
        return next(self.firsts(labels), None)

    def firsts(self, labels: Iterable[Hashable]) -> Iterator[RequestDigest]:
        """The first request under each of these labels that has one."""
        for label in labels:
            heap = self._heaps.get(label)
            while heap and heap[0][-1] not in self.ranks:
                heappop(heap)
            if heap:
                yield heap[0][-1]

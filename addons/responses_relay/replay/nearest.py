"""Finding the recorded request that is most like a live one, without comparing them all.

Likeness goes by two requests' lengths and by the features that they share, and each shared feature
adds to it. A feature is rare if few recorded requests have it. Requests have one shape if they
differ only in rare features. So the nearest either shares a rare feature with the live request, or
is the first of its shape.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator
from itertools import chain
from math import isqrt

from responses_relay.replay.request_digest import RequestDigest
from responses_relay.replay.waiting import Waiting


class Features:
    """The shape of each recorded request, and the requests that have each rare feature."""

    def __init__(self, recorded: Collection[RequestDigest]) -> None:
        counts = Counter(chain.from_iterable(entry.features() for entry in recorded))
        few = isqrt(len(recorded))
        self._holders: dict[Hashable, list[RequestDigest]] = {
            feature: [] for feature, count in counts.items() if count <= few
        }
        self.shapes = {entry: self._file(entry) for entry in recorded}

    def _file(self, entry: RequestDigest) -> int:
        """File a request by its rare features. Returns a hash of its shape, which is long."""
        features = set(entry.features())
        rare = self._holders.keys() & features
        for feature in rare:
            self._holders[feature].append(entry)
        return hash((len(entry.items), len(entry.fields), frozenset(features - rare)))

    def sharing_rare(self, live: RequestDigest) -> Iterator[RequestDigest]:
        return chain.from_iterable(self._holders.get(one, ()) for one in live.features())


class Candidates:
    """Some of the recorded requests, among which the nearest is looked for."""

    def __init__(self, features: Features) -> None:
        self._features = features
        self._waiting = Waiting()
        self._shapes: set[int] = set()

    def add(self, entry: RequestDigest, rank: int) -> None:
        shape = self._features.shapes[entry]
        self._shapes.add(shape)
        self._waiting.add(entry, rank, [shape])

    def remove(self, entry: RequestDigest) -> None:
        self._waiting.remove(entry)

    def nearest(self, live: RequestDigest) -> RequestDigest | None:
        """Of several that are as near, the one of the lowest rank."""
        ranks = self._waiting.ranks
        likely = ranks.keys() & set(self._features.sharing_rare(live))
        likely.update(self._waiting.firsts(self._shapes))
        return max(likely, key=lambda entry: (live.likeness(entry), -ranks[entry]), default=None)

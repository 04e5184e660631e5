"""Choosing a recorded exchange by its place in the recording, for a request that has changed."""

from collections import Counter, defaultdict, deque
from collections.abc import Hashable
from functools import partial

from responses_relay.replay.nearest import Candidates, Features
from responses_relay.replay.request_digest import RequestDigest
from responses_relay.replay.waiting import Waiting, labels_for
from responses_relay.support.lru import Lru

MOST_LIVE = 10_000

type _Loop = deque[RequestDigest]


class InOrder:
    """What is left of each recorded conversation, and which of them each live one follows.

    Loops that share a prompt share a name too. Only the replies that they echo tell them apart.
    An exchange is due when it is the first that is left of its loop.
    """

    def __init__(self, features: Features) -> None:
        self._loops: list[_Loop] = []
        self._loop_numbers: dict[RequestDigest, int] = {}
        self._latest_loops: dict[bytes, int] = {}
        self._loop_counts: Counter[bytes] = Counter()
        """For each name, how many loops have it."""
        self._left = Waiting()
        self._due = Waiting()
        by_kind = partial(Candidates, features)
        self._due_by_kind: dict[Hashable, Candidates] = defaultdict(by_kind)
        self._firsts_by_kind: dict[Hashable, Candidates] = defaultdict(by_kind)
        self._followed: Lru[bytes, list[bytes]] = Lru(MOST_LIVE)
        """For each live name, the recorded ones that it has followed."""

    def add(self, entry: RequestDigest) -> None:
        name = entry.conversation
        if entry.opens or name not in self._latest_loops:
            number = self._latest_loops[name] = len(self._loops)
            self._loops.append(deque())
            self._loop_counts[name] += 1
            self._firsts_by_kind[entry.kind].add(entry, number)
            self._make_due(entry, number)
        self._left.add(entry, len(self._loop_numbers), _echo_labels(entry, name))
        self._loop_numbers[entry] = self._latest_loops[name]
        self._loops[self._latest_loops[name]].append(entry)

    def _make_due(self, entry: RequestDigest, loop_number: int) -> None:
        name = entry.conversation
        self._due.add(entry, loop_number, [entry.key, (name, entry.key), (name, entry.kind)])
        self._due_by_kind[entry.kind].add(entry, loop_number)

    def take(self, live: RequestDigest) -> RequestDigest | None:
        """The next exchange of the recorded conversation that this live one follows."""
        names = self._followed.get(live.conversation) or []
        entry = self._choice(live, [] if live.opens else names)
        if entry is None:
            return None
        self._remove(entry)
        if entry.conversation not in names:
            self._followed.put(live.conversation, [*names, entry.conversation])
        return entry

    def _remove(self, entry: RequestDigest) -> None:
        number = self._loop_numbers[entry]
        loop = self._loops[number]
        was_due = loop[0] is entry
        loop.remove(entry)
        self._left.remove(entry)
        self._due.remove(entry)
        self._due_by_kind[entry.kind].remove(entry)
        self._firsts_by_kind[entry.kind].remove(entry)
        if was_due and loop:
            self._make_due(loop[0], number)

    def _choice(self, live: RequestDigest, followed: list[bytes]) -> RequestDigest | None:
        same = self._due.first([*((name, live.key) for name in followed), live.key])
        if same:
            return same
        if followed:
            return self._continuation(live, followed)
        if live.kind not in self._due_by_kind:
            return None
        first = self._firsts_by_kind[live.kind].nearest(live)
        return first if first or live.opens else self._due_by_kind[live.kind].nearest(live)

    def _continuation(self, live: RequestDigest, followed: list[bytes]) -> RequestDigest | None:
        """The exchange that builds on the same reply as the live request does."""

        def closeness(entry: RequestDigest) -> tuple[bool, bool]:
            return entry.key == live.key, entry.replies == live.replies

        echoing = filter(None, (self._left.first(_echo_labels(live, name)) for name in followed))
        closest = max(echoing, key=closeness, default=None)
        if closest:
            return closest
        # Where several loops share the name, the next exchange may well be another's.
        if live.answers and sum(self._loop_counts[name] for name in followed) > 1:
            return None
        return self._due.first((name, live.kind) for name in followed)


def _echo_labels(request: RequestDigest, name: bytes) -> list[Hashable]:
    if request.answers is None:
        return []
    return labels_for((name, request.kind, request.answers), request.key, request.replies)


def turn_labels(request: RequestDigest) -> list[Hashable]:
    """These find the first reply of a model in the right form, unless another is plainly meant.

    Conversations that run side by side need not take their turns as they did when recorded.
    """
    task = request.items[-1:] if request.opens else None
    return labels_for((request.model_api, request.streamed), request.key, request.answers, task)


def route_labels(request: RequestDigest) -> list[Hashable]:
    """For any other endpoint, these find the same request, or else the first that is left."""
    return [(request.key, request.labels), request.key, request.kind]

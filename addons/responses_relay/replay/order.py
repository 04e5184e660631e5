"""Choosing a recorded exchange by its place in the recording, for a request that has changed."""

from collections import deque

from responses_relay.replay.request_digest import RequestDigest, nearest
from responses_relay.support.lru import Lru

MOST_LIVE = 10_000

type _Loop = deque[RequestDigest]


class InOrder:
    """What is left of each recorded conversation, and which of them each live one follows.

    Loops that share a prompt share a name too. Only the replies that they echo tell them apart.
    """

    def __init__(self) -> None:
        self._loops: list[_Loop] = []
        self._named: dict[bytes, list[_Loop]] = {}
        self._firsts: set[RequestDigest] = set()
        self._followed: Lru[bytes, list[bytes]] = Lru(MOST_LIVE)
        """For each live name, the recorded ones that it has followed."""

    def add(self, entry: RequestDigest) -> None:
        loops = self._named.setdefault(entry.conversation, [])
        if entry.opens or not loops:
            loops.append(deque())
            self._loops.append(loops[-1])
            self._firsts.add(entry)
        loops[-1].append(entry)

    def take(self, live: RequestDigest) -> RequestDigest | None:
        """The next exchange of the recorded conversation that this live one follows."""
        names = self._followed.get(live.conversation) or []
        followed = [] if live.opens else [loop for name in names for loop in self._named[name]]
        entry = self._choice(live, followed)
        if entry is None:
            return None
        name = entry.conversation
        for loop in self._named[name]:
            if entry in loop:
                loop.remove(entry)
        if name not in names:
            self._followed.put(live.conversation, [*names, name])
        return entry

    def _choice(self, live: RequestDigest, followed: list[_Loop]) -> RequestDigest | None:
        due = _due(live, [*followed, *self._loops])
        same = [entry for entry in due if entry.key == live.key]
        if same:
            return same[0]
        if followed:
            return _continuation(live, followed)
        choices = [entry for entry in due if entry in self._firsts]
        if not choices and not live.opens:
            choices = due
        if not choices:
            return None
        return nearest(live, choices)


def _due(live: RequestDigest, loops: list[_Loop]) -> list[RequestDigest]:
    return [loop[0] for loop in loops if loop and loop[0].is_same_kind(live)]


def _continuation(live: RequestDigest, followed: list[_Loop]) -> RequestDigest | None:
    """The exchange that builds on the same reply as the live request does."""

    def closeness(entry: RequestDigest) -> tuple[bool, bool]:
        return entry.key == live.key, entry.replies == live.replies

    waiting = (entry for loop in followed for entry in loop if entry.is_same_kind(live))
    echoing = [entry for entry in waiting if entry.answers == live.answers]
    if echoing and live.answers:
        return max(echoing, key=closeness)
    # Where several loops share the name, the next exchange may well be another's.
    due = _due(live, followed)
    if due and (len(followed) == 1 or not live.answers):
        return due[0]
    return None


def next_turn(live: RequestDigest, unused: list[RequestDigest]) -> RequestDigest | None:
    """The first reply of a model that has the right form, unless another is plainly meant.

    Conversations that run side by side need not take their turns as they did when recorded.
    """

    def closeness(entry: RequestDigest) -> tuple[bool, bool, bool]:
        same_reply = live.answers is not None and entry.answers == live.answers
        same_task = live.opens and entry.opens and entry.items[-1:] == live.items[-1:]
        return entry.key == live.key, same_reply, same_task

    form = (live.model_api, live.streamed)
    fitting = [e for e in unused if (e.model_api, e.streamed) == form]
    return max(fitting, key=closeness, default=None)


def next_on_route(live: RequestDigest, unused: list[RequestDigest]) -> RequestDigest | None:
    """For a request to any other endpoint: the same one, or else the first that is left."""

    def closeness(entry: RequestDigest) -> tuple[bool, bool]:
        is_same = entry.key == live.key
        return is_same, is_same and entry.labels == live.labels

    fitting = [entry for entry in unused if entry.is_same_kind(live)]
    return max(fitting, key=closeness, default=None)

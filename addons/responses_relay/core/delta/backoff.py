"""What the relay has learnt of how upstreams take deltas, so that it stops where they do not."""

import math
from collections.abc import Callable
from enum import Enum, auto

from responses_relay.core.lru import Lru

REFUSALS_BEFORE_PAUSE = 3
PAUSE = 600
EVIDENCE_WAIT = 1.0
_MOST = 4096


class Backoff:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._refusals: Lru[bytes, int] = Lru(_MOST)
        self._paused: Lru[bytes, float] = Lru(_MOST)

    def why_paused(self, caller: bytes) -> str | None:
        until = self._paused.get(caller)
        if until is None or until <= self._clock():
            return None
        if until == math.inf:
            return "the upstream lost history"
        return f"{REFUSALS_BEFORE_PAUSE} were refused in a row"

    def accepted(self, caller: bytes) -> None:
        self._refusals.pop(caller)

    def refused(self, caller: bytes) -> None:
        count = (self._refusals.pop(caller) or 0) + 1
        if count < REFUSALS_BEFORE_PAUSE:
            self._refusals.put(caller, count)
        elif self._paused.get(caller) != math.inf:
            self._paused.put(caller, self._clock() + PAUSE)

    def stop(self, caller: bytes) -> None:
        self._paused.put(caller, math.inf)


class Parents(Enum):
    """What a socket server does with `previous_response_id`."""

    ECHOED = auto()
    READ = auto()
    """It does not echo the id, but a delta counted the same input tokens as the whole request."""
    IGNORED = auto()
    """It does not echo the id, and did not show that it reads it."""


class SocketEvidence:
    """Kept for each caller and model, since a gateway may have another server for each model.

    Finding out may cost a model call, so only one turn at a time goes as a delta until it is known.
    """

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._known: Lru[bytes, Parents] = Lru(_MOST)
        self._trying: Lru[bytes, tuple[object, float]] = Lru(_MOST)

    def known(self, key: bytes) -> Parents | None:
        return self._known.get(key)

    def is_tried(self, key: bytes) -> bool:
        trying = self._trying.get(key)
        return trying is not None and self._clock() < trying[1] + PAUSE

    def tried_elsewhere(self, key: bytes, socket: object) -> bool:
        """Whether another socket has only just begun to find out."""
        other, since = self._trying.get(key) or (socket, 0)
        return other is not socket and self._clock() < since + EVIDENCE_WAIT

    def begin(self, key: bytes, socket: object) -> None:
        if key not in self._known:
            self._trying.put(key, (socket, self._clock()))

    def end(self, key: bytes, found: Parents | None) -> None:
        self._trying.pop(key)
        if found and key not in self._known:
            self._known.put(key, found)

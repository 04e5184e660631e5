"""What the relay has learnt of how upstreams take deltas, so that it stops where they do not."""

import math
from collections.abc import Callable

from responses_relay.core.lru import Lru

REFUSALS_BEFORE_PAUSE = 3
PAUSE = 600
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

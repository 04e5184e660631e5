"""The pauses in which a caller uses HTTP, because its upstream gave no socket."""

from collections.abc import Callable
from dataclasses import dataclass

from responses_relay.support.lru import Lru

AFTER_REFUSAL = 300
AFTER_TROUBLE = 15
"""For an upstream that is busy, unreachable or silent, rather than without sockets."""
_LONGEST = 3600
_MOST_CALLERS = 4096


@dataclass(frozen=True)
class SocketPause:
    seconds: int
    ends: float
    unanswered: bool
    """The upgrade got no answer at all, so any other would wait in vain too."""


class SocketPauses:
    """Each of a caller's pauses is twice as long as the one before, until a socket opens."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._latest: Lru[bytes, SocketPause] = Lru(_MOST_CALLERS)

    def running(self, caller: bytes) -> SocketPause | None:
        pause = self._latest.get(caller)
        return pause if pause and pause.ends > self._clock() else None

    def begin(self, caller: bytes, shortest: int, unanswered: bool = False) -> SocketPause | None:
        """Start a pause and return it. None if one is running already."""
        if self.running(caller):
            return None
        last = self._latest.get(caller)
        seconds = min(max(shortest, 2 * last.seconds if last else 0), _LONGEST)
        pause = SocketPause(seconds, self._clock() + seconds, unanswered)
        self._latest.put(caller, pause)
        return pause

    def socket_opened(self, caller: bytes) -> None:
        """Forget the caller's pauses. One that runs ends too, if it was only for slowness."""
        running = self.running(caller)
        if running is None or running.unanswered:
            self._latest.pop(caller)

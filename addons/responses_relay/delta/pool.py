"""Which sockets the bridge keeps: one for each live conversation, found by its checkpoints.

Checkpoint keys start with the caller, so a socket is never offered to another one.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from responses_relay.delta.checkpoints import Checkpoints
from responses_relay.storage.notes import Notes

MOST_SOCKETS = 256
# Upstreams close a socket after 60 minutes, and a turn that starts on it needs time to end.
RETIRE_AFTER = 45 * 60


@dataclass(eq=False)
class PooledSocket:
    """What the pool knows of one socket."""

    opened: float
    checkpoints: Notes = field(default_factory=dict)
    idle_since: float = 0
    expires: float = 0


class Pool:
    def __init__(self, clock: Callable[[], float], close: Callable[[PooledSocket], None]) -> None:
        self.idle_seconds = 300
        self._clock = clock
        self._close = close
        self._places: set[PooledSocket] = set()
        self._idle: dict[bytes, PooledSocket] = {}  # Longest idle first.

    def find(self, checkpoints: Checkpoints) -> bytes | None:
        """This changes nothing, so a thread may call it. The next call is then quick."""
        return checkpoints.find(self._idle)

    def claim(self, checkpoints: Checkpoints) -> PooledSocket | None:
        """Take the idle socket that this request continues on."""
        key = self.find(checkpoints)
        if key is None:
            return None
        place = self._idle[key]
        if place.expires <= self._clock():
            self.discard(place)
            return None
        self._wake(place)
        return place

    def add(self, first_turn: bool) -> PooledSocket | None:
        """A place for a new socket, if there is room.

        In a full pool, a conversation that has lost its socket does not take one that is still in
        use. Otherwise more conversations than places would each close the next one's socket.
        """
        if len(self._places) >= MOST_SOCKETS:
            oldest = next(iter(self._idle.values()), None)
            if oldest is None:
                return None
            stale = min(oldest.expires, oldest.idle_since + self.idle_seconds / 2) <= self._clock()
            if not (first_turn or stale):
                return None
            self.discard(oldest)
        place = PooledSocket(self._clock())
        self._places.add(place)
        return place

    def release(self, place: PooledSocket, checkpoints: Notes) -> float | None:
        """Keep a socket for the turn that continues from these. Returns for how many seconds."""
        now = self._clock()
        life = min(self.idle_seconds, place.opened + RETIRE_AFTER - now)
        if not checkpoints or life <= 0 or place not in self._places:
            self.discard(place)
            return None
        rivals = {self._idle.pop(key) for key in checkpoints if key in self._idle}
        place.checkpoints = checkpoints
        place.idle_since = now
        place.expires = now + life
        self._idle |= dict.fromkeys(checkpoints, place)
        for rival in rivals:
            if not any(self._idle.get(key) is rival for key in rival.checkpoints):
                self.discard(rival)
        return life

    def discard(self, place: PooledSocket) -> None:
        self._wake(place)
        if place in self._places:
            self._places.remove(place)
            self._close(place)

    def discard_idle(self) -> None:
        for place in set(self._idle.values()):
            self.discard(place)

    def _wake(self, place: PooledSocket) -> None:
        for key in place.checkpoints:
            if self._idle.get(key) is place:
                del self._idle[key]

"""Which sockets the bridge keeps: one for each live conversation, found by its checkpoints.

Checkpoint keys start with the caller, so a socket is never offered to another one.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from responses_relay.api.credentials import Headers
from responses_relay.delta.checkpoints import Checkpoints
from responses_relay.storage.state.interface import Notes

MOST_SOCKETS = 256
# Upstreams close a socket after 60 minutes, and a turn that starts on it needs time to end.
RETIRE_AFTER = 45 * 60


@dataclass(eq=False)
class PooledSocket:
    """What the pool knows of one socket."""

    opened: float
    headers: Headers = ()
    """Those of its upgrade that a turn must share."""
    checkpoints: Notes = field(default_factory=dict)
    idle_since: float = 0
    expires: float = 0


def spare_key(caller: bytes) -> bytes:
    """What stands in place of a checkpoint on a socket that has carried no turn."""
    return caller + b"s"


class Pool:
    def __init__(self, clock: Callable[[], float], close: Callable[[PooledSocket], None]) -> None:
        self.idle_seconds = 300
        self.most_sockets = MOST_SOCKETS
        self._clock = clock
        self._close = close
        self._places: set[PooledSocket] = set()
        self._idle: dict[bytes, PooledSocket] = {}  # Longest idle first.

    def find(self, checkpoints: Checkpoints) -> PooledSocket | None:
        """The idle socket that this request continues on.

        This changes nothing, so a thread may call it. The next call is then quick.
        """
        return self._idle.get(checkpoints.find(self._idle) or b"")

    def spare(self, caller: bytes) -> PooledSocket | None:
        return self._idle.get(spare_key(caller))

    def claim(self, place: PooledSocket) -> bool:
        """Take an idle socket for a turn. False if its time is up."""
        if place.expires <= self._clock():
            self.discard(place)
            return False
        self._wake(place)
        return True

    def add(self, first_turn: bool) -> PooledSocket | None:
        """A place for a new socket, if there is room.

        In a full pool, a conversation that has lost its socket does not take one that is still in
        use. Otherwise more conversations than places would each close the next one's socket.
        """
        if len(self._places) >= self.most_sockets:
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

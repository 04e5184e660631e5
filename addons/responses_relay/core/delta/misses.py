"""Why a request went whole. This only explains: no decision rests on it."""

from dataclasses import dataclass
from enum import StrEnum

from responses_relay.core.lru import Lru
from responses_relay.core.wire import items
from responses_relay.core.wire.items import History

_BUDGET = 1024**2
_TRAIL_OVERHEAD = 1200
_TRAILS_PER_CONVERSATION = 4


class Cause(StrEnum):
    """A fixed set, so that it can label a metric."""

    FIRST_TURN = "first turn"
    NOT_STORED = "parent not stored"
    ITEM_DIFFERS = "item differs"
    SETTINGS_CHANGED = "settings changed"
    NOTHING_NEW = "nothing new"
    NO_CHECKPOINT = "no checkpoint"
    DROPPED = "checkpoint dropped"
    OWN_STATE = "client's own state"
    OFF = "deltas off"
    PAUSED = "deltas paused"
    NOT_READ = "request not read"
    STATE_DOWN = "state unavailable"
    SOCKET = "socket not ready"
    REFUSED = "delta refused"
    SOCKET_LOST = "socket lost"
    FAULT = "relay fault"


@dataclass(frozen=True)
class Miss:
    cause: Cause
    text: str

    @classmethod
    def of(cls, cause: Cause, detail: str = "") -> "Miss":
        return cls(cause, f"{cause}: {detail}" if detail else cause)


@dataclass(frozen=True, slots=True)
class Trail:
    """What a finished turn looked like, with the reason if it left no checkpoint."""

    history: History
    settings: dict[str, bytes]
    unkept: Miss | None


class Trails:
    def __init__(self) -> None:
        self._recent: Lru[bytes, tuple[Trail, ...]] = Lru(_BUDGET)

    def leave(self, conversation: bytes, trail: Trail) -> None:
        others = self._recent.get(conversation) or ()
        forks = (t for t in others if not trail.history.digests.startswith(t.history.digests))
        trails = (trail, *forks)[:_TRAILS_PER_CONVERSATION]
        weight = sum(_TRAIL_OVERHEAD + len(t.history.digests) + len(t.history) for t in trails)
        self._recent.put(conversation, trails, weight)

    def explain(
        self,
        conversation: bytes,
        history: History,
        settings: dict[str, bytes],
        unstored: Miss | None,
    ) -> Miss:
        """`unstored` is why no turn of this conversation can have left a checkpoint, if known."""
        if not history.from_model(1):
            return Miss.of(Cause.FIRST_TURN)
        if unstored:
            return unstored
        trails = self._recent.get(conversation) or ()
        trail = max(trails, key=lambda t: history.shared_with(t.history), default=None)
        shared = history.shared_with(trail.history) if trail else 0
        if trail is None or shared == len(history) < len(trail.history):
            return Miss.of(Cause.NO_CHECKPOINT, "the earlier turns were not seen, or have expired")
        if shared == len(history):
            return Miss.of(Cause.NOTHING_NEW)
        if shared < len(trail.history):
            return Miss(Cause.ITEM_DIFFERS, f"item {shared + 1} differs")
        if trail.unkept:
            return trail.unkept
        if changed := sorted({key for key, _ in settings.items() ^ trail.settings.items()}):
            return Miss(Cause.SETTINGS_CHANGED, f"{', '.join(changed[:4])} changed")
        return Miss.of(Cause.NO_CHECKPOINT, "it has expired, or went with its socket")


def opening_of(history: History) -> bytes:
    """The digest of the first user message, in any of its spellings."""
    index = history.kinds.find(items.USER)
    return history.at(index) if index >= 0 else b""

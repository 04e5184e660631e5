"""Why a request went whole. This only explains: no decision rests on it."""

from dataclasses import dataclass
from enum import StrEnum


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
    NOT_LISTED = "server not listed"
    ACTING_TOOL = "a tool may act"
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
    advice: str = ""
    """What the user could do about it, if this is the turn to say so."""

    @classmethod
    def of(cls, cause: Cause, detail: str = "") -> "Miss":
        if detail:
            return cls(cause, f"{cause}: {detail}")
        return cls(cause, cause)

"""Replies that have no HTTP upstream: bridged, replayed or made up. Each may pause, or be cut."""

import asyncio
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from responses_relay.api.coding import coding_of
from responses_relay.api.events import Lost
from responses_relay.api.outcome import Cut


@dataclass(frozen=True, slots=True)
class ReplyHead:
    status: int
    headers: Mapping[str, str]
    """They can be looked up by their names in lower case."""

    @property
    def coding(self) -> str:
        """The body's content coding. Empty for none."""
        return coding_of(self.headers.get("content-encoding", ""))


@dataclass(frozen=True, slots=True)
class ReplyEnd:
    """The body has come to its end."""


@dataclass(frozen=True, slots=True)
class BrokenOff:
    message: str
    cut: Cut | None = None


@dataclass(frozen=True, slots=True)
class WaitOver:
    """The pause for a busy server has ended, and the request is to be sent again."""


type ReplyPart = ReplyHead | bytes | ReplyEnd | BrokenOff | Lost | WaitOver

STREAM_HEAD = ReplyHead(200, {"content-type": "text/event-stream; charset=utf-8"})


class Source(Protocol):
    async def next_parts(self) -> Sequence[ReplyPart]:
        """Waits until there are some. There are none once the reply is over, or was given up."""


@dataclass(frozen=True, slots=True)
class Pause:
    seconds: float


type ReplyScript = list[ReplyPart | Pause]

# Some clients throw away what they have not read yet when their connection breaks.
_BEFORE_BREAK = Pause(0.05)


class ScriptedReply:
    def __init__(self, script: Iterable[ReplyPart | Pause]) -> None:
        self._script = deque(script)
        self.breaks_off = any(isinstance(step, BrokenOff) for step in self._script)
        self._given_up = asyncio.Event()

    @classmethod
    def for_client(cls, script: ReplyScript) -> "ScriptedReply":
        """A client gets the time to read all that comes before a break."""
        if isinstance(script[-1], BrokenOff):
            return cls([*script[:-1], _BEFORE_BREAK, script[-1]])
        return cls(script)

    async def next_parts(self) -> list[ReplyPart]:
        parts: list[ReplyPart] = []
        while self._script:
            step = self._script.popleft()
            if not isinstance(step, Pause):
                parts.append(step)
            elif parts:
                self._script.appendleft(step)
                break
            else:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._given_up.wait(), step.seconds)
        return parts

    def give_up(self) -> None:
        """The client has left, so a pause ends at once and nothing follows it."""
        self._script.clear()
        self._given_up.set()

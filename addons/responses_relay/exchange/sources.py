"""Replies that have no HTTP upstream: bridged, replayed or made up. Each may pause, or be cut."""

import asyncio
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from responses_relay.api.events import Lost
from responses_relay.api.outcome import Cut


@dataclass(frozen=True, slots=True)
class ReplyHead:
    status: int
    headers: Mapping[str, str]
    """They can be looked up by their names in lower case."""


@dataclass(frozen=True, slots=True)
class ReplyEnd:
    """The body has come to its end."""


@dataclass(frozen=True, slots=True)
class BrokenOff:
    message: str
    cut: Cut | None = None


type ReplyPart = ReplyHead | bytes | ReplyEnd | BrokenOff | Lost


class Source(Protocol):
    async def next_parts(self) -> Sequence[ReplyPart]:
        """Waits until there are some. There are none once the reply is over, or was given up."""


@dataclass(frozen=True, slots=True)
class Pause:
    seconds: float


class ScriptedReply:
    def __init__(self, script: Iterable[ReplyPart | Pause]) -> None:
        self._script = deque(script)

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
                await asyncio.sleep(step.seconds)
        return parts

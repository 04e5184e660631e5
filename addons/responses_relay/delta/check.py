"""Checking the reply to a delta: does the upstream really have the parent?

Servers word their refusals too differently to match on, so a delta is refused by any reply that
does not show that it was read. Each method gives the reason for a refusal, or None.
"""

import math
from collections.abc import Callable

from responses_relay.api import items
from responses_relay.api.jsontext import Object, list_at, string_at
from responses_relay.api.outcome import Usage
from responses_relay.api.request import Request
from responses_relay.delta.checkpoints import Delta
from responses_relay.support.lru import Lru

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


NO_ECHO = "the reply does not name its parent"
# The whole request would get these too, unless they are about the parent. After a timeout, the
# turn may also have run.
_NOT_REFUSALS = (401, 403, 408, 429, 504, 524)


class Check:
    """The check of a delta over HTTP, whose reply must echo the parent's id."""

    def __init__(self, backoff: Backoff, caller: bytes, delta: Delta, request: Request) -> None:
        self.delta = delta
        self._backoff = backoff
        self._caller = caller
        self._request = request

    def status(self, status: int, body: bytes = b"") -> str | None:
        if status < 400:
            return None
        parent = self.delta.parent.encode(errors="replace")
        named = parent in body or b"previous_response" in body.lower().replace(b" ", b"_")
        if named or status not in _NOT_REFUSALS:
            return f"HTTP {status}"
        return None

    def response(self, response: Object) -> str | None:
        """`response` is the object in the first event, or the JSON reply."""
        if response.get("previous_response_id") == self.delta.parent:
            return None
        return NO_ECHO

    def lost_history(self, usage: Usage) -> bool:
        """Whether the reply counts fewer input tokens than its parent did, with no good cause.

        With reasoning, hosted tools or compaction, servers rightly count fewer tokens.
        """
        before = self.delta.parent_tokens
        if not before or usage.input is None or usage.input >= before:
            return False
        plain = not self._request.history.kinds.translate(None, items.PLAIN)
        tools = list_at(self._request.fields, "tools")
        return plain and all(string_at(tool, "type") == "function" for tool in tools)

    def stop_deltas(self) -> None:
        """The upstream has lost history, and the client has had the reply."""
        self._backoff.stop(self._caller)

    def answered(self, refused: bool) -> None:
        """Count a delta whose client has its answer, from the delta or from a resend.

        So a refusal counts only if the whole request fared better.
        """
        if refused:
            self._backoff.refused(self._caller)
        else:
            self._backoff.accepted(self._caller)


def holds_reasoning(request: Request, held: int | None) -> bool:
    """Whether so many of its first items include reasoning, or what may stand for it."""
    return items.REASONING in request.history.traits[:held]


class SocketCheck(Check):
    """The check of a delta on a socket, where some servers read the parent and do not echo its id.

    Those are believed unless the parent holds reasoning, which one of them is known to drop.
    """

    def __init__(
        self,
        backoff: Backoff,
        caller: bytes,
        delta: Delta,
        request: Request,
        echoes: Lru[bytes, bool],
        server: bytes,
    ) -> None:
        """`echoes` says for each server whether it echoes, once a delta has shown that."""
        super().__init__(backoff, caller, delta, request)
        self._echoes = echoes
        self._server = server

    def response(self, response: Object) -> str | None:
        named = response.get("previous_response_id")
        if named == self.delta.parent:
            self._echoes.put(self._server, True)
            return None
        if named or self._echoes.get(self._server):
            return NO_ECHO
        self._echoes.put(self._server, False)
        return NO_ECHO if holds_reasoning(self._request, self.delta.held) else None

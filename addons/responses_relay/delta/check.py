"""Checking the reply to a delta: does the upstream really have the parent?

Servers word their refusals too differently to match on, so a delta is refused by any reply that
does not show that it was read. Each method gives the reason for a refusal, or None.
"""

import math
from collections.abc import Callable

from responses_relay.api import items
from responses_relay.api.jsontext import Object, list_at, string_at
from responses_relay.api.lru import Lru
from responses_relay.api.outcome import Usage
from responses_relay.api.request import Request
from responses_relay.delta import evidence
from responses_relay.delta.checkpoints import Delta
from responses_relay.delta.evidence import ItemKind, SocketEvidence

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
# The whole request would get these too, unless they are about the parent.
_NOT_REFUSALS = (401, 403, 408, 429)


def tool_types(request: Request) -> set[str | None]:
    return {string_at(tool, "type") for tool in list_at(request.fields, "tools")}


def can_test(request: Request, kinds: frozenset[ItemKind]) -> bool:
    """With MCP tools there is no test, because what they do would be done twice."""
    return all(kind.testable for kind in kinds) and "mcp" not in tool_types(request)


class Check:
    """For a server that is expected to echo the parent."""

    def __init__(self, backoff: Backoff, caller: bytes, delta: Delta, request: Request) -> None:
        self.delta = delta
        self.finding = ""
        """What an extra model call showed, in words for the log."""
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

    def worth_finishing(self) -> bool:
        """Whether this refused reply's token count may show that the parent was read after all."""
        return False

    def lost_history(self, usage: Usage) -> bool:
        """With reasoning, hosted tools or compaction, servers rightly count fewer tokens."""
        before = self.delta.parent_tokens
        if not before or usage.input is None or usage.input >= before:
            return False
        plain = not self._request.history.kinds.translate(None, items.PLAIN)
        return plain and tool_types(self._request) <= {"function"}

    def stop_deltas(self) -> None:
        """The upstream has lost history, and the client has had the reply."""
        self._backoff.stop(self._caller)

    def replaced(self, usage: Usage) -> None:
        """The delta is given up. `usage` is its own, as far as it was read."""

    def conclude(self, usage: Usage | None, refused: bool) -> None:
        """`usage` is of the answer that the client got, and None if there was none.

        A refusal counts only if the whole request fared better.
        """
        if usage and refused:
            self._backoff.refused(self._caller)
        elif usage:
            self._backoff.accepted(self._caller)


class ProvenCheck(Check):
    """For a server that does not echo, but has shown that it keeps all that this delta rests on."""

    def response(self, response: Object) -> str | None:
        return None


class TestingCheck(Check):
    """For a delta that finds out whether a socket server echoes, or else whether it keeps `kinds`.

    Without an echo the client does not get its reply. Its token count is compared with that of the
    whole request, which follows.
    """

    def __init__(
        self,
        backoff: Backoff,
        caller: bytes,
        delta: Delta,
        request: Request,
        servers: SocketEvidence,
        server: bytes,
        kinds: frozenset[ItemKind],
    ) -> None:
        super().__init__(backoff, caller, delta, request)
        self._servers = servers
        self._server = server
        self._kinds = kinds
        self._is_running = True
        self._made_call = False
        self._tokens: int | None = None

    def response(self, response: Object) -> str | None:
        echoed = super().response(response) is None
        if echoed:
            self._servers.saw_echo(self._server)
        else:
            self._servers.made_extra_call(self._server)
        if echoed and not self.delta.is_test:
            self._end_test()
            return None
        self._made_call = True
        self.finding = "an extra model call showed nothing"
        if not self.worth_finishing():
            self.finding = "that cost an extra model call"
        if echoed:
            return "it was only a test"
        return NO_ECHO

    def worth_finishing(self) -> bool:
        return can_test(self._request, self._kinds)

    def replaced(self, usage: Usage) -> None:
        self._tokens = usage.input
        if not self._made_call:
            self._end_test()

    def conclude(self, usage: Usage | None, refused: bool) -> None:
        if not self._made_call:
            super().conclude(usage, refused)
        elif usage and self.worth_finishing():
            self._compare(usage)
        self._end_test()

    def _compare(self, whole: Usage) -> None:
        names = evidence.names_of(self._kinds)
        # A server that gives every request the same count shows nothing by it.
        telling = self._tokens and self._tokens != self.delta.parent_tokens
        if telling and self._tokens == whole.input:
            self._servers.passed(self._server, self._kinds)
            self.finding = f"an extra model call showed that the upstream keeps {names}"
        elif self._tokens is not None or whole.input is None:
            self._servers.failed(self._server)
            self.finding = f"an extra model call did not show that the upstream keeps {names}"

    def _end_test(self) -> None:
        """Only once: by the second time, another turn may be the one that is testing."""
        if self._is_running:
            self._is_running = False
            self._servers.end_test(self._server)

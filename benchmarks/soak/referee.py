"""The soak's upstream: deals out the faults, and notes whatever the relay must never do."""

import random
from collections import Counter
from dataclasses import dataclass
from typing import Any

from tests.harness.server import RESET, Reply, Torn
from tests.harness.upstream import (
    JSON,
    SSE,
    Call,
    Upstream,
    event_bytes,
    failing,
    fingerprint,
    said,
    seen,
    sse,
    thought,
)

# The share of requests that meets each fault.
EXPIRED, IGNORED, RESETS, FAILURES, STALLS = 0.04, 0.03, 0.04, 0.02, 0.08


@dataclass
class Turn:
    """One request of a client's, as the upstream should come to see it."""

    name: str
    key: str
    context: list[Any]
    private: bool
    """Its route forbids the upstream to store it."""
    sends: int = 0
    runs: int = 0
    attempts: int = 0
    broken: bool = False
    """The upstream broke it, so the client may get an error."""


class Referee(Upstream):
    def __init__(self, seed: int, certificate: Any) -> None:
        super().__init__(certificate, ("h2", "http/1.1"))
        self.turns: dict[str, Turn] = {}
        self.findings: list[str] = []
        self.counts: Counter[str] = Counter()
        self.model = lambda context: [
            *([thought()] if len(context) % 3 == 0 else []),
            said(fingerprint(context)),
        ]
        self.tamper = self._tamper
        self._seed, self._random = seed, random.Random(seed)
        self._owners: dict[str, str] = {}
        self._mishandled: str | None = None

    def find(self, kind: str, turn: Turn) -> None:
        self.findings.append(f"{kind}, in turn {turn.name}")

    def forget(self) -> None:
        """Between waves, when no conversation goes on."""
        for held in (self.turns, self.calls, self.stored, self._owners):
            held.clear()

    def _turn_of(self, call: Call) -> Turn:
        assert call.body
        return self.turns[call.body["metadata"]["turn"]]

    def events_for(self, call: Call, remembered: dict[str, Any]) -> Any:
        assert call.body
        turn, request = self._turn_of(call), call.request
        turn.attempts += 1
        # A turn meets the same faults on each run, in whatever order the turns arrive.
        self._random.seed(f"{self._seed} {turn.name} {turn.attempts}")
        self._mishandled = None
        keys = {request.headers["authorization"], self._owners.get(call.parent, turn.key)}
        if keys != {turn.key}:
            self.find("crossing between callers", turn)
        if turn.private and call.body.get("store") is not False:
            self.find("store: true under never", turn)
        self.counts[f"upstream requests on {'a socket' if call.socket else request.protocol}"] += 1
        return super().events_for(call, remembered)

    def refusal(self, call: Call) -> str | None:
        roll = self._random.random()
        if roll < EXPIRED + IGNORED:
            self._mishandled = "ignore" if roll < IGNORED else self._random.choice(["400", "404"])
            self.counts["ids ignored" if roll < IGNORED else "ids expired"] += 1
        return self._mishandled

    def _tamper(self, call: Call, events: list[Any]) -> Any:
        turn, dice = self._turn_of(call), self._random
        self._owners[events[0]["response"]["id"]] = turn.key
        accepted, roll = not self._mishandled, dice.random()
        if accepted and seen(call.context) != seen(turn.context):
            self.find("wrong context", turn)
        self.counts["deltas"] += bool(accepted and call.parent)
        reply: Any = events
        if roll < RESETS:
            self.counts["resets"] += 1
            turn.broken, reply = True, self._cut(call, events)
            # Until its first event has left, nobody can know that the upstream took a turn.
            accepted &= not call.socket or isinstance(reply[0], dict)
        elif roll < RESETS + FAILURES:
            self.counts["terminal failures"] += 1
            turn.broken, reply = True, failing()(call, events)
        elif roll < RESETS + FAILURES + STALLS:
            self.counts["stalls"] += 1
            events.insert(dice.randrange(len(events)), dice.uniform(0.05, 1))
        turn.runs += accepted
        if turn.runs > turn.sends:
            self.find("run twice after being accepted", turn)
        return reply

    def _cut(self, call: Call, events: list[Any]) -> Any:
        """The reply, reset at any byte."""
        assert call.body
        if call.socket:
            whole = self._random.randrange(len(events))
            torn = Torn(event_bytes(events[whole]))
            torn.length = self._random.randrange(len(torn))
            return [*events[:whole], torn, RESET]
        streamed = call.body.get("stream")
        body = b"".join(sse(events)) if streamed else event_bytes(events[-1]["response"])
        end = self._random.randrange(-len(body) // 10, len(body) + 1)
        return RESET if end < 0 else Reply(200, SSE if streamed else JSON, [body[:end], RESET])

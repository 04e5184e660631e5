"""The soak's upstream: deals out the faults, and notes whatever the relay must never do."""

import random
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from benchmarks.simulate import reading
from tests.harness.server import RESET, Reply, Torn
from tests.harness.upstream import (
    JSON,
    SSE,
    Call,
    Upstream,
    called,
    event_bytes,
    failing,
    said,
    sse,
    thought,
)

# The share of requests that meets each fault.
EXPIRED, IGNORED = 0.04, 0.03
FAULTS = {
    "resets": 0.04,
    "terminal failures": 0.02,
    "curable failures": 0.01,
    "rate limits": 0.01,
    "stalls": 0.07,
    "late first events": 0.01,
}
SILENT = "silent"
"""On a socket, this model reads the parent and does not echo it."""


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
    unechoed: int = 0
    """Runs that the relay may have had to repeat, to learn that the parent was read."""
    answers: set[str] = field(default_factory=set)
    """What the model said when it had the right context."""
    fault: str | None = None
    """How the upstream broke it, so that the client may get an error."""


class Referee(Upstream):
    def __init__(self, seed: int, certificate: Any) -> None:
        super().__init__(certificate, ("h2", "http/1.1"))
        self.turns: dict[str, Turn] = {}
        self.findings: list[str] = []
        self.counts: Counter[str] = Counter()
        self.model, self.tamper = self._model, self._tamper
        self._seed, self._random = seed, random.Random(seed)
        self._owners: dict[str, str] = {}
        self._made: dict[str, list[Any]] = {}
        self._tested: set[tuple[str, str]] = set()
        self._mishandled: str | None = None
        self._answer = ""

    def find(self, kind: str, turn: Turn) -> None:
        self.findings.append(f"{kind}, in turn {turn.name}")

    def forget(self) -> None:
        """Between waves, when no conversation goes on."""
        ours = (self.turns, self._owners, self._made, self._tested)
        for held in (*ours, self.calls, self.stored, self.items):
            held.clear()

    def see_extra_call(self, turn: Turn, route: str) -> None:
        """A caller pays once to learn that a server reads the parent without an echo."""
        self.counts["extra calls to a server with no echo"] += 1
        if (turn.key, route) in self._tested:
            self.find("run twice to test the same server", turn)
        self._tested.add((turn.key, route))

    def _model(self, context: list[Any]) -> list[Any]:
        self._answer = name = f"{self._random.getrandbits(64):016x}"
        hosted = {"type": "mcp_call", "id": f"mcp_{name}", "name": "read", "output": "Private."}
        compaction = {"type": "compaction", "id": f"cmp_{name}", "encrypted_content": name}
        first = self._random.choices([[], [thought()], [hosted], [compaction]], (30, 15, 4, 1))[0]
        output = [*first, said(name), *([called("look")] if self._random.random() < 0.3 else [])]
        self._made |= {item["id"]: [item] for item in output}
        return output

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
        keys = {request.headers["x-api-token"], self._owners.get(call.parent, turn.key)}
        if keys != {turn.key}:
            self.find("crossing between callers", turn)
        if turn.private and call.body.get("store") is not False:
            self.find("store: true under never", turn)
        self.counts[f"upstream requests on {'a socket' if call.socket else request.protocol}"] += 1
        events = super().events_for(call, remembered)
        for name, items in remembered.items():  # It holds this response alone.
            for index in range(len(call.context or items), len(items)):
                if items[index]["type"] == "compaction":
                    del items[:index]
                    del self.stored.get((request.headers["authorization"], name), [])[:index]
                    break
        return events

    def refusal(self, call: Call) -> str | None:
        # Nothing could show that a server which never echoes has ignored one id.
        roll = self._random.uniform(IGNORED if _is_silent(call) else 0, 1)
        if roll < EXPIRED + IGNORED:
            status = self._random.choice(["400", "404", "502"])
            self._mishandled = "ignore" if roll < IGNORED else status
            self.counts["ids ignored" if roll < IGNORED else "ids refused"] += 1
        return self._mishandled

    def _tamper(self, call: Call, events: list[Any]) -> Any:
        turn, accepted = self._turn_of(call), not self._mishandled
        self._owners[events[0]["response"]["id"]] = turn.key
        if accepted and not reading.agree(turn.context, call.context or [], self._made):
            self.find("wrong context", turn)
        if accepted:
            turn.answers.add(self._answer)
            self.counts["deltas"] += bool(call.parent)
        if unechoed := bool(call.parent) and _is_silent(call):
            for event in (events[0], events[-1]):
                event["response"]["previous_response_id"] = None
        shares = [*FAULTS.values(), 1 - sum(FAULTS.values())]
        if fault := self._random.choices([*FAULTS, None], shares)[0]:
            self.counts[fault] += 1
        reply = self._spoilt(call, events, fault) if fault else events
        if fault not in (None, "stalls", "late first events"):
            turn.fault = fault
        # Until its first event has left, nobody can know that the upstream took a turn.
        unannounced = fault == "resets" and call.socket and not isinstance(reply[0], dict)
        accepted &= not (unannounced or fault == "rate limits")
        turn.runs += accepted
        if turn.runs > turn.sends + turn.unechoed:
            self.find("run twice after being accepted", turn)
        turn.unechoed += accepted and unechoed
        return reply

    def _spoilt(self, call: Call, events: list[Any], fault: str) -> Any:
        match fault:
            case "resets":
                return self._cut(call, events)
            case "terminal failures":
                return failing()(call, events)
            case "curable failures":
                failed = failing("stream_read_error")(call, events)
                failed[-1]["response"]["error"]["type"] = "upstream_error"
                return failed
            case "rate limits":
                status = "status_code" if call.socket else "status"
                return [{"type": "error", status: 429, "error": {"code": "rate_limit_exceeded"}}]
            case "late first events":  # Later than the relay holds a keepalive back.
                filler = {"type": "codex.rate_limits"} if call.socket else b": keepalive\n\n"
                return [filler, 1.1, *events]
        events.insert(self._random.randrange(len(events)), self._random.uniform(0.05, 1))
        return events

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


def _is_silent(call: Call) -> bool:
    return bool(call.socket and call.body and call.body["model"] == SILENT)

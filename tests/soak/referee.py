"""The soak's upstream: injects the faults, and notes whatever the relay must never do."""

from collections import Counter
from dataclasses import dataclass, field
from random import Random
from typing import Any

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
from tests.simulation import reading

# The share of requests that meets each fault.
EXPIRED = 0.04
IGNORED = 0.03
FAULTS = {
    "resets": 0.04,
    "terminal failures": 0.02,
    "curable failures": 0.01,
    "rate limits": 0.01,
    "stalls": 0.07,
    "late first events": 0.01,
}
_DELAYS = ("stalls", "late first events")
_RATE_LIMIT = {"code": "rate_limit_exceeded"}
_LATE = 1.1
"""Seconds, and more than the relay holds a keepalive back."""
_MOST_EXTRA_CALLS = 8
"""For each caller and model. One is needed, but others may be under way by the time it shows."""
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
    edited: bool
    sends: int = 0
    runs: int = 0
    attempts: int = 0
    unechoed: int = 0
    """Runs that the relay may have had to repeat, since they did not name their parent."""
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
        self.model = self._model
        self.tamper = self._tamper
        self._seed = seed
        self._random = Random(seed)
        self._owners: dict[str, str] = {}
        self._made: dict[str, list[Any]] = {}
        self._extra_calls: Counter[tuple[str, str]] = Counter()
        self._mishandled: str | None = None
        self._answer = ""

    def find(self, kind: str, turn: Turn) -> None:
        self.findings.append(f"{kind}, in turn {turn.name}")

    def forget(self) -> None:
        """Between waves, when no conversation goes on."""
        self.turns.clear()
        self.calls.clear()
        self.stored.clear()
        self.items.clear()
        self._owners.clear()
        self._made.clear()
        self._extra_calls.clear()

    def see_extra_call(self, turn: Turn, route: str) -> None:
        """A delta that rests on reasoning is resent, until its server is known not to echo."""
        self.counts["extra calls to a server with no echo"] += 1
        self._extra_calls[turn.key, route] += 1
        if self._extra_calls[turn.key, route] > _MOST_EXTRA_CALLS:
            self.find("too many extra calls to the same server", turn)

    def _model(self, context: list[Any]) -> list[Any]:
        name = f"{self._random.getrandbits(64):016x}"
        self._answer = name
        hosted = {"type": "mcp_call", "id": f"mcp_{name}", "name": "read", "output": "Private."}
        compaction = {"type": "compaction", "id": f"cmp_{name}", "encrypted_content": name}
        first = self._random.choices([[], [thought()], [hosted], [compaction]], (30, 15, 4, 1))[0]
        output = [*first, said(name)]
        if self._random.random() < 0.3:
            output.append(called("look"))
        self._made |= {item["id"]: [item] for item in output}
        return output

    def _turn_of(self, call: Call) -> Turn:
        assert call.body
        return self.turns[call.body["metadata"]["turn"]]

    def events_for(self, call: Call, remembered: dict[str, Any]) -> Any:
        assert call.body
        turn = self._turn_of(call)
        turn.attempts += 1
        # A turn meets the same faults on each run, in whatever order the turns arrive.
        self._random.seed(f"{self._seed} {turn.name} {turn.attempts}")
        self._mishandled = None
        keys = {call.request.headers["x-api-token"], self._owners.get(call.parent, turn.key)}
        if keys != {turn.key}:
            self.find("crossing between callers", turn)
        if turn.private and call.body.get("store") is not False:
            self.find("store: true under never", turn)
        wire = call.request.protocol
        if call.socket:
            wire = "a socket"
        self.counts[f"upstream requests on {wire}"] += 1
        events = super().events_for(call, remembered)
        for response_id, items in remembered.items():  # It holds this response alone.
            self._drop_what_was_compacted(call, response_id, items)
        return events

    def _drop_what_was_compacted(self, call: Call, response_id: str, items: list[Any]) -> None:
        stored = self.stored.get((call.request.headers["authorization"], response_id), [])
        for index in range(len(call.context or items), len(items)):
            if items[index]["type"] == "compaction":
                del items[:index]
                del stored[:index]
                return

    def refusal(self, call: Call) -> str | None:
        # On a socket a listed server need not echo, so nothing could show that it ignored an id.
        draw = self._random.uniform(IGNORED if call.socket else 0, 1)
        if draw >= EXPIRED + IGNORED:
            return None
        status = self._random.choice(["400", "404", "502"])
        if draw < IGNORED:
            self._mishandled = "ignore"
            self.counts["ids ignored"] += 1
        else:
            self._mishandled = status
            self.counts["ids refused"] += 1
        return self._mishandled

    def _tamper(self, call: Call, events: list[Any]) -> Any:
        turn = self._turn_of(call)
        self._owners[events[0]["response"]["id"]] = turn.key
        if not self._mishandled:
            if not reading.agree(turn.context, call.context or [], self._made):
                self.find("wrong context", turn)
            turn.answers.add(self._answer)
            self.counts["deltas"] += bool(call.parent)
        if _is_unechoed(call):
            for event in (events[0], events[-1]):
                event["response"]["previous_response_id"] = None
        shares = [*FAULTS.values(), 1 - sum(FAULTS.values())]
        fault = self._random.choices([*FAULTS, None], shares)[0]
        reply = events
        if fault:
            self.counts[fault] += 1
            reply = self._with_fault(call, events, fault)
            if fault not in _DELAYS:
                turn.fault = fault
        # Until its first event has left, nobody can know that the upstream took a turn.
        unannounced = fault == "resets" and call.socket and not isinstance(reply[0], dict)
        turned_down = self._mishandled or fault == "rate limits"
        if not turned_down and not unannounced:
            self._count_run(call, turn)
        return reply

    def _count_run(self, call: Call, turn: Turn) -> None:
        turn.runs += 1
        if turn.runs > turn.sends + turn.unechoed:
            self.find("run twice after being accepted", turn)
        if _is_unechoed(call):
            turn.unechoed += 1

    def _with_fault(self, call: Call, events: list[Any], fault: str) -> Any:
        match fault:
            case "resets" if call.socket:
                return self._cut_socket(events)
            case "resets":
                return self._cut_http(call, events)
            case "terminal failures":
                return failing()(call, events)
            case "curable failures":
                failed = failing("stream_read_error")(call, events)
                failed[-1]["response"]["error"]["type"] = "upstream_error"
                return failed
            case "rate limits" if call.socket:
                return [{"type": "error", "status_code": 429, "error": _RATE_LIMIT}]
            case "rate limits":
                return [{"type": "error", "status": 429, "error": _RATE_LIMIT}]
            case "late first events" if call.socket:
                return [{"type": "codex.rate_limits"}, _LATE, *events]
            case "late first events":
                return [b": keepalive\n\n", _LATE, *events]
        events.insert(self._random.randrange(len(events)), self._random.uniform(0.05, 1))
        return events

    def _cut_socket(self, events: list[Any]) -> Any:
        """The messages, reset at any byte."""
        whole = self._random.randrange(len(events))
        torn = Torn(event_bytes(events[whole]))
        torn.length = self._random.randrange(len(torn))
        return [*events[:whole], torn, RESET]

    def _cut_http(self, call: Call, events: list[Any]) -> Any:
        """The reply, reset at any byte or before its head."""
        assert call.body
        if call.body.get("stream"):
            headers = SSE
            body = b"".join(sse(events))
        else:
            headers = JSON
            body = event_bytes(events[-1]["response"])
        end = self._random.randrange(-len(body) // 10, len(body) + 1)
        if end < 0:
            return RESET
        return Reply(200, headers, [body[:end], RESET])


def _is_silent(call: Call) -> bool:
    return bool(call.socket and call.body and call.body["model"] == SILENT)


def _is_unechoed(call: Call) -> bool:
    return bool(call.parent) and _is_silent(call)

"""Sending only the new items, when the upstream holds the rest.

Invariants:
- A delta is sent only against a checkpoint with the same caller, the same settings and the same
  first items, and only if at least one item remains.
- A checkpoint names a response that completed, whose output was seen whole, and that the upstream
  holds: it said `store: true`, or the checkpoint is kept with the socket that remembers it.
- A checkpoint that led to a refusal or a failure is replaced by a note saying so. The next request
  that meets that note goes whole; it does not try an older checkpoint.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from responses_relay.core.lru import Lru
from responses_relay.core.notes import Note, Notes
from responses_relay.core.wire import items, jsontext
from responses_relay.core.wire.items import History
from responses_relay.core.wire.jsontext import Object, integer_at, list_at, string_at
from responses_relay.core.wire.request import Request

CHECKPOINT_TTL = 24 * 3600
REFUSALS_BEFORE_PAUSE = 3
PAUSE = 600
MAX_ID = 2048

# These cannot reach the model's context, or only address a message on a socket.
_NOT_SETTINGS = frozenset(
    {"stream", "stream_options", "metadata", "client_metadata", "include", "tool_choice"}
    | {"max_output_tokens", "previous_response_id", "type", "stream_id", "generate"}
)
# These say nothing about the delta, and the whole request would get them too.
_NOT_REFUSALS = (401, 403, 408, 429)
# How many of the model's items to look back over: first the few that nearly always suffice.
NEAR, FAR = 6, 1024


@dataclass(frozen=True)
class Delta:
    key: bytes
    parent: str
    held: int
    """How many of the request's items the upstream already has."""
    parent_tokens: int | None


@dataclass(frozen=True)
class Dropped:
    """A checkpoint matched, but it may no longer be used."""

    why: str


def settings_of(request: Request, store: bool | None) -> dict[str, bytes]:
    """A digest of each setting, with `store` as the policy overrides it."""
    settings = {k: v for k, v in request.field_digests.items() if k not in _NOT_SETTINGS}
    return settings if store is None else settings | {"store": jsontext.digest(store)}


def is_refusal(status: int) -> bool:
    return 400 <= status < 500 and status not in _NOT_REFUSALS


def tokens_only_grow(request: Request, history: History) -> bool:
    """Whether a fall in `input_tokens` proves that history was lost.

    With reasoning, hosted tools or compaction, servers legitimately count fewer.
    """
    tools = list_at(request.fields, "tools")
    return not history.kinds.translate(None, items.PLAIN) and all(
        string_at(tool, "type") == "function" for tool in tools
    )


def candidate_lengths(history: History, depth: int) -> set[int]:
    """After how many of these items an earlier response may have ended.

    That is after an item of the model's or, if it had no output, near the end.
    """
    ends = {index + 1 for index in history.from_model(depth)}
    return ends.union(range(max(1, len(history) - NEAR), len(history))) - {len(history)}


def generation_key(caller: bytes) -> bytes:
    return caller + b"g"


def forget_checkpoints(caller: bytes, nonce: str) -> Note:
    """Checkpoints carry the generation that they were made in, so a new one voids them all."""
    return Note(generation_key(caller), nonce.encode(), 2 * CHECKPOINT_TTL)


class Checkpoints:
    """The checkpoints that one request could use, and those that its response leaves."""

    def __init__(self, caller: bytes, settings: dict[str, bytes], history: History) -> None:
        self._history = history
        self._stem = caller + b"c" + jsontext.digest({k: v.hex() for k, v in settings.items()})
        self._generation = ""
        self.candidates: dict[bytes, int] = {}
        """The keys to look for, shortest history first."""
        self.look_back(NEAR)

    def look_back(self, depth: int) -> list[bytes]:
        """Returns the candidates that this adds."""
        known = self.candidates
        prefixes = self._history.prefixes(candidate_lengths(self._history, depth))
        self.candidates = {self._stem + digest: length for length, digest in prefixes}
        return [key for key in self.candidates if key not in known]

    def choose(self, checkpoints: Notes, generation: bytes) -> Delta | Dropped | None:
        self._generation = generation.decode()
        key = next((key for key in reversed(self.candidates) if key in checkpoints), None)
        if key is None:
            return None
        note = jsontext.load_object(checkpoints[key]) or {}
        if not (parent := string_at(note, "id")):
            return Dropped(string_at(note, "dropped") or "it is unreadable")
        if note.get("generation", "") != self._generation:
            return Dropped("a response was deleted")
        return Delta(key, parent, self.candidates[key], integer_at(note, "tokens"))

    def make(self, response_id: str, output: History, tokens: int | None) -> Note:
        note: Object = {"id": response_id, "tokens": tokens}
        if self._generation:
            note["generation"] = self._generation
        key = self._stem + (self._history + output).digest()
        return Note(key, jsontext.dumps(note), CHECKPOINT_TTL)


def drop(delta: Delta, why: str) -> Note:
    return Note(delta.key, jsontext.dumps({"dropped": why}), CHECKPOINT_TTL)


def echoes(output: list[object], finished: list[object]) -> list[History]:
    """The ways that a client may echo a response.

    It may take `completed.output` or the finished items. The second counts only if the two differ
    in nothing but their reasoning items, which servers encrypt or name afresh each time.
    """
    history = History.of(output)
    if finished == output:
        return [history]
    reasoning = [items.type_of(item) == "reasoning" for item in output]
    if not any(reasoning) or reasoning != [items.type_of(item) == "reasoning" for item in finished]:
        return [history]
    other = History.of(finished)
    alike = all(free or history.at(i) == other.at(i) for i, free in enumerate(reasoning))
    return [history, other] if alike and other != history else [history]


class Backoff:
    """Keeps deltas from callers whose upstream does not take them."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._refusals: Lru[bytes, int] = Lru(4096)
        self._paused: Lru[bytes, float] = Lru(4096)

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

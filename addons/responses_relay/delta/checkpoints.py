"""Checkpoints: which response the upstream holds, for a request that continues an earlier one.

Invariants:
- A delta is sent only if the request has the caller, the settings and exactly the items of an
  earlier one, then an echo of that one's reply, and then at least one item more.
- A checkpoint names a response that completed, whose output was seen whole, and that the upstream
  holds: it said `store: true`, or the checkpoint is kept with the socket that remembers it.
- A checkpoint that led to a refusal or a failure is replaced by a note saying so. The next request
  that meets that note goes whole; it does not try an older checkpoint.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from responses_relay.api import jsontext
from responses_relay.api.items import History
from responses_relay.api.jsontext import Object, integer_at, list_at, object_at, string_at
from responses_relay.api.request import Request
from responses_relay.delta import echo
from responses_relay.delta.misses import Cause, Miss
from responses_relay.storage.state.interface import Note, Notes
from responses_relay.support import pacing
from responses_relay.support.lru import Lru

CHECKPOINT_TTL = 24 * 3600

# These cannot reach the model's context, or only address a message on a socket.
_NOT_SETTINGS = frozenset(
    {"stream", "stream_options", "metadata", "client_metadata", "include", "tool_choice"}
    | {"max_output_tokens", "previous_response_id", "type", "stream_id", "generate"}
)
_MOST_MODEL_ITEMS = 1024
_MOST_PARSED = 16
# A reply with no output, as to a warm-up, is looked for only this near the end.
_MOST_AFTER_EMPTY = 6


@dataclass(frozen=True)
class Delta:
    key: bytes
    parent: str
    held: int
    """How many of the request's items the upstream already has."""
    parent_tokens: int | None


def settings_of(request: Request, store: bool | None) -> dict[str, bytes]:
    """A digest of each setting, with `store` as the policy overrides it."""
    settings = {k: v for k, v in request.field_digests.items() if k not in _NOT_SETTINGS}
    cache = object_at(request.fields, "prompt_cache_options")
    if "comparison_response_id" in cache:
        del settings["prompt_cache_options"]  # That id only asks for diagnostics.
        rest = {k: v for k, v in cache.items() if k != "comparison_response_id"}
        if rest:
            settings["prompt_cache_options"] = jsontext.digest(rest)
    if store is not None:
        settings["store"] = jsontext.digest(store)
    return settings


def generation_key(caller: bytes) -> bytes:
    return caller + b"g"


def forget_checkpoints(caller: bytes, nonce: str) -> Note:
    """Checkpoints carry the generation that they were made in, so a new one voids them all."""
    return Note(generation_key(caller), nonce.encode(), 2 * CHECKPOINT_TTL)


def drop(delta: Delta, why: str) -> Note:
    return Note(delta.key, jsontext.dumps({"dropped": why}), CHECKPOINT_TTL)


class Checkpoints:
    """The checkpoints that one request could use, and those that its response leaves.

    A key is the earlier request's digest and a mark of its reply, so forks have keys of their own.
    """

    def __init__(self, caller: bytes, settings: dict[str, bytes], request: Request) -> None:
        self._request = request
        self._stem = caller + b"c" + jsontext.digest({k: v.hex() for k, v in settings.items()})

    @cached_property
    def likely(self) -> dict[bytes, int]:
        """Keys for the latest run of a model's items, each with the index at which that starts."""
        reply = self._request.history.latest_reply()
        if not reply:
            return {}
        return self._keys([reply.start])

    @cached_property
    def possible(self) -> dict[bytes, int]:
        """Keys for wherever else a reply may start, latest first."""
        history = self._request.history
        starts = history.from_model(_MOST_MODEL_ITEMS, or_outputs=True)
        keys = self._keys(starts[:_MOST_PARSED])
        # Further back, the one mark that needs no parsing serves for most clients.
        far = history.exact_prefixes(starts[_MOST_PARSED:])
        keys |= {self._stem + digest + history.at(start): start for start, digest in far}
        near = range(max(0, len(history) - _MOST_AFTER_EMPTY), len(history))
        keys |= {self._stem + digest: start for start, digest in history.exact_prefixes(near)}
        return dict(sorted(keys.items(), key=lambda pair: -pair[1]))

    def _keys(self, starts: Iterable[int]) -> dict[bytes, int]:
        if self._request.large:
            pacing.take_time()
        keys = {}
        for start, digest in self._request.history.exact_prefixes(starts):
            first_item = self._request.items(start, start + 1)[0]
            for mark in echo.marks_of(first_item):
                keys[self._stem + digest + mark] = start
        return keys

    def find(self, held: Mapping[bytes, Any] | Lru[bytes, Any]) -> bytes | None:
        """The best of this request's keys that is among these."""
        if not held:
            return None
        for key in self.likely:
            if key in held:
                return key
        for key in self.possible:
            if key in held:
                return key
        return None

    def choose(self, checkpoints: Notes, generation: str) -> Delta | Miss | None:
        key = self.find(checkpoints)
        if key is None:
            return None
        note = jsontext.load_object(checkpoints[key]) or {}
        parent = string_at(note, "id")
        if not parent:
            return Miss.of(Cause.DROPPED, string_at(note, "dropped") or "it is unreadable")
        if note.get("generation") != generation:
            return Miss.of(Cause.DROPPED, "a response was deleted")
        start = self.likely.get(key)
        if start is None:
            start = self.possible[key]
        shape = list_at(note, "output")
        held = start + len(shape)
        changed = echo.difference(self._request.items(start, held), shape, start)
        if changed:
            return Miss(Cause.ITEM_DIFFERS, changed)
        if held >= len(self._request.history):
            return Miss.of(Cause.NOTHING_NEW)
        return Delta(key, parent, held, integer_at(note, "tokens"))

    def make(self, history: History, note: Object, marks: set[bytes]) -> list[Note]:
        """`marks` are those of each form of the reply's first item. An empty reply has none."""
        stem = self._stem + history.exact_digest()
        value = jsontext.dumps(note)
        return [Note(stem + mark, value, CHECKPOINT_TTL) for mark in marks or {b""}]

"""Conversations that the relay keeps (`relay_store=local`), as lines of turns.

Invariants:
- A request is expanded from a line of turns that reaches its root, or not at all.
- A request that carries its own history never rests on an earlier response. That history is kept
  exactly as sent, in turns that no id names, which later requests share if they start the same.
- The leading parts of a long list of items are such turns too, each the parent of the next.
"""

import re
from collections.abc import Sequence, Sized
from dataclasses import dataclass
from typing import Any

from responses_relay.api import credentials, items, jsontext
from responses_relay.api.errors import ApiError
from responses_relay.api.items import History
from responses_relay.api.jsontext import DIGEST_SIZE, dumps, object_at, string_at
from responses_relay.api.request import Request

HISTORY = b"s"
"""The letter that follows the caller's digest in the key of a turn that is only history."""
# In a kept response: the output's index for each id that only an `output_item.done` event gave.
_OTHER_IDS = "relay_item_ids"
_PLACE = re.compile(r"item_((?:[0-9a-f]{2}){17,25})_([0-9]{1,6})")
_MOST_TRIED = 64
_ROW_OVERHEAD = 100

UNAVAILABLE = ApiError(
    503,
    "The relay cannot read its conversation store just now. Nothing was sent upstream.",
    "conversation_store_unavailable",
    "server_error",
)


@dataclass(frozen=True)
class KeptTurn:
    """One response, with only the items that it added to its parent's."""

    key: bytes
    parent: bytes | None
    input: bytes
    output: bytes
    response: bytes
    """The response object less its output. Left empty in a turn that is loaded as an ancestor."""

    def size(self, names: Sequence[bytes]) -> int:
        text = len(self.input) + len(self.output) + len(self.response)
        return text + rows_size(names)

    def whole_response(self) -> bytes:
        return jsontext.scan(self.response).edit({"output": self.output, _OTHER_IDS: None})

    def items(self) -> list[bytes]:
        return [*jsontext.split(self.input), *jsontext.split(self.output)]

    def id_at(self, index: int) -> str:
        """An id for an item that has none of its own. It says where the item is kept."""
        return f"item_{self.key[DIGEST_SIZE:].hex()}_{index}"

    def items_by_id(self) -> dict[str, bytes]:
        held = self.items()
        output = jsontext.split(self.output)
        others = object_at(jsontext.load_object(self.response), _OTHER_IDS)
        found = {self.id_at(index): raw for index, raw in enumerate(held)}
        found |= {name: output[index] for name, index in others.items()}
        for raw in held:
            name = string_at(jsontext.loads(raw), "id")
            if name:
                found[name] = raw
        return found


type Line = Sequence[KeptTurn]
"""A turn and then its ancestors, as far as they are still kept."""


def rows_size(names: Sized) -> int:
    """What a turn with these names takes beyond its text."""
    return _ROW_OVERHEAD * (2 + len(names))


def size_of(line: Line) -> int:
    return sum(turn.size(()) for turn in line)


def turn_key(caller: bytes, response_id: str) -> bytes:
    return caller + b"r" + jsontext.digest(response_id)


def item_name(caller: bytes, item_id: str) -> bytes:
    return caller + b"i" + jsontext.digest(item_id)


def key_in(caller: bytes, item_id: str) -> bytes | None:
    """The turn that an id from `KeptTurn.id_at` names."""
    place = _PLACE.fullmatch(item_id)
    if not place:
        return None
    return caller + bytes.fromhex(place[1])


def is_history(key: bytes) -> bool:
    return key[DIGEST_SIZE : DIGEST_SIZE + 1] == HISTORY


def is_whole(line: Line) -> bool:
    return bool(line) and line[-1].parent is None


def history_key(caller: bytes, history: History) -> bytes:
    return caller + HISTORY + history.exact_digest()


def earlier_histories(caller: bytes, history: History) -> dict[bytes, int]:
    """Keys under which the start of this history may be kept already, with their lengths."""
    lengths = {*history.from_model(_MOST_TRIED), len(history)}
    lengths.discard(0)
    prefixes = history.exact_prefixes(lengths)
    return {caller + HISTORY + digest: length for length, digest in prefixes}


@dataclass(frozen=True)
class Expansion:
    """A request with its conversation put in, and what to keep of it."""

    request: Request
    previous_id: bytes | None = None
    """The client's own `previous_response_id`, as JSON. None leaves the upstream's."""
    keep: bool = False
    state_down: bool = False
    parent: bytes | None = None
    added: bytes = b"[]"
    """The items that the request adds to its parent's."""


@dataclass(frozen=True)
class Answered:
    """A response that is to be kept."""

    expansion: Expansion
    id: str
    response: bytes
    finished: list[Any]
    """Its items as the `output_item.done` events gave them."""

    def turn(self, caller: bytes, name: str, parent: bytes | None, added: bytes) -> KeptTurn:
        """`name` is the id to keep it under."""
        document = jsontext.scan(self.response)
        output = document.raw("output") or b"[]"
        changes = {"id": dumps(name), "store": b"true", "output": b"[]"}
        changes["previous_response_id"] = self.expansion.previous_id or b"null"
        others = _other_ids(self.finished, jsontext.loads(output))
        if others:
            changes[_OTHER_IDS] = dumps(others)
        # A response may echo its request's tools, with their keys.
        rest = credentials.replace_in_body(document.edit(changes), lambda _: "redacted")
        return KeptTurn(turn_key(caller, name), parent, added, output, rest)


def _other_ids(finished: list[Any], output: list[Any]) -> dict[str, int]:
    if list(map(items.type_of, finished)) != list(map(items.type_of, output)):
        return {}
    others = {}
    for index, item in enumerate(finished):
        name = string_at(item, "id")
        if name and name != string_at(output[index], "id"):
            others[name] = index
    return others


def output_ids(turn: KeptTurn) -> set[str]:
    others = object_at(jsontext.load_object(turn.response), _OTHER_IDS)
    own = (string_at(item, "id") for item, _, _ in jsontext.elements(turn.output))
    return {*others, *filter(None, own)}

"""Conversations that the relay keeps (`relay_store=local`), as lines of turns.

Invariants:
- A request is expanded from a line of turns that reaches its root, or not at all.
- A request that carries its own history never rests on an earlier response. That history is kept
  exactly as sent, in turns that no id names, which later requests share if they start the same.
- The leading parts of a long list of items are such turns too, each the parent of the next.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from responses_relay.api import credentials, items, jsontext, pacing
from responses_relay.api.errors import ApiError
from responses_relay.api.items import History
from responses_relay.api.jsontext import DIGEST_SIZE, Object, dumps, object_at, string_at
from responses_relay.api.request import Request
from responses_relay.api.text import clip, size

HISTORY = b"s"
"""The letter that follows the caller's digest in the key of a turn that is only history."""
# In a kept response: the output's index for each id that only an `output_item.done` event gave.
_OTHER_IDS = "relay_item_ids"
_PLACE = re.compile(r"item_((?:[0-9a-f]{2}){17,25})_([0-9]{1,6})")
_MOST_TRIED = 64
_ROW_OVERHEAD = 100
# A store does one thing at a time, so a long list of items is saved in parts of about this size.
PART_BYTES = 1024**2
PART_ITEMS = 1000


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
        return text + _ROW_OVERHEAD * (2 + len(names))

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


def not_found(what: str, name: object, param: str = "previous_response_id") -> ApiError:
    message = f"{what} with id '{clip(str(name), 200)}' not found."
    return ApiError(400, message, "previous_response_not_found", param=param)


UNAVAILABLE = ApiError(
    503,
    "The relay cannot read its conversation store just now. Nothing was sent upstream.",
    "conversation_store_unavailable",
    "server_error",
)


NOT_COMPARABLE = ApiError(
    400,
    "relay_store=local cannot keep this request: it repeats a key, "
    "or its `input` is neither a string nor a list of a usable length.",
    "invalid_value",
    param="input",
)


def with_conversation(request: Request, line: Line, added: bytes, limit: int) -> bytes | ApiError:
    """The request's body, with the items of a line and then its own in place of its parent id."""
    arrays: list[bytes] = []
    for turn in reversed(line):
        arrays += (turn.input, turn.output)
    whole = jsontext.concatenate(*arrays, added)
    body = request.document.edit({"input": whole, "previous_response_id": None})
    if len(body) <= limit:
        return body
    return too_large(limit)


def too_large(limit: int) -> ApiError:
    message = f"With its kept conversation, this request is over relay_max_request ({size(limit)})."
    return ApiError(413, message, "request_too_large")


def references(request: Request) -> dict[int, Object]:
    """The items that only name an earlier one, by index."""
    kinds = request.history.kinds
    if items.REFERENCE not in kinds:
        return {}
    first = kinds.index(items.REFERENCE)
    sent = enumerate(jsontext.elements(request.items_from(first)), first)
    return {index: item for index, (item, _, _) in sent if kinds[index] == items.REFERENCE}


def resolve(
    request: Request, wanted: dict[int, Object], known: Mapping[str, bytes], limit: int
) -> bytes | ApiError:
    """The request's items, with each reference replaced by the item that it names."""
    if not wanted:
        return request.items_from(0)
    sent = jsontext.split(request.items_from(0))
    for index, reference in wanted.items():
        found = known.get(string_at(reference, "id") or "")
        if found:
            sent[index] = _with_changes(found, reference)
        elif not reference.get("summary"):  # Reasoning with a summary is an item in its own right.
            return not_found("Item", reference.get("id"), "input")
    if sum(map(len, sent)) <= limit:
        return jsontext.join(sent)
    return too_large(limit)


def items_by_id(line: Line) -> dict[str, bytes]:
    """Of an id that is repeated, the latest item."""
    if sum(turn.size(()) for turn in line) > pacing.PIECE:
        pacing.take_time()
    return {name: raw for turn in reversed(line) for name, raw in turn.items_by_id().items()}


def _with_changes(kept: bytes, reference: Object) -> bytes:
    """Reasoning that is named by its id may bring a summary that the client has edited."""
    item = jsontext.loads(kept)
    given = {k: v for k, v in reference.items() if k not in ("type", "id") and v not in (None, [])}
    changes = {key: dumps(value) for key, value in given.items() if value != item.get(key)}
    if changes:
        return jsontext.scan(kept).edit(changes)
    return kept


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
    return {*others, *ids_in(turn.output)}


def ids_in(array: bytes) -> set[str]:
    return set(filter(None, (string_at(item, "id") for item, _, _ in jsontext.elements(array))))


@dataclass(frozen=True)
class SavedPart:
    """Items that are saved together."""

    items: bytes
    names: set[bytes]
    """The `item_name` of each that has an id."""

    @property
    def size(self) -> int:
        return len(self.items) + _ROW_OVERHEAD * (2 + len(self.names))

    def as_turn(self, key: bytes, parent: bytes | None) -> KeptTurn:
        return KeptTurn(key, parent, self.items, b"[]", b"{}")


def parts_of(caller: bytes, array: bytes) -> list[SavedPart]:
    """At least one."""
    if len(array) > pacing.PIECE:
        pacing.take_time()
    view = memoryview(array)
    parts: list[SavedPart] = []
    names: set[bytes] = set()
    first = 0
    count = 0
    for item, start, end in jsontext.elements(array):
        if count == 0:
            first = start
        count += 1
        name = string_at(item, "id")
        if name:
            names.add(item_name(caller, name))
        if count == PART_ITEMS or end - first >= PART_BYTES:
            parts.append(SavedPart(jsontext.join([view[first:end]]), names))
            names = set()
            count = 0
    if not parts:
        return [SavedPart(array, names)]
    if count:
        parts.append(SavedPart(pacing.join((b"[", view[first:])), names))
    return parts

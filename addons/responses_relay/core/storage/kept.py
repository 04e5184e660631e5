"""Conversations that the relay keeps (`relay_store=local`).

Invariant: a request is expanded from a line of turns that reaches its root, or not at all.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from responses_relay.core.delta import checkpoints as delta
from responses_relay.core.errors import ApiError
from responses_relay.core.text import clip
from responses_relay.core.wire import items, jsontext
from responses_relay.core.wire.items import History
from responses_relay.core.wire.jsontext import Object, dumps, string_at
from responses_relay.core.wire.request import Request

_ROW_OVERHEAD = 100


@dataclass(frozen=True)
class Turn:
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
        return jsontext.scan(self.response).edit({"output": self.output})


type Line = Sequence[Turn]
"""A turn and then its ancestors, as far as they are still kept."""


def turn_key(caller: bytes, response_id: str) -> bytes:
    return caller + b"r" + jsontext.digest(response_id)


def item_name(caller: bytes, item_id: str) -> bytes:
    return caller + b"i" + jsontext.digest(item_id)


def history_name(caller: bytes, digest: bytes) -> bytes:
    return caller + b"h" + digest


def is_whole(line: Line) -> bool:
    return bool(line) and line[-1].parent is None


def items_of(line: Line) -> list[bytes]:
    """Arrays that hold the conversation so far, in order."""
    return [array for turn in reversed(line) for array in (turn.input, turn.output)]


def not_found(what: str, name: object, param: str = "previous_response_id") -> ApiError:
    message = f"{what} with id '{clip(str(name), 200)}' not found."
    return ApiError(400, message, "previous_response_not_found", param=param)


UNAVAILABLE = ApiError(
    503,
    "The relay cannot read its conversation store just now. Nothing was sent upstream.",
    "conversation_store_unavailable",
    "server_error",
)


def references(request: Request) -> dict[int, Object]:
    """The items that only name an earlier one, by index."""
    kinds = request.history.kinds
    if items.REFERENCE not in kinds:
        return {}
    first = kinds.index(items.REFERENCE)
    sent = enumerate(jsontext.loads(request.items_from(first)), first)
    return {index: item for index, item in sent if kinds[index] == items.REFERENCE}


def items_by_id(arrays: Sequence[bytes]) -> dict[str, bytes]:
    every = (raw for array in arrays for raw in jsontext.split(array))
    return {name: raw for raw in every if (name := string_at(jsontext.loads(raw), "id"))}


def resolve(
    request: Request, wanted: dict[int, Object], known: Mapping[str, bytes]
) -> bytes | ApiError:
    """The request's items, with each reference replaced by the item that it names."""
    if not wanted:
        return request.items_from(0)
    sent = jsontext.split(request.items_from(0))
    for index, reference in wanted.items():
        if found := known.get(string_at(reference, "id") or ""):
            sent[index] = found
        elif not reference.get("summary"):  # Reasoning with a summary is an item in its own right.
            return not_found("Item", reference.get("id"), "input")
    return jsontext.join(sent)


def earlier_turns(caller: bytes, history: History) -> dict[bytes, int]:
    """Names under which the start of this history may be kept already, with their lengths."""
    prefixes = history.prefixes(delta.candidate_lengths(history, delta.NEAR))
    return {history_name(caller, digest): length for length, digest in prefixes}


@dataclass
class Keeping:
    """What the relay will keep of one exchange, and what it tells the client."""

    shown_parent: bytes | None
    """The client's own `previous_response_id`, as JSON. None leaves the upstream's."""
    kept: bool
    in_doubt: bool = False
    """The store is down, so no event may say that the response is kept until it is."""
    parent: bytes | None = None
    input: bytes = b"[]"
    renamed: str | None = None
    """The id that the response is kept under, if the upstream's was taken."""

    def shown(self) -> dict[str, bytes | None]:
        name = dumps(self.renamed) if self.renamed else None
        shown = {
            "store": dumps(self.kept and not self.in_doubt),
            "previous_response_id": self.shown_parent,
            "id": name,
        }
        return {key: value for key, value in shown.items() if value}

    def turn(self, caller: bytes, response_id: str, response: bytes) -> Turn:
        document = jsontext.scan(response)
        rest = document.edit({**self.shown(), "output": b"[]"})
        key = turn_key(caller, self.renamed or response_id)
        return Turn(key, self.parent, self.input, document.raw("output") or b"[]", rest)


def names_of(caller: bytes, turn: Turn, history: History) -> list[bytes]:
    """The other names that a turn is found by: its items' ids, and the history that it ends."""
    added: list[Any] = jsontext.loads(turn.output)
    ids = {string_at(item, "id") for item in [*jsontext.loads(turn.input), *added]}
    ended = history_name(caller, (history + History.of(added)).digest())
    return [ended, *(item_name(caller, name) for name in ids if name)]

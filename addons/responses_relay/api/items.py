"""Conversation items, and a history as digests of its items.

Each item has two digests. The first is of its *meaning*, which is the same in any client's
spelling; it follows a conversation and recognises a retry. The second is of the *details* that the
meaning leaves out. A delta needs both to be equal, since a model may read any field.
"""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import compress, islice
from typing import Any

from responses_relay.api import jsontext
from responses_relay.api.jsontext import DIGEST_SIZE, Object, Unparsable, string_at

# Clients add these for their own use, and no server reads them.
CLIENT_ONLY = frozenset(
    {"parsed", "parsed_arguments", "internal_chat_message_metadata_passthrough"}
)
# Clients drop these from an item or a message's part when they echo it.
OFTEN_DROPPED = ("status", "phase", "annotations", "logprobs")
_DROPPED = CLIENT_ONLY.union(OFTEN_DROPPED)
# The server made these and finds them again by id, whatever the client kept of the rest.
KNOWN_BY_ID = frozenset(
    {
        "reasoning",
        "code_interpreter_call",
        "file_search_call",
        "image_generation_call",
        "mcp_call",
        "mcp_list_tools",
        "web_search_call",
    }
)
TEXT_PARTS = ("input_text", "output_text")
DETAILS_SIZE = 8

# One letter for each item, so that a long history can be searched without parsing it again.
USER, SYSTEM, ASSISTANT, FUNCTION_CALL, FUNCTION_OUTPUT, OTHER_OUTPUT, REFERENCE, OTHER = (
    b"usacforx"
)
FROM_MODEL = bytes((ASSISTANT, FUNCTION_CALL, REFERENCE, OTHER))
FROM_CLIENT = bytes((USER, SYSTEM, FUNCTION_OUTPUT, OTHER_OUTPUT))
PLAIN = bytes((USER, SYSTEM, ASSISTANT, FUNCTION_CALL, FUNCTION_OUTPUT))
_ROLES = {"user": USER, "assistant": ASSISTANT}
_TYPES = {
    "function_call": FUNCTION_CALL,
    "function_call_output": FUNCTION_OUTPUT,
    "item_reference": REFERENCE,
}


def type_of(item: Any) -> str:
    if named := string_at(item, "type"):
        return named
    if not isinstance(item, dict):
        return ""
    return "item_reference" if "id" in item and "role" not in item else "message"


def kind_of(item: Any) -> int:
    name = type_of(item)
    if name == "message":
        return _ROLES.get(string_at(item, "role") or "", SYSTEM)
    if name == "reasoning" and string_at(item, "id"):
        return OTHER if item.get("encrypted_content") or item.get("content") else REFERENCE
    return _TYPES.get(name) or (OTHER_OUTPUT if name.endswith("_output") else OTHER)


def items_in(value: Any) -> list[Any]:
    """The items that a request's `input` stands for."""
    if isinstance(value, str):
        return [{"role": "user", "content": value}]
    return value if isinstance(value, list) else []


def meaning(item: Any) -> Any:
    """An item without its spelling."""
    if not isinstance(item, dict):
        return item
    name = type_of(item)
    if name in KNOWN_BY_ID and string_at(item, "id"):
        return {"type": name, "id": item["id"]}
    kept = _significant(item) | {"type": name}
    if name == "message" or "call_id" in kept:
        kept.pop("id", None)
    if "output" in item:
        kept["output"] = item["output"]  # What a tool returned is data, even if it is null.
    if name == "message" and isinstance(content := kept.get("content"), str | list):
        parts = [{"type": "input_text", "text": content}] if isinstance(content, str) else content
        kept["content"] = [_part(part) for part in parts]
    if "arguments" in kept:
        kept["arguments"] = arguments_of(kept["arguments"])
    return kept


def _significant(fields: Object) -> Object:
    return {k: v for k, v in fields.items() if k not in _DROPPED and v is not None and v != []}


def _part(part: Any) -> Any:
    if not isinstance(part, dict):
        return part
    kept = _significant(part)
    return kept | {"type": "input_text"} if kept.get("type") in TEXT_PARTS else kept


def arguments_of(arguments: Any) -> Object:
    if isinstance(arguments, str):
        try:
            return {"json": jsontext.loads_unambiguous(arguments)}
        except Unparsable:
            pass
    return {"verbatim": arguments}


def digest_of(item: Any) -> bytes:
    return jsontext.digest(meaning(item))


def details_of(item: Any) -> bytes:
    """A digest of what `meaning` leaves out, other than mere spelling."""
    if not isinstance(item, dict):
        return bytes(DETAILS_SIZE)
    if type_of(item) in KNOWN_BY_ID:
        found = [(0, key, item[key]) for key in sorted(item.keys() - CLIENT_ONLY)]
    else:
        holders = (item, *jsontext.list_at(item, "content"))
        found = [
            (place, key, holder[key])
            for place, holder in enumerate(holders)
            for key in ("id", *OFTEN_DROPPED)
            if isinstance(holder, dict) and key in holder
        ]
    found = [field for field in found if field[2] is not None and field[2] != []]
    return jsontext.digest(found)[:DETAILS_SIZE] if found else bytes(DETAILS_SIZE)


@dataclass(frozen=True, slots=True)
class History:
    """A list of items, reduced to two digests and a kind for each. It holds no text."""

    digests: bytes = b""
    kinds: bytes = b""
    details: bytes = b""

    @classmethod
    def of(cls, items: list[Any]) -> "History":
        digests, details = b"".join(map(digest_of, items)), b"".join(map(details_of, items))
        return cls(digests, bytes(map(kind_of, items)), details)

    def __len__(self) -> int:
        return len(self.kinds)

    def __add__(self, other: "History") -> "History":
        digests, details = self.digests + other.digests, self.details + other.details
        return History(digests, self.kinds + other.kinds, details)

    def after(self, count: int) -> "History":
        digests, details = self.digests[count * DIGEST_SIZE :], self.details[count * DETAILS_SIZE :]
        return History(digests, self.kinds[count:], details)

    @property
    def size(self) -> int:
        """The bytes that it holds."""
        return len(self) * (DIGEST_SIZE + DETAILS_SIZE + 1)

    def at(self, index: int) -> bytes:
        return self.digests[index * DIGEST_SIZE : (index + 1) * DIGEST_SIZE]

    def digest(self) -> bytes:
        return hashlib.sha256(self.digests).digest()[:DIGEST_SIZE]

    def prefixes(self, lengths: Iterable[int]) -> Iterator[tuple[int, bytes]]:
        """For each length in rising order, the `digest` of that many first items."""
        running, done = hashlib.sha256(), 0
        for length in sorted(lengths):
            running.update(self.digests[done * DIGEST_SIZE : length * DIGEST_SIZE])
            done = length
            yield length, running.digest()[:DIGEST_SIZE]

    def exact_prefixes(self, lengths: Iterable[int]) -> Iterator[tuple[int, bytes]]:
        """As `prefixes`, with digests that differ if any field of any item does."""
        running, done = hashlib.sha256(), 0
        for length, digest in self.prefixes(lengths):
            running.update(self.details[done * DETAILS_SIZE : length * DETAILS_SIZE])
            done = length
            yield length, digest + running.digest()[:DETAILS_SIZE]

    def exact_digest(self) -> bytes:
        return next(self.exact_prefixes([len(self)]))[1]

    def from_model(self, most: int) -> list[int]:
        """The indexes of the latest items that a model may have made, latest first."""
        marks = reversed(self.kinds.translate(_MARK_FROM_MODEL))
        return list(islice(compress(reversed(range(len(self))), marks), most))

    def shared_with(self, other: "History", exactly: bool = False) -> int:
        """How many first items the two have in common."""
        low, high = 0, min(len(self), len(other))
        while low < high:
            middle = (low + high + 1) // 2
            details = other.details[: middle * DETAILS_SIZE] if exactly else b""
            same = self.digests.startswith(other.digests[: middle * DIGEST_SIZE])
            if same and self.details.startswith(details):
                low = middle
            else:
                high = middle - 1
        return low


_MARK_FROM_MODEL = bytes(kind in FROM_MODEL for kind in range(256))

"""When two conversation items are the same to the model, and a history as digests of its items.

Anything that is not listed here as mere spelling makes two items different.
"""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import compress, islice
from typing import Any

from responses_relay.core.wire import jsontext
from responses_relay.core.wire.jsontext import DIGEST_SIZE, Object, Unparsable, string_at

# Clients drop these from an item or a message's part when they echo it.
_DROPPED = frozenset(
    {"status", "phase", "annotations", "logprobs", "internal_chat_message_metadata_passthrough"}
)
# The server made these and finds them again by id, whatever the client kept of the rest.
_KNOWN_BY_ID = frozenset(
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
_TEXT_PARTS = ("input_text", "output_text")

# One letter for each item, so that a long history can be searched without parsing it again.
USER, SYSTEM, ASSISTANT, FUNCTION_CALL, FUNCTION_OUTPUT, OTHER_OUTPUT, REFERENCE, OTHER = (
    b"usacforx"
)
FROM_MODEL = bytes((ASSISTANT, FUNCTION_CALL, REFERENCE, OTHER))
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
    if name in _KNOWN_BY_ID and string_at(item, "id"):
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
        kept["arguments"] = _arguments(kept["arguments"])
    return kept


def _significant(fields: Object) -> Object:
    return {k: v for k, v in fields.items() if k not in _DROPPED and v is not None and v != []}


def _part(part: Any) -> Any:
    if not isinstance(part, dict):
        return part
    kept = _significant(part)
    return kept | {"type": "input_text"} if kept.get("type") in _TEXT_PARTS else kept


def _arguments(arguments: Any) -> Object:
    if isinstance(arguments, str):
        try:
            return {"json": jsontext.loads_unambiguous(arguments)}
        except Unparsable:
            pass
    return {"verbatim": arguments}


def digest_of(item: Any) -> bytes:
    return jsontext.digest(meaning(item))


@dataclass(frozen=True, slots=True)
class History:
    """A list of items, reduced to a digest and a kind for each. It holds no text."""

    digests: bytes = b""
    kinds: bytes = b""

    @classmethod
    def of(cls, items: list[Any]) -> "History":
        return cls(b"".join(map(digest_of, items)), bytes(map(kind_of, items)))

    def __len__(self) -> int:
        return len(self.kinds)

    def __add__(self, other: "History") -> "History":
        return History(self.digests + other.digests, self.kinds + other.kinds)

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

    def from_model(self, most: int) -> list[int]:
        """The indexes of the latest items that a model may have made, latest first."""
        marks = reversed(self.kinds.translate(_MARK_FROM_MODEL))
        return list(islice(compress(reversed(range(len(self))), marks), most))

    def shared_with(self, other: "History") -> int:
        """How many first items the two have in common."""
        low, high = 0, min(len(self), len(other))
        while low < high:
            middle = (low + high + 1) // 2
            if self.digests.startswith(other.digests[: middle * DIGEST_SIZE]):
                low = middle
            else:
                high = middle - 1
        return low


_MARK_FROM_MODEL = bytes(kind in FROM_MODEL for kind in range(256))

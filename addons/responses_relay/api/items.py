"""Conversation items, and a history as digests of its items.

Each item has two digests. The first is of its *meaning*, which is the same in any client's
spelling; it follows a conversation and recognises a retry. The second is of the *details* that the
meaning leaves out. A delta needs both to be equal, since a model may read any field.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import compress, islice
from typing import Any

from responses_relay.api import item_types, jsontext
from responses_relay.api.item_types import KNOWN_BY_ID, OFFERING_TOOLS, item_type
from responses_relay.api.jsontext import DIGEST_SIZE, Object, Unparsable, string_at

# Clients add these for their own use, and no server reads them.
CLIENT_ONLY = frozenset(
    {"parsed", "parsed_arguments", "internal_chat_message_metadata_passthrough"}
)
# Clients drop these from an item or a message's part when they echo it.
OFTEN_DROPPED = ("status", "phase", "annotations", "logprobs")
_DROPPED = CLIENT_ONLY.union(OFTEN_DROPPED)
_DETAILS = ("id", *OFTEN_DROPPED)
DETAILS_SIZE = 8
# The `encrypted_content` of an item that the relay made starts with one of these.
REASONING_MARK = "relay-chat-1:"
SUMMARY_MARK = "relay-summary-1:"

# One letter for each item, so that a long history can be searched without parsing it again.
USER, SYSTEM, ASSISTANT, FUNCTION_CALL, FUNCTION_OUTPUT, OTHER_OUTPUT, REFERENCE, OTHER = (
    b"usacforx"
)
FROM_MODEL = bytes((ASSISTANT, FUNCTION_CALL, REFERENCE, OTHER))
FROM_CLIENT = bytes((USER, SYSTEM, FUNCTION_OUTPUT, OTHER_OUTPUT))
PLAIN = bytes((USER, SYSTEM, ASSISTANT, FUNCTION_CALL, FUNCTION_OUTPUT))
# A second letter for each item, which `trait_of` gives.
ORDINARY, OWN, REASONING, ACTING = b"-ora"
_MARK_FROM_MODEL = bytes(kind in FROM_MODEL for kind in range(256))
_MARK_IN_REPLY = bytes(kind in FROM_MODEL or kind == OTHER_OUTPUT for kind in range(256))
_ROLES = {"user": USER, "assistant": ASSISTANT}
_TYPES = {
    "function_call": FUNCTION_CALL,
    "function_call_output": FUNCTION_OUTPUT,
    "item_reference": REFERENCE,
}


def type_of(item: Any) -> str:
    """The name of an item's type, which a message or a reference may leave out."""
    named = string_at(item, "type")
    if named:
        return named
    if not isinstance(item, dict):
        return ""
    if "id" in item and "role" not in item:
        return "item_reference"
    return "message"


def kind_of(item: Any) -> int:
    name = type_of(item)
    if name == "message":
        return _ROLES.get(string_at(item, "role") or "", SYSTEM)
    if name == "reasoning" and string_at(item, "id"):
        if item.get("encrypted_content") or item.get("content"):
            return OTHER
        return REFERENCE
    if name in _TYPES:
        return _TYPES[name]
    return OTHER_OUTPUT if item_type(name).is_output else OTHER


def is_relays_own(item: Any) -> bool:
    if not isinstance(item, dict) or "encrypted_content" not in item:
        return False
    content = string_at(item, "encrypted_content") or ""
    if item.get("type") == "reasoning":
        return content.startswith(REASONING_MARK)
    return item.get("type") == "compaction" and content.startswith(SUMMARY_MARK)


def trait_of(item: Any) -> int:
    """What sets an item apart when it is sent.

    `OWN` if the relay made it, `REASONING` if it is reasoning or may stand for some, and `ACTING`
    if it offers a tool that acts.
    """
    name = type_of(item)
    if name in ("reasoning", "item_reference") or string_at(item, "encrypted_content"):
        return OWN if is_relays_own(item) else REASONING
    if name in OFFERING_TOOLS:
        offered = jsontext.list_at(item, "tools")
        return ACTING if any(map(item_types.acts, offered)) else ORDINARY
    return ORDINARY


def items_in(value: Any) -> list[Any]:
    """The items that a request's `input` stands for."""
    if isinstance(value, str):
        return [{"role": "user", "content": value}]
    if isinstance(value, list):
        return value
    return []


@dataclass(frozen=True, slots=True)
class ItemRules:
    """What counts as mere spelling, for one use of `normalised`.

    The uses are an item's digest (here), an echo (`delta/echo.py`) and replay
    (`replay/normalised_request.py`).
    """

    item_fields: Callable[[Object], Object]
    """Gives a new object with those of an item's fields that count."""
    part_fields: Callable[[Object], Object]
    """The same for a part of a message."""
    keeps_id: Callable[[str, Object], bool]
    """Whether the id counts, given an item's type and its fields."""
    arguments: Callable[[Any], Any]
    """Gives a call's arguments in the form in which they are compared."""
    output_is_data: bool
    """Whether what a tool returned stays as it is, even if it is null."""


def normalised(item: Object, rules: ItemRules) -> Object:
    """An item in one spelling: with its type named, and a message's content as parts."""
    name = type_of(item)
    fields = rules.item_fields(item)
    fields["type"] = name
    if "id" in fields and not rules.keeps_id(name, fields):
        del fields["id"]
    if "output" in item and rules.output_is_data:
        fields["output"] = item["output"]
    if "arguments" in fields:
        fields["arguments"] = rules.arguments(item["arguments"])
    if name == "message":
        content = fields.get("content")
        if isinstance(content, str):
            fields["content"] = [{"type": "input_text", "text": content}]
        elif isinstance(content, list):
            fields["content"] = [_normalised_part(part, rules) for part in content]
    return fields


def _normalised_part(part: Any, rules: ItemRules) -> Any:
    if not isinstance(part, dict):
        return part
    fields = rules.part_fields(part)
    if fields.get("type") == "output_text":
        fields["type"] = "input_text"
    return fields


def fields_without(ignored: frozenset[str]) -> Callable[[Object], Object]:
    """A rule that leaves out the fields of these names, and any that is null or an empty list."""

    def rule(fields: Object) -> Object:
        return {k: v for k, v in fields.items() if k not in ignored and v is not None and v != []}

    return rule


def arguments_of(arguments: Any) -> Object:
    if isinstance(arguments, str):
        try:
            return {"json": jsontext.loads_unambiguous(arguments)}
        except Unparsable:
            pass
    return {"verbatim": arguments}


def _is_named_by_id(name: str, fields: Object) -> bool:
    return name != "message" and "call_id" not in fields


_MEANING = ItemRules(
    item_fields=fields_without(_DROPPED),
    part_fields=fields_without(_DROPPED),
    keeps_id=_is_named_by_id,
    arguments=arguments_of,
    output_is_data=True,
)


def meaning(item: Any) -> Any:
    """An item without its spelling."""
    if not isinstance(item, dict):
        return item
    name = item.get("type")
    if isinstance(name, str) and name in KNOWN_BY_ID and string_at(item, "id"):
        return {"type": name, "id": item["id"]}
    return normalised(item, _MEANING)


def digest_of(item: Any) -> bytes:
    return jsontext.digest(meaning(item))


def details_of(item: Any) -> bytes:
    """A digest of what `meaning` leaves out, other than mere spelling."""
    if not isinstance(item, dict):
        return bytes(DETAILS_SIZE)
    if type_of(item) in KNOWN_BY_ID:
        found = [(0, key, item[key]) for key in sorted(item.keys() - CLIENT_ONLY)]
    else:
        found = []
        for place, holder in enumerate((item, *jsontext.list_at(item, "content"))):
            if isinstance(holder, dict):
                found += [(place, key, holder[key]) for key in _DETAILS if key in holder]
    found = [(place, key, value) for place, key, value in found if value not in (None, [])]
    if found:
        return jsontext.digest(found)[:DETAILS_SIZE]
    return bytes(DETAILS_SIZE)


@dataclass(frozen=True, slots=True)
class History:
    """A list of items, reduced to two digests and a kind for each. It holds no text."""

    digests: bytes = b""
    kinds: bytes = b""
    details: bytes = b""
    traits: bytes = b""

    @classmethod
    def of(cls, items: list[Any]) -> "History":
        digests = b"".join(map(digest_of, items))
        details = b"".join(map(details_of, items))
        return cls(digests, bytes(map(kind_of, items)), details, bytes(map(trait_of, items)))

    def __len__(self) -> int:
        return len(self.kinds)

    def __add__(self, other: "History") -> "History":
        digests = self.digests + other.digests
        details = self.details + other.details
        return History(digests, self.kinds + other.kinds, details, self.traits + other.traits)

    def after(self, count: int) -> "History":
        digests = self.digests[count * DIGEST_SIZE :]
        details = self.details[count * DETAILS_SIZE :]
        return History(digests, self.kinds[count:], details, self.traits[count:])

    @property
    def size(self) -> int:
        """The bytes that it holds."""
        return len(self) * (DIGEST_SIZE + DETAILS_SIZE + 2)

    def at(self, index: int) -> bytes:
        return self.digests[index * DIGEST_SIZE : (index + 1) * DIGEST_SIZE]

    def digest(self) -> bytes:
        return self.digest_of_first(len(self))

    def digest_of_first(self, count: int) -> bytes:
        return hashlib.sha256(self.digests[: count * DIGEST_SIZE]).digest()[:DIGEST_SIZE]

    def prefixes(self, lengths: Iterable[int]) -> Iterator[tuple[int, bytes]]:
        """For each length in rising order, the `digest` of that many first items."""
        running = hashlib.sha256()
        done = 0
        for length in sorted(lengths):
            running.update(self.digests[done * DIGEST_SIZE : length * DIGEST_SIZE])
            done = length
            yield length, running.digest()[:DIGEST_SIZE]

    def exact_prefixes(self, lengths: Iterable[int]) -> Iterator[tuple[int, bytes]]:
        """As `prefixes`, with digests that differ if any field of any item does."""
        running = hashlib.sha256()
        done = 0
        for length, digest in self.prefixes(lengths):
            running.update(self.details[done * DETAILS_SIZE : length * DETAILS_SIZE])
            done = length
            yield length, digest + running.digest()[:DETAILS_SIZE]

    def exact_digest(self) -> bytes:
        return next(self.exact_prefixes([len(self)]))[1]

    def latest_reply(self, before: int | None = None) -> range:
        """The indexes of the latest run of a model's items. It is empty if there is none."""
        replied = self.kinds[:before].rstrip(FROM_CLIENT)
        return range(len(replied.rstrip(FROM_MODEL)), len(replied))

    def from_model(self, most: int, or_outputs: bool = False) -> list[int]:
        """The indexes of the latest items that a model may have made, latest first.

        `or_outputs` adds the outputs that a server's own tool may have made, as `program_output`.
        """
        marks = reversed(self.kinds.translate(_MARK_IN_REPLY if or_outputs else _MARK_FROM_MODEL))
        return list(islice(compress(reversed(range(len(self))), marks), most))

    def shared_with(self, other: "History", exactly: bool = False) -> int:
        """How many first items the two have in common."""
        if not exactly and self.digests.startswith(other.digests):  # As nearly always.
            return len(other)
        low = 0
        high = min(len(self), len(other))
        while low < high:
            middle = (low + high + 1) // 2
            same = self.digests.startswith(other.digests[: middle * DIGEST_SIZE])
            if same and exactly:
                same = self.details.startswith(other.details[: middle * DETAILS_SIZE])
            if same:
                low = middle
            else:
                high = middle - 1
        return low

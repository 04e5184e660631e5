"""What a server makes up anew in each run: ids, times and sealed reasoning."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from responses_relay.api import items
from responses_relay.api.jsontext import string_at

type GivenId = tuple[str, str]
"""An id, and the kind of thing that it names."""

_SEALED = ("encrypted_content", "signature", "thought_signature")
_WORD = re.compile(r"[\w-]+")
# A shorter id, such as "1", may also be a word of the conversation.
_LEAST_IN_TEXT = 6


def ids_in(reply: Any) -> Iterator[GivenId]:
    if isinstance(reply, list):
        for element in reply:
            yield from ids_in(element)
    elif isinstance(reply, dict) and reply.get("object") != "model":  # Its id is a name.
        own = string_at(reply, "object") or items.type_of(reply)
        for key, kind in (("id", own), ("call_id", "call"), ("container_id", "container")):
            given = string_at(reply, key)
            if given:
                yield given, kind
        yield from ids_in(list(reply.values()))


class Numbering:
    """Numbers the ids of each kind in the order that they are added."""

    def __init__(self) -> None:
        self.labels: dict[str, str] = {}
        self._counts: Counter[str] = Counter()

    def add(self, ids: Iterable[GivenId]) -> None:
        for given, kind in ids:
            if given not in self.labels:
                self._counts[kind] += 1
                self.labels[given] = f"<{kind} {self._counts[kind]}>"


def steady(value: Any, labels: Mapping[str, str], key: str = "") -> Any:
    """Without times or sealed texts, and with each id's label in its place."""
    if isinstance(value, list):
        return [steady(element, labels, key) for element in value]
    if isinstance(value, dict):
        members = {k: steady(v, labels, k) for k, v in value.items() if not _is_time(k, v)}
        if key == "tool_calls" and "id" in value:  # A chat message's.
            members["id"] = steady(value["id"], labels, "call_id")
        return members
    if not isinstance(value, str):
        return value
    if key in _SEALED:
        return "(encrypted)"
    if key.endswith("call_id"):
        return labels.get(value, "<call>")
    if key.endswith(("id", "ids")) and value in labels:
        return labels[value]

    def unless_id(word: re.Match[str]) -> str:
        if len(word[0]) < _LEAST_IN_TEXT:
            return word[0]
        return labels.get(word[0], word[0])

    return _WORD.sub(unless_id, value)


def _is_time(key: str, value: Any) -> bool:
    return (key == "created" or key.endswith("_at")) and isinstance(value, int | float)

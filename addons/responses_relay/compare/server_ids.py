"""What a server makes up anew in each run: ids, times and sealed reasoning."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from responses_relay.api import items
from responses_relay.api.jsontext import Object, string_at

type GivenId = tuple[str, str]
"""An id, and the kind of thing that it names."""
type Relabel = Callable[[str, str], str]
"""Takes a member's key and its text, and gives the text with labels in place of ids."""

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
    """Labels ids in the order that they are first seen. Each kind of id is counted by itself."""

    def __init__(self, form: str = "<{kind} {number}>") -> None:
        self.labels: dict[str, str] = {}
        self._form = form
        self._counts: Counter[str] = Counter()

    def label(self, given: str, kind: str = "") -> str:
        if given not in self.labels:
            self._counts[kind] += 1
            self.labels[given] = self._form.format(kind=kind, number=self._counts[kind])
        return self.labels[given]

    def add(self, ids: Iterable[GivenId]) -> None:
        for given, kind in ids:
            self.label(given, kind)


def steady(value: Any, relabel: Relabel, key: str = "") -> Any:
    """The value without times or sealed texts, and with its other texts as `relabel` gives them.

    An object's members are relabelled in the order of their names, whatever order they have.
    """
    if isinstance(value, list):
        return [steady(element, relabel, key) for element in value]
    if isinstance(value, dict):
        members = {name: member for name, member in value.items() if not _is_time(name, member)}
        for name in sorted(members):
            members[name] = steady(members[name], relabel, _role_of(name, value, key))
        return members
    if not isinstance(value, str):
        return value
    return "(encrypted)" if key in _SEALED else relabel(key, value)


def with_labels(labels: Mapping[str, str], key: str, text: str) -> str:
    """The text with each of these ids replaced by its label, also among other words."""
    if key.endswith("call_id"):
        return labels.get(text, "<call>")
    if key.endswith(("id", "ids")) and text in labels:
        return labels[text]

    def unless_id(word: re.Match[str]) -> str:
        return labels.get(word[0], word[0]) if len(word[0]) >= _LEAST_IN_TEXT else word[0]

    return _WORD.sub(unless_id, text)


def _role_of(name: str, holder: Object, holders_key: str) -> str:
    """The key that says what a member is. An `id` may be a chat call's, or a model's name."""
    if name == "id" and holders_key == "tool_calls":
        return "call_id"
    if name == "id" and holder.get("object") == "model":
        return "name"
    return name


def _is_time(key: str, value: Any) -> bool:
    return (key == "created" or key.endswith("_at")) and isinstance(value, int | float)

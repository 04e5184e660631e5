"""How a value stands only once. A mapping with one of these keys stands for something else:

- `{$: reply.0.text}`: what is at this place in the turn, or with `3.reply.0.text` in turn 3.
- `{$: varying.id.0}`: a value on the turn's line of ids and times (see varying.py).
- `{$json: TEXT}`: a value that YAML cannot hold, or that would be taken for one of these.
- `{$gone: true}`: a key that an earlier turn had, and this one lacks.
- `$each`, `$pieces` and `$position`: what varies in a run of events (see runs.py).
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from responses_relay.api import jsontext
from responses_relay.recording.text import limits
from responses_relay.recording.text.mistakes import Mistake, line_of
from responses_relay.recording.text.spelling import has_surrogate, spelled

GONE = {"$gone": True}
OPERATORS = frozenset({"$", "$json", "$gone", "$each", "$pieces", "$position"})
_DEEPEST = 60
_LONGEST_KEY = 150  # YAML allows a key 1024 characters, and an escape takes six.
_LARGE_SETTING = 40
_NOT_CONTENT = frozenset({"type", "status", "role", "object"})
_SAME_ROLE = {
    "content": "text",
    "output_text": "text",
    "item_id": "id",
    "item": "output",
    "message": "output",
    "part": "text",
    "summary": "text",
    "reasoning_content": "reasoning",
}


@dataclass(frozen=True)
class Ready:
    """A value that is already as it will be written."""

    value: Any


def texts_in(value: Any, path: str, every_key: bool = False) -> Iterator[tuple[str, str]]:
    """Each text that is not empty, after its place. A place can only have keys that are words."""
    if isinstance(value, str) and value:
        yield path, value
    members = _members(value)
    if every_key and isinstance(value, dict):
        members = list(value.items())
    for key, member in members:
        yield from texts_in(member, f"{path}.{key}", every_key)


def _members(value: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, list):
        return list(enumerate(value))
    if isinstance(value, dict):
        return [(key, value[key]) for key in value if key.isidentifier() and key.isascii()]
    return []


class Targets:
    """The values that may be referred to. Two are one only if their keys play the same role."""

    def __init__(self) -> None:
        self._places: dict[tuple[str, bytes], list[str]] = {}
        self._roles: set[str] = set()

    def add_reply(self, items: list[Any], path: str) -> None:
        self._add_parts("output", items, path)

    def _add_parts(self, key: str, value: Any, path: str) -> None:
        if key in _NOT_CONTENT or not any(texts_in(value, path)):
            return
        self._add(key, value, path)
        for name, member in _members(value):
            if isinstance(name, int):
                self._add_parts(key, member, f"{path}.{name}")
            else:
                self._add_parts(name, member, f"{path}.{name}")

    def add_settings(self, settings: jsontext.Object, path: str) -> None:
        for key, value in _members(settings):
            if len(spelled(value)) > _LARGE_SETTING:
                self._add(key, value, f"{path}.{key}")

    def _add(self, key: str, value: Any, path: str) -> None:
        role = _SAME_ROLE.get(key, key)
        self._roles.add(role)
        self._places.setdefault((role, spelled(value)), []).append(path)

    def place_of(self, key: str, value: Any, near: str) -> str | None:
        """Where this value stands, if anywhere. Of several places, the one under `near`."""
        role = _SAME_ROLE.get(key, key)
        if role not in self._roles:
            return None
        try:
            places = self._places.get((role, spelled(value)))
        except TypeError:  # A part of it is `Ready`.
            return None
        if not places:
            return None
        return next((place for place in places if f"{place}.".startswith(near)), places[0])


def packed(
    value: Any, targets: Targets | None = None, key: str = "", near: str = "", depth: int = 0
) -> Any:
    if isinstance(value, Ready):
        return value.value
    if targets and value and isinstance(value, str | list | dict):
        place = targets.place_of(key, value, near)
        if place:
            return {"$": place}
    if depth > _DEEPEST or not _suits_yaml(value):
        return {"$json": spelled(value).decode()}
    if isinstance(value, dict):
        return {name: packed(value[name], targets, name, near, depth + 1) for name in value}
    if isinstance(value, list):
        return [packed(element, targets, key, near, depth + 1) for element in value]
    return value


def _suits_yaml(value: Any) -> bool:
    if isinstance(value, str):
        return not has_surrogate(value)
    if isinstance(value, dict):
        return all(map(is_plain_key, value))
    return not isinstance(value, jsontext.Literal)


def is_plain_key(key: str) -> bool:
    return key not in OPERATORS and len(key) <= _LONGEST_KEY and not has_surrogate(key)


def changes(old: jsontext.Object, new: jsontext.Object, targets: Targets | None = None) -> Any:
    """What `Resolver.changed` needs to make `new` from `old`."""
    if not all(map(is_plain_key, old | new)):
        return {"$json": spelled(new).decode()}
    found = {key: GONE for key in old if key not in new}
    for key, value in new.items():
        if key not in old or spelled(old[key]) != spelled(value):
            found[key] = packed(value, targets, key)
    return found


class Resolver:
    """Unpacks the values of one turn. `find` gives what is at a place, or raises `LookupError`."""

    def __init__(self, find: Callable[[str], Any], budget: limits.Budget) -> None:
        self._find = find
        self._budget = budget
        self._spent = 0

    def spend(self, amount: int) -> None:
        """Count something that this turn stands for, before it is written out."""
        self._spent += amount
        self._budget.check_turn(self._spent)
        self._budget.spend(amount)

    def count_value(self, value: Any) -> None:
        self.spend(limits.weight(value))

    def find(self, place: Any, holder: Any) -> Any:
        try:
            value = self._find(str(place))
        except (LookupError, ValueError, TypeError):
            raise Mistake(f"there is nothing at `{place}`", line_of(holder)) from None
        self.spend(self._budget.weight(value))
        return value

    def unpacked(self, value: Any, varying: Callable[[Any], Any] | None = None) -> Any:
        if isinstance(value, list):
            return [self.unpacked(element, varying) for element in value]
        if not isinstance(value, dict):
            return value
        if OPERATORS.isdisjoint(value):
            return {key: self.unpacked(member, varying) for key, member in value.items()}
        if value.keys() == {"$"}:
            return self.find(value["$"], value)
        if value.keys() == {"$json"}:
            amount = limits.weight_of_json(value["$json"])
            self.spend(amount)
            self._budget.hold(amount)
            return jsontext.loads(value["$json"].encode())
        if varying is None:
            raise Mistake(f"`{', '.join(value)}` has no meaning here", line_of(value))
        return varying(value)

    def changed(self, old: jsontext.Object, given: jsontext.Object) -> jsontext.Object:
        """The values of `old` are shared, so only the keys and what is given take memory."""
        new = self._changed(old, given)
        self._budget.hold(limits.SCALAR * len(new) + limits.weight(given))
        self.spend(sum([len(key) + self._budget.weight(value) for key, value in new.items()]))
        return new

    def _changed(self, old: jsontext.Object, given: jsontext.Object) -> jsontext.Object:
        if "$json" in given or "$" in given:
            return dict(self.unpacked(given))
        new = dict(old)
        for key, value in given.items():
            if isinstance(value, dict) and value == GONE:
                new.pop(key, None)
            else:
                new[key] = self.unpacked(value)
        return new

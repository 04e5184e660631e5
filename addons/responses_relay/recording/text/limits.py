"""How much a text recording may stand for.

References, aliases and runs let a small file stand for any amount. So each is weighed before it is
written out, against limits that grow with the file and that real traffic does not reach.
"""

import json
from typing import Any

from responses_relay.recording.text.mistakes import Mistake
from responses_relay.support.text import size

LARGEST_FILE = 100_000_000
# About what Python needs to hold a value, beyond its text.
COLLECTION = 100
SCALAR = 32
_ALWAYS_ALLOWED = 16_000_000
# Three bytes of a run stand for a whole event.
_GROWTH = 500
_LARGEST_TURN = 200_000_000
_MOST_HELD = 300_000_000
# Each request of a conversation repeats all the earlier ones.
_GROWTH_IN_ALL = 5000
_USUAL_PLACE = 40
_WORTH_NOTING = 2000


def weight(value: Any, place: int = 0) -> int:
    """About how many bytes a value takes when it is written out, with nothing shared.

    `place` is the length of the path to it, since indentation and references grow with that.
    """
    total = place if place > _USUAL_PLACE else 0
    if isinstance(value, str):
        return total + SCALAR + len(json.dumps(value))
    if isinstance(value, dict):
        members = [len(key) + weight(value[key], place + len(key) + 2) for key in value]
        return total + COLLECTION + sum(members)
    if isinstance(value, list):
        return total + COLLECTION + sum([weight(element, place + 2) for element in value])
    return total + SCALAR + len(repr(value))


def weight_of_json(text: str) -> int:
    """At least what its value will take, told without parsing it."""
    collections = text.count("[") + text.count("{")
    return len(text) + COLLECTION * collections + SCALAR * text.count(",")


def check_length(length: int) -> None:
    if length > LARGEST_FILE:
        raise Mistake(f"this file has more than {size(LARGEST_FILE)}, the limit for text")


class Budget:
    """What is left to one file of this length. Going past a limit raises `Mistake`."""

    def __init__(self, length: int) -> None:
        check_length(length)
        self.length = length
        allowed = _ALWAYS_ALLOWED + _GROWTH * length
        self.largest_turn = min(allowed, _LARGEST_TURN)
        self._most_held = min(allowed, _MOST_HELD)
        self._most_spent = _LARGEST_TURN + _GROWTH_IN_ALL * length
        self._held = 0
        self._spent = 0
        self._weights: dict[int, tuple[Any, int]] = {}

    def weight(self, value: Any) -> int:
        """The weight of a value that many turns may share. A large one is weighed only once."""
        if id(value) in self._weights:
            return self._weights[id(value)][1]
        found = weight(value)
        if found > _WORTH_NOTING:
            self._weights[id(value)] = (value, found)  # Holding it keeps its id from reuse.
        return found

    def hold(self, amount: int, line: int = 0) -> None:
        """Count what stays in memory for as long as the file is open."""
        self._held += amount
        if self._held > self._most_held:
            raise self._exceeded("what is new in the turns so far", self._most_held, line)

    def spend(self, amount: int) -> None:
        """Count what is written out for one turn."""
        self._spent += amount
        if self._spent > self._most_spent:
            raise self._exceeded("the traffic so far", self._most_spent)

    def check_turn(self, amount: int, line: int = 0) -> None:
        if amount > self.largest_turn:
            raise self._exceeded("this turn", self.largest_turn, line)

    def _exceeded(self, subject: str, limit: int, line: int = 0) -> Mistake:
        problem = f"{subject} stands for more than {size(limit)}"
        return Mistake(f"{problem}, the limit for a file of {size(self.length)}", line)

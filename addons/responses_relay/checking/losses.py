"""Naming what a server has lost, by finding what must be left out to get the same count.

Each kind of item is weighed by a request without it. If no kind explains the loss, nor several
together, the parts of kinds are weighed. What no request confirms is labelled as a guess.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import combinations

from responses_relay.api.jsontext import Object, list_at, string_at
from responses_relay.checking import probes, verdicts
from responses_relay.checking.history import Ask
from responses_relay.checking.verdicts import ComparedTurn

type _Rules = list[tuple[str, Callable[[Object], bool]]]

_CALL = "function_call"
_RESULT = "function_call_output"
_GUESS = "(a guess from the counts)"
_LONG_TEXT = f"a part of a long text {_GUESS}"
_TEXT_FIELDS = ("text", "name", "arguments", "output")
_ITEM_FRAME = 40
"""About how many characters a prompt puts around an item's text."""


@dataclass(frozen=True)
class _Suspect:
    name: str
    places: frozenset[int]
    """Of its items in the whole request."""


class _Scales:
    """The tokens that each item takes: an estimate by its size, until its kind is weighed."""

    def __init__(self, comparison: ComparedTurn, ask: Ask) -> None:
        self.weighed: dict[_Suspect, int] = {}
        self._comparison = comparison
        self._ask = ask
        sizes = list(map(_size, comparison.body["input"]))
        tokens = comparison.whole.tokens - comparison.alone.tokens
        self._tokens = [tokens * size / sum(sizes) for size in sizes]

    def weight(self, suspect: _Suspect) -> float:
        return self.weighed.get(suspect, sum(self._tokens[place] for place in suspect.places))

    def distance(self, suspect: _Suspect) -> float:
        return abs(self.weight(suspect) - self._comparison.missing)

    def is_near(self, suspect: _Suspect) -> bool:
        """Whether a suspect weighs about as much as is missing.

        A server may spell a stored item a little differently, and an estimate is rougher yet.
        """
        share = 0.1 if suspect in self.weighed else 0.25
        return self.distance(suspect) <= 3 + share * self._comparison.missing

    async def explains(self, suspect: _Suspect) -> bool:
        """Whether the request counts without these items as it did by id."""
        body = self._comparison.body
        rest = [item for place, item in enumerate(body["input"]) if place not in suspect.places]
        reply = await self._ask(probes.for_its_count(body | {"input": rest}))
        if not reply.tokens:
            return False
        weight = self._comparison.whole.tokens - reply.tokens
        estimate = self.weight(suspect)
        if weight > 0:
            for place in suspect.places:
                self._tokens[place] *= weight / estimate
        self.weighed[suspect] = weight
        return weight == self._comparison.missing


async def name_loss(comparison: ComparedTurn, ask: Ask) -> str:
    """What the delta lacked, in words. `ask` refuses once there is no room for more requests."""
    turn = len(comparison.replies)
    if turn > 2 and verdicts.has_fallen_far(comparison.alone, comparison.replies):
        return f"what is {turn - 1} turns back"
    missing = comparison.missing
    scales = _Scales(comparison, ask)
    kinds, parts = _suspects(comparison)
    for kind in sorted(kinds, key=scales.distance):
        if await scales.explains(kind):
            return kind.name
    group = _adding_up_to(missing, kinds, scales)
    if group:
        return f"{' and '.join(kind.name for kind in group)} {_GUESS}"
    for part in sorted(parts, key=scales.distance):
        if scales.distance(part) <= missing / 3 and await scales.explains(part):
            return part.name
    suspects = sorted([*kinds, *parts], key=scales.distance)
    near = [each.name for each in suspects if scales.is_near(each)]
    if near:
        return f"{' or '.join(dict.fromkeys(near))} {_GUESS}"
    if missing > max(map(scales.weight, kinds)):
        return _LONG_TEXT
    return "a part of the history"


def _size(item: Object) -> int:
    """About how many characters of a prompt an item takes."""
    holders = (item, *list_at(item, "content"), *list_at(item, "summary"))
    texts = (string_at(holder, field) or "" for holder in holders for field in _TEXT_FIELDS)
    return _ITEM_FRAME + sum(map(len, texts))


def _kind(item: Object) -> str | None:
    name = string_at(item, "type") or "message"
    return string_at(item, "role") if name == "message" else name


def _suspects(comparison: ComparedTurn) -> tuple[list[_Suspect], list[_Suspect]]:
    """The kinds of item in the history, and the parts of them that a server may lose alone."""
    items = comparison.body["input"]
    held = items[: len(items) - comparison.new_items]
    made = [item for reply in comparison.replies[:-1] for item in reply.output]
    kinds: _Rules = [
        ("system messages", lambda item: _kind(item) == "system"),
        ("developer messages", lambda item: _kind(item) == "developer"),
        ("the model's messages", lambda item: _kind(item) == "assistant"),
        ("reasoning", lambda item: _kind(item) == "reasoning"),
        ("calls and their results", lambda item: _kind(item) in (_CALL, _RESULT)),
    ]
    parts: _Rules = [
        ("the opening system message", lambda item: _kind(item) == "system" and item is held[0]),
        ("later system messages", lambda item: _kind(item) == "system" and item is not held[0]),
        ("some reasoning", lambda item: _kind(item) == "reasoning" and item in made),
        ("some reasoning", lambda item: _kind(item) == "reasoning" and item not in made),
        ("calls", lambda item: _kind(item) == _CALL),
        ("the results of calls", lambda item: _kind(item) == _RESULT),
        ("some calls", lambda item: _kind(item) == _CALL and item in made),
        ("its own replies", lambda item: item in made),
    ]
    seen: set[frozenset[int]] = {frozenset()}

    def matching(rules: _Rules) -> Iterable[_Suspect]:
        for name, applies in rules:
            places = frozenset(place for place, item in enumerate(held) if applies(item))
            if places not in seen:
                seen.add(places)
                yield _Suspect(name, places)

    return list(matching(kinds)), list(matching(parts))


def _adding_up_to(missing: int, kinds: list[_Suspect], scales: _Scales) -> tuple[_Suspect, ...]:
    """The smallest group of kinds that weighs as much as is missing, if there is one."""
    weighed = [kind for kind in kinds if scales.weighed.get(kind)]
    for size in range(2, len(weighed) + 1):
        for group in combinations(weighed, size):
            # Where two pieces of a prompt meet, a token may come or go.
            if abs(sum(map(scales.weight, group)) - missing) < size:
                return group
    return ()

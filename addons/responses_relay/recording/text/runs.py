"""A stream's events, with the reply's text taken out and each run of deltas as one entry.

- `{$pieces: [3, 5], of: PLACE}` takes the next 3, then 5, characters of the text at that place.
- `{$each: [A, B]}` is A in the run's first event and B in its second.
- `{$position: 0}` is the event's position in the stream, counted from 0.

If a text has been edited, its last piece takes all that is left, and a delta for which nothing is
left is not sent.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from responses_relay.api.jsontext import Object, list_at, object_at, string_at
from responses_relay.recording.text import references
from responses_relay.recording.text.mistakes import Mistake, at, line_of
from responses_relay.recording.text.references import Ready, Resolver, Targets
from responses_relay.recording.text.spelling import spelled

_CHAT_TEXTS = ("content", "refusal", "reasoning", "reasoning_content")
_NAMES_OF_A_TEXT = ("type", "item_id", "output_index", "content_index", "summary_index")


@dataclass(frozen=True)
class _DeltaField:
    holder: Object
    key: str
    entry: int


def event_in(entry: Any) -> Object:
    """An entry is an event, a list with an event and its framing, or text that is no event."""
    if isinstance(entry, list):
        entry = entry[1]
    if isinstance(entry, dict):
        return entry
    return {}


def has_own_text(entries: list[Any]) -> bool:
    """After `folded`: whether some deltas do not add up to a text of the reply."""
    deltas = (delta for entry in entries for delta in _deltas(event_in(entry)))
    return any(string_at(holder, key) for _, holder, key in deltas)


def folded(entries: list[Any], reply: list[Any], targets: Targets) -> list[Any]:
    """The entries as they are written, with each run of deltas as one. This changes `entries`."""
    places = _take_out_texts(entries, reply)
    nearest = [_item_of(event_in(entry), reply) for entry in entries]
    written = []
    for position, entry in enumerate(entries):
        event = event_in(entry)
        number = event.get("sequence_number")
        if type(number) is int and _has_plain_keys(event):
            event["sequence_number"] = Ready({"$position": number - position})
        written.append(references.packed(entry, targets, near=nearest[position]))
    runs = []
    for key, members in groupby(range(len(entries)), lambda number: places.get(number, number)):
        run = [written[number] for number in members]
        if isinstance(key, int):
            runs += run
        else:
            runs += [_merged(list(alike)) for _, alike in groupby(run, _shape)]
    return runs


def _has_plain_keys(value: Object) -> bool:
    return all(map(references.is_plain_key, value))


def _item_of(event: Object, reply: list[Any]) -> str:
    name = event.get("item_id") or object_at(event, "item").get("id")
    for number, item in enumerate(reply):
        if name and isinstance(item, dict) and item.get("id") == name:
            return f"reply.{number}."
    return f"reply.{event.get('output_index')}."


def _take_out_texts(entries: list[Any], reply: list[Any]) -> dict[int, tuple[str, ...]]:
    """Put lengths in place of the deltas' texts. Returns the places that each entry draws on."""
    texts: dict[str, list[_DeltaField]] = defaultdict(list)
    for number, entry in enumerate(entries):
        for name, holder, key in _deltas(event_in(entry)):
            if isinstance(holder.get(key), str) and holder[key]:
                texts[name].append(_DeltaField(holder, key, number))
    known: dict[str, list[str]] = defaultdict(list)
    for place, text in references.texts_in(reply, "reply"):
        if not place.endswith((".type", ".role", ".status", "id", ".name")):
            known[text].append(place)
    used: Counter[str] = Counter()
    places: dict[int, tuple[str, ...]] = {}
    for pieces in texts.values():
        whole = "".join(piece.holder[piece.key] for piece in pieces)
        free = [place for place in known[whole] if not used[place]]
        if not free:
            continue
        near = _item_of(event_in(entries[pieces[0].entry]), reply)
        place = max(free, key=lambda one: (one.startswith(near), one.endswith(pieces[0].key)))
        used[place] += 1
        for piece in pieces:
            piece.holder[piece.key] = Ready(
                {"$pieces": [len(piece.holder[piece.key])], "of": place}
            )
            places[piece.entry] = (*places.get(piece.entry, ()), place)
    return places


def _deltas(event: Object) -> Iterator[tuple[str, Object, str]]:
    """The name of each text that the event may add to, and where the piece would be."""
    yield repr([event.get(name) for name in _NAMES_OF_A_TEXT]), event, "delta"
    for choice in list_at(event, "choices"):
        delta = object_at(choice, "delta")
        if not delta:
            continue
        for key in _CHAT_TEXTS:
            yield f"{choice.get('index')} {key}", delta, key
        for position, call in enumerate(list_at(delta, "tool_calls")):
            function = object_at(call, "function")
            if function:
                yield f"{choice.get('index')} {call.get('index', position)}", function, "arguments"


def _shape(value: Any) -> Any:
    if isinstance(value, list):
        return [_shape(element) for element in value]
    if not isinstance(value, dict):
        return None
    if "$position" in value or not _has_plain_keys(value):
        return value.get("of") or spelled(value)
    return tuple((key, _shape(member)) for key, member in value.items())


def _merged(values: list[Any]) -> Any:
    """One value that stands for all of these, which have one shape."""
    first = values[0]
    if isinstance(first, list):
        return [_merged(list(column)) for column in zip(*values, strict=True)]
    if isinstance(first, dict) and "$pieces" in first:
        return first | {"$pieces": [value["$pieces"][0] for value in values]}
    if isinstance(first, dict):
        return {key: _merged([value[key] for value in values]) for key in first}
    if len(set(map(repr, values))) == 1:
        return first
    return {"$each": values}


def _cuts_in(value: Any) -> Iterator[Object]:
    if isinstance(value, dict) and "$pieces" in value:
        yield value
    elif isinstance(value, dict):
        for member in value.values():
            yield from _cuts_in(member)
    elif isinstance(value, list):
        for element in value:
            yield from _cuts_in(element)


class Unfolding:
    """Gives back the entries that `folded` took."""

    def __init__(self, runs: list[Any], resolver: Resolver) -> None:
        self._runs = runs
        self._resolver = resolver
        self._entries: list[Any] = []
        self._texts: dict[str, str] = {}
        self._taken: Counter[str] = Counter()
        self._pieces_left: Counter[str] = Counter()
        self._step = 0
        self._has_text = False

    def entries(self) -> list[Any]:
        for cut in _cuts_in(self._runs):
            with at(cut, "$pieces"):
                self._texts[cut["of"]] = self._resolver.find(cut["of"], cut)
                self._pieces_left[cut["of"]] += len(cut["$pieces"])
        for run in self._runs:
            with at(event_in(run)):
                self._unfold(run)
        return self._entries

    def _unfold(self, run: Any) -> None:
        cut = next(_cuts_in(run), None)
        if cut is None:
            self._step = 0
            self._entries.append(self._resolver.unpacked(run, self._varying))
            return
        for step in range(len(cut["$pieces"])):
            self._step = step
            self._has_text = False
            entry = self._resolver.unpacked(run, self._varying)
            self._resolver.count_value(entry)
            if self._has_text or _says_more(event_in(entry)):
                self._entries.append(entry)

    def _varying(self, operator: Object) -> Any:
        if "$position" in operator:
            return len(self._entries) + operator["$position"]
        if "$each" in operator:
            return operator["$each"][self._step]
        if "$pieces" not in operator:
            raise Mistake(f"`{', '.join(operator)}` has no meaning here", line_of(operator))
        place = operator["of"]
        start = self._taken[place]
        self._taken[place] += operator["$pieces"][self._step]
        self._pieces_left[place] -= 1
        piece = self._texts[place][start : self._taken[place]]
        if not self._pieces_left[place]:
            piece = self._texts[place][start:]
        if piece:
            self._has_text = True
        return piece


def _says_more(event: Object) -> bool:
    """A chat chunk may carry the end of the reply, or its usage, along with a piece."""
    choices = list_at(event, "choices")
    return bool(event.get("usage")) or any(choice.get("finish_reason") for choice in choices)

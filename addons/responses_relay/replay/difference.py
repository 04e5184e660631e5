"""Where two requests differ, and the first such place in words."""

from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import takewhile, zip_longest
from operator import eq
from typing import Any

from responses_relay.api import jsontext, text_secrets
from responses_relay.api.jsontext import Object
from responses_relay.replay.normalised_request import NormalisedRequest
from responses_relay.replay.renaming import Renaming
from responses_relay.replay.volatile import labelling
from responses_relay.support.text import clip

type Alike = Callable[[str, str], bool]
"""Whether two texts that are not equal still say the same."""

ABSENT = object()
ROUTE = "the method and path"
# Some clients leave these out when they echo a message.
_OPTIONAL = ("annotations", "phase")


@dataclass(frozen=True)
class Mismatch:
    """A place where two values differ. Either may be `ABSENT`."""

    path: str
    ours: Any
    theirs: Any


@dataclass(frozen=True)
class ItemPair:
    """Two items that are compared. Each has its index in its own list, or None past its end."""

    path: str
    our_index: int | None
    their_index: int | None
    ours: Any
    theirs: Any


def first_difference(
    live: NormalisedRequest,
    recorded: NormalisedRequest,
    supplied: Container[int | None],
    stand_ins: Container[str],
    alike: Alike | None = None,
) -> str | None:
    """The first difference in words, or None if the two ask the same.

    Of an item whose index is in `supplied`, the live request may leave out any field. It may
    have one of the `stand_ins` where the recorded one has a secret.
    """
    alike = alike or partial(_alike_in_any_run, labelling(live.run, recorded.run), stand_ins)
    ours = {ROUTE: live.route} | live.fields
    theirs = {ROUTE: recorded.route} | recorded.fields
    for found in mismatches(ours, theirs, "", alike):
        return _in_words(found)
    for pair in item_pairs(live, recorded):
        echo = pair.their_index in supplied
        for found in mismatches(pair.ours, pair.theirs, pair.path, alike, echo):
            return _in_words(found)
    return None


def _alike_in_any_run(
    labels: Renaming, stand_ins: Container[str], live: str, recorded: str
) -> bool:
    return text_secrets.alike_but_for_secrets(labels.apply(live), labels.apply(recorded), stand_ins)


def alike_in_any_directory(labels: Renaming, ours: str, theirs: str) -> bool:
    """A file may say /app in both runs, though only one of them was run there."""
    return labels.apply(ours) == labels.apply(theirs)


def item_pairs(
    ours: NormalisedRequest, theirs: NormalisedRequest, start: int = 0
) -> Iterator[ItemPair]:
    """The items that are compared, side by side, but for the first `start` pairs."""
    pairs = zip_longest(_numbered(ours, start), _numbered(theirs, start), fillvalue=(None, ABSENT))
    for (our_index, our_item), (their_index, their_item) in pairs:
        number = our_index
        if our_item is ABSENT:
            number = their_index
        yield ItemPair(f"{ours.list_name}[{number}]", our_index, their_index, our_item, their_item)


def _numbered(request: NormalisedRequest, start: int) -> Iterator[tuple[int, Any]]:
    return ((index, request.items[index]) for index in request.compared[start:])


def mismatches(
    ours: Any, theirs: Any, path: str, alike: Alike, echo: bool = False
) -> Iterator[Mismatch]:
    """Each place where two values differ. With `echo`, ours may leave out any field."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for key in _compared_keys(ours, theirs, echo):
            step = key
            if path:
                step = f"{path}.{key}"
            yield from mismatches(ours.get(key, ABSENT), theirs.get(key, ABSENT), step, alike, echo)
    elif isinstance(ours, list) and isinstance(theirs, list):
        for index, (our, their) in enumerate(zip_longest(ours, theirs, fillvalue=ABSENT)):
            yield from mismatches(our, their, f"{path}[{index}]", alike, echo)
    elif not _is_same(ours, theirs, alike):
        yield Mismatch(path, ours, theirs)


def _is_same(ours: Any, theirs: Any, alike: Alike) -> bool:
    if ours == theirs:
        return isinstance(ours, bool) == isinstance(theirs, bool)
    return isinstance(ours, str) and isinstance(theirs, str) and alike(ours, theirs)


def _compared_keys(ours: Object, theirs: Object, echo: bool) -> Iterator[str]:
    in_message = "role" in ours or ours.get("type") == "input_text"
    keys = ours
    if not echo:
        keys = ours | theirs
    for key in keys:
        is_optional = in_message and key in _OPTIONAL
        if not is_optional or (key in ours and key in theirs):
            yield key


def _in_words(found: Mismatch) -> str:
    live = found.ours
    recorded = found.theirs
    if isinstance(live, str) and isinstance(recorded, str):
        same = sum(takewhile(bool, map(eq, live, recorded)))
        if same > 40:
            live = "…" + live[same - 30 :]
            recorded = "…" + recorded[same - 30 :]
    return f"{clip(found.path, 200)} is {_shown(live)}, recorded as {_shown(recorded)}"


def _shown(value: Any) -> str:
    if value is ABSENT:
        return "absent"
    if isinstance(value, str):
        return clip(f'"{value}"', 120)
    return clip(jsontext.dumps(value).decode(), 120)

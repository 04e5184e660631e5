"""Where two runs first part: in their requests, and in their replies.

Turns, which are exchanges with a model, are paired in recorded order. So are all other exchanges,
apart from them. The two recordings are read side by side, and only as far as they must be.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any

from responses_relay.api import items
from responses_relay.api.item_types import item_type
from responses_relay.api.jsontext import string_at
from responses_relay.compare.comparable import Compared, ComparedRun
from responses_relay.recording.turns import RecordedTurn
from responses_relay.replay import difference
from responses_relay.replay.difference import ABSENT, ROUTE, Alike, ItemPair, Mismatch
from responses_relay.replay.normalised_request import NormalisedRequest
from responses_relay.replay.volatile import Patterns, labelling

MOST_PLACES = 4
# How far an exchange is looked for, if it ran beside others.
_LOOK_AHEAD = 16


@dataclass(frozen=True)
class Parting:
    """The first pair of exchanges that differ. In each mismatch, ours is from the first run."""

    number: int
    route: str
    places: tuple[Mismatch, ...]
    """The first few."""


@dataclass
class Partings:
    """Of one sequence of exchanges."""

    requests: Parting | None = None
    replies: Parting | None = None
    pairs: int = 0
    """How many exchanges that both runs have were compared."""

    @property
    def differ(self) -> bool:
        return bool(self.requests or self.replies)


@dataclass(frozen=True)
class Comparison:
    turns: Partings
    others: Partings
    unread: tuple[int, int]
    """For each run, how many of the exchanges that were reached lack a body."""

    @property
    def differ(self) -> bool:
        return self.turns.differ or self.others.differ


type ReadTurns = Callable[[], Iterable[RecordedTurn]]


def compare(first: ReadTurns, second: ReadTurns, ignore: Patterns = ()) -> Comparison:
    """Raises `Unparsable` and `RecursionError` for a body that is nested too deeply."""
    partings = []
    unread = (0, 0)
    for with_model in (True, False):
        ours = ComparedRun(ignore)
        theirs = ComparedRun(ignore)
        pairing = _Pairing(ours, theirs)
        our_side = ours.exchanges(first(), with_model)
        their_side = theirs.exchanges(second(), with_model)
        partings.append(pairing.partings(_settled(our_side), _settled(their_side)))
        unread = (unread[0] + ours.unread, unread[1] + theirs.unread)
    return Comparison(partings[0], partings[1], unread)


def _settled(exchanges: Iterator[Compared]) -> Iterator[Compared]:
    """Of a run of polls, only the last: how many it took is a matter of timing.

    So is whether a client asks for the list of models, or still has it from an earlier run.
    """
    held = None
    for exchange in exchanges:
        route = exchange.request.route
        if route.endswith("/models"):
            continue
        is_poll = held is not None and route.startswith("GET ") and route == held.request.route
        if held and not is_poll:
            yield held
        held = exchange
    if held:
        yield held


@dataclass
class _Pairing:
    ours: ComparedRun
    theirs: ComparedRun
    same_items: set[tuple[bytes, bytes]] = field(default_factory=set)
    """The digests of items that were found to say the same. Later turns send them again."""
    agreed: tuple[NormalisedRequest, NormalisedRequest] | None = None
    """The latest two requests in which no difference was found."""

    def partings(self, ours: Iterator[Compared], theirs: Iterator[Compared]) -> Partings:
        found = Partings()
        for our, their in self._pairs(ours, theirs):
            number = found.pairs + 1
            if our is None or their is None:
                found.requests = found.requests or _unpaired(number, our, their)
                break
            found.pairs = number
            route = self.ours.steady(our.request.route)
            if found.requests is None:
                found.requests = _parting(number, route, self._in_requests(our, their))
            if our.reply is None or their.reply is None:
                continue
            self.ours.pair(our)
            self.theirs.pair(their)
            if found.replies is None:
                found.replies = _parting(number, route, self._places(our.reply, their.reply))
            if found.requests and found.replies:
                break
        return found

    def _pairs(
        self, ours: Iterator[Compared], theirs: Iterator[Compared]
    ) -> Iterator[tuple[Compared | None, Compared | None]]:
        waiting: deque[Compared] = deque()
        for our in ours:
            waiting.extend(islice(theirs, max(0, 1 - len(waiting))))
            if not waiting:
                yield our, None
                return
            their = self._partner(our, waiting, theirs)
            waiting.remove(their)
            yield our, their
        for their in (*waiting, *islice(theirs, 1)):
            yield None, their

    def _partner(
        self, our: Compared, waiting: deque[Compared], more: Iterator[Compared]
    ) -> Compared:
        """The next exchange, unless one that ran beside it is more alike."""
        due = waiting[0]
        if self._likeness(our, due) == (True, True):
            return due
        waiting.extend(islice(more, _LOOK_AHEAD - len(waiting)))
        beside = (later for later in waiting if later is due or later.runs_beside(due))
        return max(beside, key=partial(self._likeness, our))

    def _likeness(self, our: Compared, their: Compared) -> tuple[bool, bool]:
        """Whether the two have the same request, and whether they have the same reply too."""
        if any(self._in_requests(our, their)):
            return False, False
        if our.reply is None or their.reply is None:
            return True, True
        return True, list(map(_unnamed, our.reply.items)) == list(map(_unnamed, their.reply.items))

    def _in_requests(self, our: Compared, their: Compared) -> Iterator[Mismatch]:
        ours = our.request
        theirs = their.request
        start = 0
        if self.agreed and _continues(ours, self.agreed[0]) and _continues(theirs, self.agreed[1]):
            start = len(self.agreed[0].compared)
        is_same = True
        for place in self._places(ours, theirs, our.supplied, their.supplied, start):
            is_same = False
            yield place
        if is_same:
            self.agreed = (ours, theirs)

    def _places(
        self,
        ours: NormalisedRequest,
        theirs: NormalisedRequest,
        our_supplied: frozenset[int] = frozenset(),
        their_supplied: frozenset[int] = frozenset(),
        start: int = 0,
    ) -> Iterator[Mismatch]:
        alike = partial(difference.alike_in_any_directory, labelling(ours.run, theirs.run))
        our_fields = {ROUTE: ours.route} | ours.fields
        their_fields = {ROUTE: theirs.route} | theirs.fields
        for name in our_fields | their_fields:
            our = our_fields.get(name, ABSENT)
            their = their_fields.get(name, ABSENT)
            if our != their:
                our = self.ours.steady(our)
                their = self.theirs.steady(their)
            yield from difference.mismatches(our, their, name, alike)
        for pair in difference.item_pairs(ours, theirs, start):
            if pair.our_index is None or pair.their_index is None:
                yield Mismatch(pair.path, pair.ours, pair.theirs)
                continue
            digests = (ours.digests[pair.our_index], theirs.digests[pair.their_index])
            if digests[0] == digests[1] or digests in self.same_items:
                continue
            supplied = (pair.our_index in our_supplied, pair.their_index in their_supplied)
            found = self._in_items(pair, alike, *supplied)
            if not found:
                self.same_items.add(digests)
            yield from found

    def _in_items(
        self, pair: ItemPair, alike: Alike, ours_supplied: bool, theirs_supplied: bool
    ) -> list[Mismatch]:
        ours = self.ours.steady(pair.ours)
        theirs = self.theirs.steady(pair.theirs)
        if _sort_of(ours) != _sort_of(theirs):
            return [Mismatch(pair.path, ours, theirs)]
        if ours_supplied and not theirs_supplied:  # A client may echo less than it got.
            ours = _as_far_as_echoed(ours, theirs)
        elif theirs_supplied and not ours_supplied:
            theirs = _as_far_as_echoed(theirs, ours)
        return list(islice(difference.mismatches(ours, theirs, pair.path, alike), MOST_PLACES + 1))


def _continues(request: NormalisedRequest, earlier: NormalisedRequest) -> bool:
    has_items = request.digests[: len(earlier.digests)] == earlier.digests
    return has_items and request.compared[: len(earlier.compared)] == earlier.compared


def _unnamed(item: Any) -> Any:
    """What a reply's item says, without the ids that are numbered only once it is paired."""
    if not isinstance(item, dict):
        return item
    return _sort_of(item), item_type(items.type_of(item)).text_in(item)


def _sort_of(item: Any) -> tuple[str, str | None, str | None]:
    return items.type_of(item), string_at(item, "role"), string_at(item, "name")


def _as_far_as_echoed(item: Any, echo: Any) -> Any:
    if isinstance(item, dict) and isinstance(echo, dict):
        return {key: _as_far_as_echoed(item[key], echo[key]) for key in item if key in echo}
    return item


def _parting(number: int, route: str, places: Iterator[Mismatch]) -> Parting | None:
    first = tuple(islice(places, MOST_PLACES + 1))
    if not first:
        return None
    return Parting(number, route, first)


def _unpaired(number: int, our: Compared | None, their: Compared | None) -> Parting:
    """One run has ended. What the other goes on to ask is its last item, or else its fields."""
    exchange = our or their
    assert exchange
    request = exchange.request
    asked = request.fields or request.route
    if request.items:
        asked = request.items[-1]
    place = Mismatch("only one run has this request", asked, ABSENT)
    if their:
        place = Mismatch(place.path, ABSENT, asked)
    return Parting(number, request.route, (place,))

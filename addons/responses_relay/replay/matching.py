"""Choosing the recorded exchange that answers a live request."""

from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from heapq import nlargest
from typing import Any

from responses_relay.api.credentials import PlainName
from responses_relay.recording.parsed_request import ParsedRequest
from responses_relay.replay.difference import Alike, first_difference
from responses_relay.replay.nearest import Candidates, Features
from responses_relay.replay.normalised_request import NormalisedRequest, Normaliser
from responses_relay.replay.order import MOST_LIVE, InOrder, route_labels, turn_labels
from responses_relay.replay.renaming import Renaming
from responses_relay.replay.request_digest import RequestDigest
from responses_relay.replay.secret_holders import SecretHolders
from responses_relay.replay.shuffled import Shuffle, texts_of
from responses_relay.replay.volatile import Patterns, RunNames, renaming_between
from responses_relay.replay.waiting import Waiting
from responses_relay.support.lru import Lru

_MOST_RACED = 256
_MOST_TRIED = 16
_ANY_TURN = "any turn"


@dataclass(frozen=True)
class Match[R]:
    source: R
    renaming: Renaming
    """From the recorded run's names to the live one's."""
    difference: str | None


@dataclass(frozen=True)
class Unmatched[R]:
    nearest: R | None
    difference: str = ""


@dataclass(frozen=True)
class UsedUp[R](Unmatched[R]):
    """A request that has had every reply that was recorded for it. `nearest` is the last."""

    times: int = 1


class Matcher[R]:
    """Matches live requests to recorded ones. Each is known by a source that `recall` reads again.

    With `until`, it has only so many replies of a model, and serves each once, whatever is asked.
    """

    def __init__(
        self,
        recall: Callable[[R], ParsedRequest],
        ignore: Patterns,
        in_order: bool,
        until: int | None = None,
        recall_reply: Callable[[R], list[Any]] = lambda source: [],
    ) -> None:
        self.turns = 0
        """How many recorded requests are to a model, also beyond `until`."""
        self._recall = recall
        self._recall_reply = recall_reply
        self._until = until
        self._goes_in_order = in_order
        self._in_order: InOrder | None = None
        self._candidates = Candidates(Features([]))
        self._live = Normaliser(ignore)
        self._recorded = Normaliser(ignore)
        self._sources: dict[RequestDigest, R] = {}
        self._asked: list[tuple[float, RequestDigest]] = []
        """The requests in the order of asking, each with its time."""
        self._unused = Waiting()
        self._response_ids: dict[RequestDigest, str] = {}
        self._by_key: dict[Hashable, list[RequestDigest]] = {}
        """Those that are not to a model are also here by their key with their labels."""
        self._with_secrets = SecretHolders()
        self._by_response: dict[str | None, RequestDigest] = {}
        self._served: Lru[str | None, tuple[RunNames, bytes]] = Lru(MOST_LIVE)
        """For each response that was served, the live run and the live conversation."""
        self._ends: dict[bytes, float] = {}
        """For each key, when the last of its requests ended."""
        self._raced: set[bytes] = set()
        """The conversations in which one request ran several times at once."""
        self._raced_replies: deque[R] = deque(maxlen=_MOST_RACED)
        """The latest of their replies that were served."""
        self._agents: dict[str, str] = {}
        """The latest live id of each recorded subagent."""

    def __len__(self) -> int:
        return len(self._sources)

    @property
    def is_spent(self) -> bool:
        """Whether every reply of a model that `until` allows has been served."""
        return self._until is not None and not self._unused.first([_ANY_TURN])

    def unused(self) -> list[R]:
        """The replies that were never served, in the order of asking."""
        unused = list(self._unused.ranks)  # A thread may be serving one.
        return [self._sources[one] for one in unused]

    def add(
        self,
        source: R,
        request: ParsedRequest,
        response_id: str | None,
        times: tuple[float, float] = (0, 0),
    ) -> None:
        """Add the recording's next request. `times` are when it was asked, and when it ended."""
        if request.is_to_model:
            self.turns += 1
        if self._until is not None and self.turns > self._until:
            return
        parent = self._by_response.get(request.parent)
        normalised = self._recorded.normalise(request, parent.run if parent else RunNames())
        recorded = RequestDigest.of(request, normalised, parent.conversation if parent else None)
        self._sources[recorded] = source
        self._with_secrets.add(recorded, normalised)
        self._asked.insert(self._place_for(*times), (times[0], recorded))
        if recorded.model_api and times[0] < self._ends.get(recorded.key, 0):
            self._raced.add(recorded.conversation)
        self._ends[recorded.key] = times[1]
        if response_id:
            self._response_ids[recorded] = response_id
            self._by_response[response_id] = recorded

    def _place_for(self, asked: float, ended: float) -> int:
        """Flows are written as they end, so one goes before those that were asked while it ran.

        Any others keep the file's order, which a person may have chosen.
        """
        place = len(self._asked)
        while place and asked < self._asked[place - 1][0] <= ended:
            place -= 1
        return place

    def end_recording(self) -> None:
        """Call this once, after the last `add` and before the first `match`."""
        self._recorded.forget_items()
        features = Features(self._sources)
        self._candidates = Candidates(features)
        for rank, recorded in enumerate(self._sources):
            self._candidates.add(recorded, rank)
        if self._goes_in_order:
            self._in_order = InOrder(features)
        for rank, (_, recorded) in enumerate(self._asked):
            self._unused.add(recorded, rank, self._labels_of(recorded))
            self._by_key.setdefault(recorded.key, []).append(recorded)
            if not recorded.model_api:
                self._by_key.setdefault((recorded.key, recorded.labels), []).append(recorded)
            elif self._in_order:
                self._in_order.add(recorded)

    def _labels_of(self, recorded: RequestDigest) -> list[Hashable]:
        """All that an unused request may be looked up by."""
        if not recorded.model_api:
            return route_labels(recorded)
        if self._until is None:
            return [recorded.key]
        return [_ANY_TURN, *turn_labels(recorded)]

    def match(self, request: ParsedRequest, repeats: bool = True) -> Match[R] | Unmatched[R]:
        """The recorded exchange for a live request, which then counts as used.

        With `repeats`, a request that has had all its replies gets the last one again.
        """
        if self.is_spent:
            return Unmatched(None)
        found = self._match(request, repeats, hides_names=False)
        if isinstance(found, Unmatched) and any(isinstance(s, PlainName) for s in request.secrets):
            # Earlier releases recorded an account's name as a placeholder, in any text.
            as_before = self._match(request, repeats, hides_names=True)
            if isinstance(as_before, Match):
                return as_before
        return found

    def _match(
        self, request: ParsedRequest, repeats: bool, hides_names: bool
    ) -> Match[R] | Unmatched[R]:
        run, conversation = self._served.get(request.parent) or (RunNames(), None)
        normalised = self._live.normalise(request, run, hides_names)
        live = RequestDigest.of(request, normalised, conversation)
        difference = None
        recorded = self._by_place(live)
        if recorded:
            if recorded.key != live.key:
                difference = self._difference(normalised, recorded)
        elif self._until is not None:
            return self._unfit(normalised, live)
        elif live.key in self._by_key:
            recorded = self._repeat(live.key, live)
        else:
            near = self._candidates.nearest(live)
            if near is None:
                return Unmatched(None)
            found = self._difference(normalised, near)
            same: RequestDigest | None = near
            if found:
                same = self._but_for_secrets(normalised, live) or self._shuffled(normalised, live)
            if same is None:
                return Unmatched(self._sources[near], found or "")
            recorded = self._repeat(same.key, live)
        if recorded not in self._unused.ranks and not repeats:
            return UsedUp(self._sources[recorded], times=len(self._by_key[recorded.key]))
        self._unused.remove(recorded)
        if recorded.conversation in self._raced:
            self._raced_replies.append(self._sources[recorded])
        if recorded in self._response_ids:
            self._served.put(self._response_ids[recorded], (live.run, live.conversation))
        self._agents.update(zip(recorded.run.agents, live.run.agents, strict=False))
        renaming = renaming_between(recorded.run, live.run, self._agents)
        return Match(self._sources[recorded], renaming, difference)

    def _by_place(self, live: RequestDigest) -> RequestDigest | None:
        """The exchange whose turn it is, if requests need not be the same."""
        if self._until is not None and live.model_api:
            return self._unused.first(turn_labels(live))
        if self._until is not None:
            return self._unused.first(route_labels(live))
        if self._in_order is None:
            return None
        if live.model_api:
            return self._in_order.take(live)
        if live.key in self._by_key:  # Asked once more than recorded, it takes no other's reply.
            return None
        return self._unused.first(route_labels(live))

    def _unfit(self, normalised: NormalisedRequest, live: RequestDigest) -> Unmatched[R]:
        """Why none of the replies that `until` allows has the form that this request needs."""
        due = self._unused.first([_ANY_TURN])
        if not (live.model_api and due):
            return Unmatched(None)
        source = self._sources[due]
        if due.model_api != live.model_api:
            return Unmatched(source, self._difference(normalised, due) or "")
        if live.streamed:
            return Unmatched(source, "stream is true, recorded as false")
        return Unmatched(source, "stream is false, recorded as true")

    def _repeat(self, key: bytes, live: RequestDigest) -> RequestDigest:
        """The first unused exchange that has this key, or else the last one again."""
        label = (key, live.labels) if (key, live.labels) in self._by_key else key
        return self._unused.first([label]) or self._by_key[label][-1]

    def _but_for_secrets(
        self, normalised: NormalisedRequest, live: RequestDigest
    ) -> RequestDigest | None:
        """The exchange that differs only in secrets whose live values the relay does not know."""
        candidates = self._with_secrets.candidates(live)
        return next((one for one in candidates if not self._difference(normalised, one)), None)

    def _shuffled(self, normalised: NormalisedRequest, live: RequestDigest) -> RequestDigest | None:
        """The exchange that differs only in the order in which it quotes replies that raced."""
        replies = [
            text for source in self._raced_replies for text in texts_of(self._recall_reply(source))
        ]
        if not replies:
            return None
        # Those that are used come last, since a recording may have many rounds that look alike.
        candidates = dict.fromkeys((*self._unused.ranks, *self._sources))
        for recorded in nlargest(_MOST_TRIED, candidates, key=live.likeness):
            shuffle = Shuffle(replies)
            if not self._difference(normalised, recorded, shuffle.alike) and shuffle.is_even:
                return recorded
        return None

    def _difference(
        self, live: NormalisedRequest, recorded: RequestDigest, alike: Alike | None = None
    ) -> str | None:
        request = self._recall(self._sources[recorded])
        normalised = self._recorded.normalise(request, recorded.run)
        return first_difference(live, normalised, request.supplied, request.stand_ins, alike)

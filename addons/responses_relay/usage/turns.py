"""One turn of a conversation: where its request stands, its reply, and how it was counted."""

from dataclasses import dataclass, field
from heapq import nlargest
from itertools import chain, count
from operator import sub

from responses_relay.api import items, jsontext
from responses_relay.api.caller import Caller
from responses_relay.api.items import History
from responses_relay.api.jsontext import Object
from responses_relay.api.observer import Observer, ResponsesObserver
from responses_relay.api.outcome import Result, Usage
from responses_relay.api.request import Request
from responses_relay.usage.breaks import CacheBreak, Predecessor, Prompt, shared
from responses_relay.usage.lineage import Conversation, ConversationNames
from responses_relay.usage.tally import LARGEST, LargeItem, Rate, Tally, Tokens

_MEASURED = 64


@dataclass(frozen=True, slots=True)
class Place:
    """Where a request stands in its conversation."""

    caller: Caller
    request: Request | None
    names: ConversationNames
    conversation: Conversation
    prompt: Prompt
    before: Predecessor | None
    started: float

    @property
    def inherited(self) -> int:
        """How many items the request leaves to its parent."""
        return len(self.prompt.history) - len(self.request.history) if self.request else 0

    @property
    def known(self) -> int:
        """How many first items the conversation had already."""
        return shared(self.prompt.history, self.before.ended) if self.before else 0

    def largest_new(self, turn: int, least: int) -> list[LargeItem]:
        """Candidates for the largest items, among those that no earlier turn has measured."""
        request, before, inherited = self.request, self.before, self.inherited
        if request is None:
            return []
        first = max(0, min(self.known, len(before.prompt.history)) - inherited) if before else 0
        ends = request.ends[first:]
        spans = map(sub, ends, chain(request.ends[first - 1 : first] or [0], ends))
        indexes = [i for span, i in nlargest(LARGEST, zip(spans, count(first))) if span > least]
        if not request.ends:  # An input that is a string.
            indexes = list(range(first, len(request.history)))
        sizes = [(request.size_of(i), inherited + i) for i in indexes]
        if inherited and before:  # The parent's reply is context too, though it is never sent.
            sizes += zip(reversed(before.output_sizes), count(inherited - 1, -1))
        history = self.prompt.history
        return [LargeItem(size, i + 1, turn, self._kind(i), history.at(i)) for size, i in sizes]

    def _kind(self, index: int) -> int:
        """Chat's `tool` role counts as a system message, but comes after an assistant's."""
        kinds = self.prompt.history.kinds
        chat = self.request and self.request.key == "messages"
        if chat and kinds[index] == items.SYSTEM and items.ASSISTANT in kinds[:index]:
            return items.OTHER_OUTPUT
        return kinds[index]


@dataclass(frozen=True, slots=True)
class ReplyFacts:
    answered: bool
    usage: Usage
    response: Object
    compacts: bool
    """Its output takes the place of the history."""
    history: History = field(default_factory=History)
    sizes: tuple[int, ...] = ()
    types: frozenset[str] = frozenset()
    """All three are of its output. `sizes` has only the last few items."""

    @classmethod
    def of(cls, observer: Observer, compacts: bool) -> "ReplyFacts":
        result = observer.outcome and observer.outcome.result
        answered = result in (Result.COMPLETED, Result.INCOMPLETE)
        if not isinstance(observer, ResponsesObserver):
            return cls(answered, observer.usage, {}, compacts)
        known = (answered, observer.usage, observer.response, compacts)
        try:
            output = observer.output() or []
            sizes = tuple(len(jsontext.dumps(item)) for item in output[-_MEASURED:])
            digests, kinds = map(items.digest_of, output), map(items.kind_of, output)
            history = History(b"".join(digests), bytes(kinds))
            return cls(*known, history, sizes, frozenset(map(items.type_of, output)))
        except (jsontext.Unparsable, RecursionError):
            return cls(*known)


@dataclass(frozen=True, slots=True)
class CountedTurn:
    place: Place
    number: int
    rate: Rate
    tokens: Tokens
    totals: Tokens
    """The conversation's, up to and including this turn."""
    ended: float
    breaks: tuple[CacheBreak, ...]
    """Its own, after any earlier ones that its cache hit confirms."""

    @property
    def cache_break(self) -> CacheBreak | None:
        return next((one for one in self.breaks if one.turn == self.number), None)

    def add_to(self, total: Tally) -> None:
        total.add_turn(self.rate, self.tokens, self.place.started, self.ended)
        for found in self.breaks:
            total.add_break(found)

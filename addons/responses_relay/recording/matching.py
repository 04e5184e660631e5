"""Choosing the recorded exchange that answers a live request.

Only an outline of each recorded request is held. Its text is read again to explain a difference.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from operator import eq

from responses_relay.api import endpoints, jsontext
from responses_relay.api.jsontext import string_at
from responses_relay.api.lru import Lru
from responses_relay.recording.difference import first_difference
from responses_relay.recording.question import Asked, Question, QuestionReader
from responses_relay.recording.volatile import Patterns, Renaming, RunNames

_MOST_LIVE = 10_000
_OPENING_ROLES = ("system", "developer", "user")


@dataclass(frozen=True, slots=True)
class Outline:
    """The little that replay holds of a request: digests, and no text."""

    key: bytes
    """The same for two requests that ask the same."""
    route: str
    streamed: bool
    fields: frozenset[bytes]
    items: tuple[bytes, ...]
    conversation: bytes
    opens: bool
    """Whether this starts a conversation, even if an earlier one started the same way."""

    @classmethod
    def of(cls, asked: Asked, question: Question, inherited: bytes | None) -> "Outline":
        """`inherited` is the conversation of the response that the request names as its parent."""
        fields = sorted(map(jsontext.digest, question.fields.items()))
        key = jsontext.digest([question.route, b"".join([*fields, *question.digests]).hex()])
        roles = (string_at(item, "role") for item in question.items)
        opening = list(takewhile(_OPENING_ROLES.__contains__, roles))
        said = [question.digests[i].hex() for i, role in enumerate(opening) if role == "user"]
        only_opening = len(opening) == len(question.items)
        return cls(
            key=key,
            route=question.route,
            streamed=bool(question.fields.get("stream")),
            fields=frozenset(fields),
            items=question.digests,
            conversation=inherited or jsontext.digest([question.route, asked.conversation or said]),
            opens=only_opening and not asked.conversation and not asked.parent,
        )

    def is_same_kind(self, other: "Outline") -> bool:
        return self.route == other.route and self.streamed == other.streamed

    def likeness(self, other: "Outline") -> tuple[bool, int, int, int]:
        return (
            self.route == other.route,
            sum(map(eq, self.items, other.items)),
            -abs(len(self.items) - len(other.items)),
            -len(self.fields ^ other.fields),
        )


@dataclass(frozen=True, eq=False)
class _Scripted[R]:
    source: R
    outline: Outline
    run: RunNames
    response_id: str | None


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


class Script[R]:
    """A recording's exchanges. Each is known by its source, which `recall` reads again."""

    def __init__(self, recall: Callable[[R], Asked], ignore: Patterns, in_order: bool) -> None:
        self._recall = recall
        self._in_order = in_order
        self._live = QuestionReader(ignore)
        self._recorded = QuestionReader(ignore)
        self._entries: list[_Scripted[R]] = []
        self._by_key: dict[bytes, deque[_Scripted[R]]] = {}
        self._by_response: dict[str | None, _Scripted[R]] = {}
        self._served: Lru[str | None, tuple[RunNames, bytes]] = Lru(_MOST_LIVE)
        # For replay in order: what is left of each conversation, by its recorded and live names.
        self._conversations: list[deque[_Scripted[R]]] = []
        self._latest: dict[bytes, deque[_Scripted[R]]] = {}
        self._following: Lru[bytes, deque[_Scripted[R]]] = Lru(_MOST_LIVE)
        self._firsts: set[_Scripted[R]] = set()

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, source: R, asked: Asked, response_id: str | None) -> None:
        run = RunNames()
        conversation = None
        parent = self._by_response.get(asked.parent)
        if parent:
            run = parent.run
            conversation = parent.outline.conversation
        question = self._recorded.read(asked, run)
        outline = Outline.of(asked, question, conversation)
        entry = _Scripted(source, outline, question.run, response_id)
        self._entries.append(entry)
        self._by_key.setdefault(outline.key, deque()).append(entry)
        if response_id:
            self._by_response[response_id] = entry
        if outline.opens or outline.conversation not in self._latest:
            self._latest[outline.conversation] = deque()
            self._conversations.append(self._latest[outline.conversation])
            self._firsts.add(entry)
        self._latest[outline.conversation].append(entry)

    def answer(self, asked: Asked) -> Match[R] | Unmatched[R]:
        run, conversation = self._served.get(asked.parent) or (RunNames(), None)
        question = self._live.read(asked, run)
        outline = Outline.of(asked, question, conversation)
        entry = None
        difference = None
        if self._in_order and endpoints.api_at(asked.route):
            entry = self._next(outline)
        if entry:
            if entry.outline.key != outline.key:
                difference = self._difference(question, entry)
        elif outline.key in self._by_key:
            entry = self._take(outline.key)
        elif not self._entries:
            return Unmatched(None)
        else:
            nearest = _nearest(outline, self._entries)
            found = self._difference(question, nearest)
            if found:
                return Unmatched(nearest.source, found)
            entry = self._take(nearest.outline.key)
        if entry.response_id:
            self._served.put(entry.response_id, (question.run, outline.conversation))
        return Match(entry.source, Renaming.between(entry.run, question.run), difference)

    def _take(self, key: bytes) -> _Scripted[R]:
        """A repeated request gets its replies in recorded order, and then the last one again."""
        entries = self._by_key[key]
        if len(entries) > 1:
            return entries.popleft()
        return entries[0]

    def _next(self, live: Outline) -> _Scripted[R] | None:
        """The next exchange of the recorded conversation that this live one follows."""
        followed = None
        if not live.opens:
            followed = self._following.get(live.conversation)
        waiting = {
            rest[0]: rest
            for rest in [followed, *self._conversations]
            if rest and rest[0].outline.is_same_kind(live)
        }
        same = [entry for entry in waiting if entry.outline.key == live.key]
        if same:
            choices = same
        elif followed is not None:
            choices = [entry for entry, rest in waiting.items() if rest is followed]
        else:
            choices = [entry for entry in waiting if entry in self._firsts]
            if not choices and not live.opens:
                choices = list(waiting)
        if not choices:
            return None
        rest = waiting[_nearest(live, choices)]
        self._following.put(live.conversation, rest)
        return rest.popleft()

    def _difference(self, live: Question, entry: _Scripted[R]) -> str | None:
        asked = self._recall(entry.source)
        return first_difference(live, self._recorded.read(asked, entry.run), asked.supplied)


def _nearest[R](live: Outline, entries: Sequence[_Scripted[R]]) -> _Scripted[R]:
    """Of several that are as near, the first."""
    return max(entries, key=lambda entry: live.likeness(entry.outline))

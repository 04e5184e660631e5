"""Choosing the recorded exchange that answers a live request."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from responses_relay.api import endpoints
from responses_relay.api.lru import Lru
from responses_relay.recording.difference import first_difference
from responses_relay.recording.outline import Outline
from responses_relay.recording.question import Asked, Question, Reader
from responses_relay.recording.volatile import Patterns, Renaming, Run

_MOST_LIVE = 10_000


@dataclass(frozen=True, eq=False)
class _Entry[R]:
    source: R
    outline: Outline
    run: Run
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
        self._recall, self._in_order = recall, in_order
        self._live, self._recorded = Reader(ignore), Reader(ignore)
        self._entries: list[_Entry[R]] = []
        self._by_key: dict[bytes, deque[_Entry[R]]] = {}
        self._by_response: dict[str | None, _Entry[R]] = {}
        self._served: Lru[str | None, tuple[Run, bytes]] = Lru(_MOST_LIVE)
        # For replay in order: what is left of each conversation, by its recorded and live names.
        self._conversations: list[deque[_Entry[R]]] = []
        self._latest: dict[bytes, deque[_Entry[R]]] = {}
        self._following: Lru[bytes, deque[_Entry[R]]] = Lru(_MOST_LIVE)
        self._firsts: set[_Entry[R]] = set()

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, source: R, asked: Asked, response_id: str | None) -> None:
        parent = self._by_response.get(asked.parent)
        question = self._recorded.read(asked, parent.run if parent else Run())
        outline = Outline.of(asked, question, parent.outline.conversation if parent else None)
        entry = _Entry(source, outline, question.run, response_id)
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
        run, conversation = self._served.get(asked.parent) or (Run(), None)
        question = self._live.read(asked, run)
        outline, difference = Outline.of(asked, question, conversation), None
        if self._in_order and endpoints.api_at(asked.route) and (entry := self._next(outline)):
            if entry.outline.key != outline.key:
                difference = self._difference(question, entry)
        elif outline.key in self._by_key:
            entry = self._take(outline.key)
        elif not self._entries:
            return Unmatched(None)
        else:
            nearest = _nearest(outline, self._entries)
            if found := self._difference(question, nearest):
                return Unmatched(nearest.source, found)
            entry = self._take(nearest.outline.key)
        if entry.response_id:
            self._served.put(entry.response_id, (question.run, outline.conversation))
        return Match(entry.source, Renaming.between(entry.run, question.run), difference)

    def _take(self, key: bytes) -> _Entry[R]:
        """A repeated request gets its replies in recorded order, and then the last one again."""
        entries = self._by_key[key]
        return entries.popleft() if len(entries) > 1 else entries[0]

    def _next(self, live: Outline) -> _Entry[R] | None:
        """The next exchange of the recorded conversation that this live one follows."""
        followed = None if live.opens else self._following.get(live.conversation)
        waiting = {
            rest[0]: rest
            for rest in [followed, *self._conversations]
            if rest
            and (rest[0].outline.route, rest[0].outline.streamed) == (live.route, live.streamed)
        }
        if same := [entry for entry in waiting if entry.outline.key == live.key]:
            choices = same
        elif followed is not None:
            choices = [entry for entry, rest in waiting.items() if rest is followed]
        else:
            choices = [entry for entry in waiting if entry in self._firsts or not live.opens]
            choices = [entry for entry in choices if entry in self._firsts] or choices
        if not choices:
            return None
        rest = waiting[_nearest(live, choices)]
        self._following.put(live.conversation, rest)
        return rest.popleft()

    def _difference(self, live: Question, entry: _Entry[R]) -> str | None:
        asked = self._recall(entry.source)
        return first_difference(live, self._recorded.read(asked, entry.run), asked.supplied)


def _nearest[R](live: Outline, entries: Sequence[_Entry[R]]) -> _Entry[R]:
    """Of several that are as near, the first."""
    return max(entries, key=lambda entry: live.likeness(entry.outline))

"""Choosing the recorded exchange that answers a live request.

Only an outline of each recorded request is held. Its text is read again to explain a difference.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from operator import eq
from typing import Any

from responses_relay.api import endpoints, items, jsontext
from responses_relay.api.codex_outputs import is_subagent_notice
from responses_relay.api.credentials import PlainName
from responses_relay.api.jsontext import list_at, string_at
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
    answers: bytes | None
    """What names the latest reply that the request builds on, if it builds on one."""
    replies: bytes
    """A digest of all that the model has said so far."""

    @classmethod
    def of(cls, asked: Asked, question: Question, inherited: bytes | None) -> "Outline":
        """`inherited` is the conversation of the response that the request names as its parent."""
        fields = sorted(map(jsontext.digest, question.fields.items()))
        read = list(zip(question.items, question.digests, strict=True))
        compared = tuple(digest for item, digest in read if not is_subagent_notice(item))
        replied = (digest for item, digest in read if items.kind_of(item) in items.FROM_MODEL)
        key = jsontext.digest([question.route, b"".join([*fields, *compared]).hex()])
        roles = (string_at(item, "role") for item in question.items)
        opening = list(takewhile(_OPENING_ROLES.__contains__, roles))
        said = [question.digests[i].hex() for i, role in enumerate(opening) if role == "user"]
        only_opening = len(opening) == len(question.items)
        return cls(
            key=key,
            route=question.route,
            streamed=bool(question.fields.get("stream")),
            fields=frozenset(fields),
            items=compared,
            conversation=inherited or jsontext.digest([question.route, asked.conversation or said]),
            opens=only_opening and not asked.conversation and not asked.parent,
            answers=_answered(asked, question),
            replies=jsontext.digest(b"".join(replied).hex()),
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


def _answered(asked: Asked, question: Question) -> bytes | None:
    if asked.parent:
        return jsontext.digest(asked.parent)
    for item in reversed(question.items):
        mark = _mark_of_reply(item)
        if mark:
            return jsontext.digest(mark)
    return None


def _mark_of_reply(item: Any) -> Any:
    """What a client keeps of a reply, whatever else it changes: an id, or the words."""
    call_id = string_at(item, "call_id") or string_at(item, "tool_call_id")
    if call_id:
        return call_id
    if string_at(item, "role") == "assistant":
        return [string_at(part, "text") for part in list_at(item, "content")]
    if items.type_of(item) == "item_reference":
        return item.get("id")
    return None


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


type _Loop[R] = deque[_Scripted[R]]


class _InOrder[R]:
    """What is left of each recorded conversation, and which of them each live one follows.

    Loops that share a prompt share a name too. Only the replies that they echo tell them apart.
    """

    def __init__(self) -> None:
        self._loops: list[_Loop[R]] = []
        self._named: dict[bytes, list[_Loop[R]]] = {}
        self._firsts: set[_Scripted[R]] = set()
        self._followed: Lru[bytes, list[bytes]] = Lru(_MOST_LIVE)
        """For each live name, the recorded ones that it has followed."""

    def add(self, entry: _Scripted[R]) -> None:
        loops = self._named.setdefault(entry.outline.conversation, [])
        if entry.outline.opens or not loops:
            loops.append(deque())
            self._loops.append(loops[-1])
            self._firsts.add(entry)
        loops[-1].append(entry)

    def take(self, live: Outline) -> _Scripted[R] | None:
        """The next exchange of the recorded conversation that this live one follows."""
        names = self._followed.get(live.conversation) or []
        followed = []
        if not live.opens:
            followed = [loop for name in names for loop in self._named[name]]
        entry = self._choice(live, followed)
        if entry is None:
            return None
        name = entry.outline.conversation
        for loop in self._named[name]:
            if entry in loop:
                loop.remove(entry)
        if name not in names:
            self._followed.put(live.conversation, [*names, name])
        return entry

    def _choice(self, live: Outline, followed: list[_Loop[R]]) -> _Scripted[R] | None:
        due = _due(live, [*followed, *self._loops])
        same = [entry for entry in due if entry.outline.key == live.key]
        if same:
            return same[0]
        if followed:
            return _continuation(live, followed)
        choices = [entry for entry in due if entry in self._firsts]
        if not choices and not live.opens:
            choices = due
        if not choices:
            return None
        return _nearest(live, choices)


def _due[R](live: Outline, loops: list[_Loop[R]]) -> list[_Scripted[R]]:
    return [loop[0] for loop in loops if loop and loop[0].outline.is_same_kind(live)]


def _continuation[R](live: Outline, followed: list[_Loop[R]]) -> _Scripted[R] | None:
    """The exchange that builds on the same reply as the live request does."""

    def closeness(entry: _Scripted[R]) -> tuple[bool, bool]:
        return entry.outline.key == live.key, entry.outline.replies == live.replies

    waiting = (entry for loop in followed for entry in loop if entry.outline.is_same_kind(live))
    echoing = [entry for entry in waiting if entry.outline.answers == live.answers]
    if echoing and live.answers:
        return max(echoing, key=closeness)
    # Where several loops share the name, the next exchange may well be another's.
    due = _due(live, followed)
    if due and (len(followed) == 1 or not live.answers):
        return due[0]
    return None


class Script[R]:
    """A recording's exchanges. Each is known by its source, which `recall` reads again."""

    def __init__(self, recall: Callable[[R], Asked], ignore: Patterns, in_order: bool) -> None:
        self._recall = recall
        self._in_order: _InOrder[R] | None = None
        if in_order:
            self._in_order = _InOrder()
        self._live = QuestionReader(ignore)
        self._recorded = QuestionReader(ignore)
        self._entries: list[_Scripted[R]] = []
        self._by_key: dict[bytes, deque[_Scripted[R]]] = {}
        self._by_response: dict[str | None, _Scripted[R]] = {}
        self._served: Lru[str | None, tuple[RunNames, bytes]] = Lru(_MOST_LIVE)
        self._agents: dict[str, str] = {}
        """The latest live id of each recorded subagent."""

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
        if self._in_order:
            self._in_order.add(entry)

    def answer(self, asked: Asked) -> Match[R] | Unmatched[R]:
        found = self._answer(asked, hides_names=False)
        if isinstance(found, Unmatched) and any(isinstance(s, PlainName) for s in asked.secrets):
            # Earlier releases recorded an account's name as a placeholder, in any text.
            as_before = self._answer(asked, hides_names=True)
            if isinstance(as_before, Match):
                return as_before
        return found

    def _answer(self, asked: Asked, hides_names: bool) -> Match[R] | Unmatched[R]:
        run, conversation = self._served.get(asked.parent) or (RunNames(), None)
        question = self._live.read(asked, run, hides_names)
        outline = Outline.of(asked, question, conversation)
        entry = None
        difference = None
        if self._in_order and endpoints.api_at(asked.route):
            entry = self._in_order.take(outline)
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
        self._agents.update(zip(entry.run.agents, question.run.agents, strict=False))
        renaming = Renaming.between(entry.run, question.run, self._agents)
        return Match(entry.source, renaming, difference)

    def _take(self, key: bytes) -> _Scripted[R]:
        """A repeated request gets its replies in recorded order, and then the last one again."""
        entries = self._by_key[key]
        if len(entries) > 1:
            return entries.popleft()
        return entries[0]

    def _difference(self, live: Question, entry: _Scripted[R]) -> str | None:
        asked = self._recall(entry.source)
        return first_difference(live, self._recorded.read(asked, entry.run), asked.supplied)


def _nearest[R](live: Outline, entries: Sequence[_Scripted[R]]) -> _Scripted[R]:
    """Of several that are as near, the first."""
    return max(entries, key=lambda entry: live.likeness(entry.outline))

"""Choosing the recorded exchange that answers a live request."""

from collections.abc import Callable
from dataclasses import dataclass

from responses_relay.api.credentials import PlainName
from responses_relay.replay.difference import first_difference
from responses_relay.replay.order import MOST_LIVE, InOrder, next_on_route, next_turn
from responses_relay.replay.outline import Outline, Scripted, nearest
from responses_relay.replay.question import Asked, Question, QuestionReader
from responses_relay.replay.volatile import Patterns, Renaming, RunNames
from responses_relay.support.lru import Lru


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
    """A recording's exchanges. Each is known by its source, which `recall` reads again.

    With `until`, it has only so many replies of a model, and serves each once, whatever is asked.
    """

    def __init__(
        self,
        recall: Callable[[R], Asked],
        ignore: Patterns,
        in_order: bool,
        until: int | None = None,
    ) -> None:
        self.turns = 0
        """How many recorded requests are to a model, also beyond `until`."""
        self._recall = recall
        self._until = until
        self._in_order: InOrder[R] | None = None
        if in_order:
            self._in_order = InOrder()
        self.live_reader = QuestionReader(ignore)
        self._recorded = QuestionReader(ignore)
        self._entries: list[Scripted[R]] = []
        self._unused: dict[Scripted[R], None] = {}
        self._by_key: dict[bytes, list[Scripted[R]]] = {}
        self._by_response: dict[str | None, Scripted[R]] = {}
        self._served: Lru[str | None, tuple[RunNames, bytes]] = Lru(MOST_LIVE)
        self._agents: dict[str, str] = {}
        """The latest live id of each recorded subagent."""

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def is_spent(self) -> bool:
        """Whether every reply of a model that `until` allows has been served."""
        return self._until is not None and not self._unused_turns()

    def unused(self) -> list[R]:
        """The replies that were never served, in recorded order."""
        return [entry.source for entry in list(self._unused)]  # A thread may be serving one.

    def _unused_turns(self) -> list[Scripted[R]]:
        return [entry for entry in self._unused if entry.outline.model_api]

    def add(self, source: R, asked: Asked, response_id: str | None) -> None:
        if asked.is_to_model:
            self.turns += 1
        if self._until is not None and self.turns > self._until:
            return
        run = RunNames()
        conversation = None
        parent = self._by_response.get(asked.parent)
        if parent:
            run = parent.run
            conversation = parent.outline.conversation
        question = self._recorded.read(asked, run)
        outline = Outline.of(asked, question, conversation)
        entry = Scripted(source, outline, question.run, response_id)
        self._entries.append(entry)
        self._unused[entry] = None
        self._by_key.setdefault(outline.key, []).append(entry)
        if response_id:
            self._by_response[response_id] = entry
        if self._in_order and asked.is_to_model:
            self._in_order.add(entry)

    def end_recording(self) -> None:
        """The last request's items would only take memory, and slow down garbage collection."""
        self._recorded.forget_items()

    def answer(self, asked: Asked) -> Match[R] | Unmatched[R]:
        if self.is_spent:
            return Unmatched(None)
        found = self._answer(asked, hides_names=False)
        if isinstance(found, Unmatched) and any(isinstance(s, PlainName) for s in asked.secrets):
            # Earlier releases recorded an account's name as a placeholder, in any text.
            as_before = self._answer(asked, hides_names=True)
            if isinstance(as_before, Match):
                return as_before
        return found

    def _answer(self, asked: Asked, hides_names: bool) -> Match[R] | Unmatched[R]:
        run, conversation = self._served.get(asked.parent) or (RunNames(), None)
        question = self.live_reader.read(asked, run, hides_names)
        outline = Outline.of(asked, question, conversation)
        difference = None
        entry = self._by_place(outline)
        if entry:
            if entry.outline.key != outline.key:
                difference = self._difference(question, entry)
        elif self._until is not None:
            return self._unfit(question, outline)
        elif outline.key in self._by_key:
            entry = self._repeat(outline.key, outline)
        elif not self._entries:
            return Unmatched(None)
        else:
            near = nearest(outline, self._entries)
            found = self._difference(question, near)
            if found:
                return Unmatched(near.source, found)
            entry = self._repeat(near.outline.key, outline)
        self._unused.pop(entry, None)
        if entry.response_id:
            self._served.put(entry.response_id, (question.run, outline.conversation))
        self._agents.update(zip(entry.run.agents, question.run.agents, strict=False))
        renaming = Renaming.between(entry.run, question.run, self._agents)
        return Match(entry.source, renaming, difference)

    def _by_place(self, live: Outline) -> Scripted[R] | None:
        """The exchange whose turn it is, if requests need not be the same."""
        if self._until is not None and live.model_api:
            return next_turn(live, list(self._unused))
        if self._until is not None:
            return next_on_route(live, list(self._unused))
        if self._in_order is None:
            return None
        if live.model_api:
            return self._in_order.take(live)
        if live.key in self._by_key:  # Asked once more than recorded, it takes no other's reply.
            return None
        return next_on_route(live, list(self._unused))

    def _unfit(self, question: Question, live: Outline) -> Unmatched[R]:
        if not live.model_api:
            return Unmatched(None)
        due = self._unused_turns()[0]
        if due.outline.model_api != live.model_api:
            return Unmatched(due.source, self._difference(question, due) or "")
        if live.streamed:
            return Unmatched(due.source, "stream is true, recorded as false")
        return Unmatched(due.source, "stream is false, recorded as true")

    def _repeat(self, key: bytes, live: Outline) -> Scripted[R]:
        """A repeated request gets its replies in recorded order, and then the last one again."""
        entries = self._by_key[key]
        if not live.model_api:
            entries = [entry for entry in entries if entry.outline.labels == live.labels] or entries
        return next((entry for entry in entries if entry in self._unused), entries[-1])

    def _difference(self, live: Question, entry: Scripted[R]) -> str | None:
        asked = self._recall(entry.source)
        return first_difference(live, self._recorded.read(asked, entry.run), asked.supplied)

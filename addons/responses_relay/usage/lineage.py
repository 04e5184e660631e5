"""Which conversation a request continues. This only labels: what the model sees never rests on it.

The first of these that applies decides:
1. The thread that it names: its `thread-id` header, or a `conversation` that the upstream holds.
2. The response that it names as its parent.
3. The conversation with a recent request that it repeats, with one reply and new input after it.
4. The conversation that has most of its items: it was edited, trimmed, compacted or forked.
5. The session or cache key that it names, unless it looks like a fresh start.

Two requests that name different sessions, as a subagent and its parent do, never share one.

Each finished turn leaves a few *clues*, which lead a later request to its conversation without a
search. Every clue starts with the caller's digest.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count

from responses_relay.api import items
from responses_relay.api.items import History
from responses_relay.support.lru import Lru
from responses_relay.usage.breaks import CacheBreak, Predecessor
from responses_relay.usage.tally import Tally

_RECENT = 4
_LONG = 10_000
"""Of a conversation with this many items, only the latest turn is kept."""
_PER_CLUE = 8
_MOST_SAMPLES = 256
"""So many conversations may wait at the very same request, as samples of one task do."""
_COMPARED = 256
_BYTES_PER_CLUE = 600
_NUMBERS_PER_WEIGHT = 32


@dataclass(frozen=True, slots=True)
class ConversationNames:
    """What a request says of where it belongs, as digests. What it does not say is empty."""

    caller: bytes
    thread: bytes = b""
    session: bytes = b""
    """From the `thread-id` or `session-id` header."""
    cache_key: bytes = b""
    parent: bytes = b""

    @property
    def own(self) -> bytes:
        return self.thread or self.session or self.cache_key

    @property
    def clues(self) -> list[bytes]:
        if not self.own:
            return []
        return [b"n" + self.own]


@dataclass(eq=False)
class Conversation:
    number: int
    names: ConversationNames
    cache_key: str
    """What `relay_cache_key` sends."""
    tally: Tally
    recent: list[Predecessor] = field(default_factory=list)
    """Its last few turns, latest first."""
    unconfirmed: list[CacheBreak] = field(default_factory=list)
    """Breaks from before the upstream had shown that it has a cache."""

    opening: bytes = b""
    """The digest of its first request's items."""
    is_waiting: bool = False
    """A request has been placed in it, and has not ended."""

    def predecessor_of(self, history: History, fields: bytes) -> Predecessor | None:
        """Of those that share as much, one with the same `fields` comes before a side request."""

        def rank(turn: Predecessor) -> tuple[int, bool]:
            return history.shared_with(turn.ended), turn.prompt.fields == fields

        return max((turn for turn in self.recent if turn.answered), key=rank, default=None)

    def add(self, turn: Predecessor) -> None:
        """The longest turn stays, so that no number of side requests can push it out."""
        answered = [earlier for earlier in self.recent if earlier.answered]
        if len(turn.ended) >= _LONG:
            answered = []
        kept = answered[: _RECENT - 1]
        longest = max(answered, key=lambda earlier: len(earlier.ended), default=None)
        if longest and not turn.compacted and all(one is not longest for one in kept):
            kept[-1] = longest
        self.recent = [turn, *kept]
        self.opening = self.opening or turn.prompt.history.digest()
        self.is_waiting = False

    def weight(self) -> int:
        tally = self.tally
        turns = (
            1500 + 2 * len(turn.ended.digests) + 200 * len(turn.prompt.tools)
            for turn in self.recent
        )
        entries = len(tally.bill) + len(tally.breaks) + len(self.unconfirmed)
        return 2500 + sum(turns) + 500 * entries


class Lineage:
    def __init__(self, budget: int) -> None:
        """`budget` is the conversations' bytes. Their clues take up to half as much again."""
        self._conversations: Lru[int, Conversation] = Lru(budget)
        self._clues: Lru[bytes, tuple[int, ...]] = Lru(budget // _BYTES_PER_CLUE)
        self._numbers = count()

    def begin(self, names: ConversationNames, cache_key: str, tally: Tally) -> Conversation:
        conversation = Conversation(next(self._numbers), names, cache_key, tally)
        self._keep(conversation, names.clues)
        return conversation

    def find(
        self,
        names: ConversationNames,
        history: History,
        instructions: bytes | None,
        chat_opening_at: Callable[[int], bytes],
    ) -> Conversation | None:
        """`chat_opening_at` gives the digest of how the chat message at an index begins."""
        named = self._named(names)
        latest_named = next(iter(named), None)
        if names.thread:
            return latest_named
        if names.parent:
            parents = self._led_to(names, b"p" + names.parent)
            return next((one for one in parents if _may_join(names, one)), latest_named)
        found = self._continued(names, history, chat_opening_at)
        found = found or self._overlapping(names, history)
        if found:
            return found
        owners = [one for one in named if _belongs(names, history, instructions, one)]
        return max(owners, key=lambda one: _has_instructions(one, instructions), default=None)

    def remember(
        self, conversation: Conversation, names: ConversationNames, turn: Predecessor
    ) -> None:
        asked = turn.prompt.history
        ended = turn.ended
        conversation.add(turn)
        ends = (asked.at(len(asked) - 1), asked.at(asked.kinds.rfind(items.USER)))
        clues = [b"i" + digest for digest in {*ends, ended.at(len(ended) - 1)} if digest]
        clues.append(b"h" + asked.digest())
        if turn.response_id:
            clues.append(b"p" + turn.response_id)
        clues += names.clues
        self._keep(conversation, clues)

    def refresh(self, conversation: Conversation) -> None:
        """Keep a conversation that has no history, and is found by its name alone."""
        self._keep(conversation, conversation.names.clues)

    def _keep(self, conversation: Conversation, clues: list[bytes]) -> None:
        number = conversation.number
        self._conversations.put(number, conversation, conversation.weight())
        for clue in clues:
            key = conversation.names.caller + clue
            others = [other for other in self._clues.get(key) or () if other != number]
            most = _PER_CLUE
            if clue.startswith(b"h"):
                most = _MOST_SAMPLES
            numbers = (number, *others)[:most]
            self._clues.put(key, numbers, 1 + len(numbers) // _NUMBERS_PER_WEIGHT)

    def _led_to(self, names: ConversationNames, clue: bytes) -> list[Conversation]:
        """The conversations that left a clue, latest first."""
        numbers = self._clues.get(names.caller + clue) or ()
        return list(filter(None, map(self._conversations.get, numbers)))

    def _named(self, names: ConversationNames) -> list[Conversation]:
        """The conversations that went by the request's own name, latest first."""
        if not names.own:
            return []
        return self._led_to(names, b"n" + names.own)

    def _continued(
        self, names: ConversationNames, history: History, chat_opening_at: Callable[[int], bytes]
    ) -> Conversation | None:
        """A request with no reply in it continues only a turn that failed. Else it starts anew."""
        reply = history.latest_reply()
        length = len(history)
        if reply:
            length = reply.start
        candidates = self._led_to(names, b"h" + history.digest_of_first(length))
        if reply and len(candidates) == _MOST_SAMPLES:
            candidates += self._led_to(names, b"i" + history.at(reply[-1]))
        found = [
            (one, turn)
            for one in candidates
            if _may_join(names, one)
            for turn in one.recent
            if len(turn.prompt.history) == length
            and history.digests.startswith(turn.prompt.history.digests)
            and (reply or not turn.answered)
        ]
        opening = b""
        if reply and len(found) > 1:
            opening = chat_opening_at(length)

        def rank(pair: tuple[Conversation, Predecessor]) -> tuple[int, ...]:
            """Samples that are still alike each go on with a conversation of their own."""
            one, turn = pair
            is_free = turn is one.recent[0] and not one.is_waiting
            is_echoed = turn.chat_opening == opening
            has_same_name = one.names.own == names.own
            return history.shared_with(turn.ended), is_echoed, is_free, has_same_name

        if not found:
            return None
        return max(found, key=rank)[0]

    def _overlapping(self, names: ConversationNames, history: History) -> Conversation | None:
        """System messages prove nothing, since unrelated conversations share them."""
        end = history.latest_reply().stop or len(history) - 1
        start = max(_system_items(history), end - _COMPARED)
        past = {history.at(index) for index in range(start, end)}
        found = {one for digest in past for one in self._led_to(names, b"i" + digest)}

        def rank(one: Conversation) -> tuple[int, bool, float, int]:
            held: set[bytes] = set()
            for turn in one.recent:
                held |= _latest_items(turn.prompt.history) | _latest_items(turn.ended)
            return len(past & held), one.names.own == names.own, one.recent[0].time, one.number

        ranks = {rank(one): one for one in found if _may_join(names, one)}
        best = max(ranks, default=None)
        if best is None:
            return None
        in_common = best[0]
        if 2 * in_common < len(past):
            return None
        return ranks[best]


def _system_items(history: History) -> int:
    """How many it opens with."""
    return len(history) - len(history.kinds.lstrip(bytes([items.SYSTEM])))


def _latest_items(history: History) -> set[bytes]:
    return set(map(history.at, range(len(history))[-4 * _COMPARED :]))


def _may_join(names: ConversationNames, conversation: Conversation) -> bool:
    return names.session in (b"", conversation.names.session)


def _has_instructions(conversation: Conversation, instructions: bytes | None) -> bool:
    used = [turn.prompt.parts.get("instructions") for turn in conversation.recent]
    return instructions in used


def _belongs(
    names: ConversationNames, history: History, instructions: bytes | None, named: Conversation
) -> bool:
    """Whether a request that no earlier item ties to the conversation that it names is part of it.

    One with other instructions is a subagent's. A cache key is often shared by many conversations,
    so there the request must also be shorter, as a summary is, and no new sample of the same task.
    """
    if history.latest_reply():
        return True
    if not named.recent:
        return bool(names.session)
    latest = named.recent[0].prompt
    if not names.session and history.digest() == named.opening:
        return False
    if history.digests == latest.history.digests:
        return True
    prompts = {one.at(0) for one in (history, latest.history) if _system_items(one)}
    if instructions != latest.parts.get("instructions") or len(prompts) > 1:
        return False
    return bool(names.session) or len(history) < len(latest.history)

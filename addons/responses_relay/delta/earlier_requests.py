"""Recent requests, kept to say why no checkpoint fits. No decision rests on them."""

from collections.abc import Iterable
from dataclasses import dataclass

from responses_relay.api import items, jsontext
from responses_relay.api.item_types import KNOWN_BY_ID
from responses_relay.api.items import History
from responses_relay.api.request import Request
from responses_relay.delta import echo
from responses_relay.delta.misses import Cause, Miss
from responses_relay.support.lru import Lru

_EARLIER_BUDGET = 1024**2
_EARLIER_OVERHEAD = 1200
_FORKS_PER_CONVERSATION = 4
_MOST_REPLY_MARKS = 2048
_UNSEEN = Miss.of(Cause.NO_CHECKPOINT, "the earlier turns were not seen, or have expired")
_NO_PARENT = Miss.of(Cause.NO_CHECKPOINT, "these items were seen, but no turn before them is held")


@dataclass(frozen=True, slots=True)
class EarlierRequest:
    history: History
    """Of its request."""
    settings: dict[str, bytes]
    output: bytes
    """The shape of its reply, as JSON."""
    unusable: Miss | None
    """Why it left no checkpoint."""
    explanation: Miss | None
    """Why it found none, which holds again if it is repeated."""

    def change_in(self, request: Request) -> str | None:
        """The first item of the turn that this request has changed, in words."""
        shared = request.history.shared_with(self.history, exactly=True)
        if shared == len(request.history):
            return None
        if shared == len(self.history):
            shape = jsontext.loads(self.output)
            return echo.difference(request.items(shared, shared + len(shape)), shape, shared)
        if request.history.at(shared) != self.history.at(shared):
            return f"item {shared + 1} differs"
        kind = items.type_of(request.items(shared, shared + 1)[0])
        fields = "status, id, phase or annotations"
        if kind in KNOWN_BY_ID:
            fields = "content"
        return f"item {shared + 1}: {kind[:40]} has other {fields}"


class EarlierRequests:
    """The last turn of each recent conversation, and of its latest forks."""

    def __init__(self) -> None:
        self._recent: Lru[bytes, tuple[EarlierRequest, ...]] = Lru(_EARLIER_BUDGET)
        self._by_reply: Lru[bytes, bytes] = Lru(_MOST_REPLY_MARKS)
        """The conversation of each recent reply, for a request whose first message has changed."""

    def add(self, conversation: bytes, turn: EarlierRequest, replies: Iterable[bytes]) -> None:
        """`replies` are the names by which a later request may know this turn's reply."""
        others = self._recent.get(conversation) or ()
        forks = (t for t in others if not turn.history.digests.startswith(t.history.digests))
        turns = (turn, *forks)[:_FORKS_PER_CONVERSATION]
        weight = sum(_EARLIER_OVERHEAD + t.history.size + len(t.output) for t in turns)
        self._recent.put(conversation, turns, weight)
        for reply in replies:
            self._by_reply.put(reply, conversation)

    def explain(
        self,
        conversation: bytes,
        replies: Iterable[bytes],
        request: Request,
        settings: dict[str, bytes],
        unstored: Miss | None,
    ) -> Miss:
        """`replies` are the names of the latest reply that the request echoes.

        `unstored` is why no turn of this conversation can have left a checkpoint, if known.
        """
        history = request.history
        if not history.latest_reply():
            return Miss.of(Cause.FIRST_TURN)
        turns = self._recent.get(conversation) or self._of_reply(replies)
        last = max(turns, key=lambda turn: history.shared_with(turn.history), default=None)
        if last is None:
            return unstored or _UNSEEN
        # That turn is this request or a later one, so its own reply is not the missing parent.
        repeats = history.shared_with(last.history) == len(history)
        misses = []
        unusable = unstored or (None if repeats else last.unusable)
        if unusable:
            misses.append(unusable)
        item = last.change_in(request)
        if item:
            misses.append(Miss(Cause.ITEM_DIFFERS, item))
        changed = sorted({key for key, _ in settings.items() ^ last.settings.items()})
        if changed:
            misses.append(Miss(Cause.SETTINGS_CHANGED, f"{', '.join(changed[:4])} changed"))
        if misses:
            return Miss(misses[0].cause, "; also ".join(miss.text for miss in misses))
        if not repeats:
            return Miss.of(Cause.NO_CHECKPOINT, "it has expired, or went with its socket")
        is_same = len(history) == len(last.history)
        return last.explanation if is_same and last.explanation else _NO_PARENT

    def _of_reply(self, replies: Iterable[bytes]) -> tuple[EarlierRequest, ...]:
        conversation = next(filter(None, map(self._by_reply.get, replies)), b"")
        return self._recent.get(conversation) or ()


def opening_of(history: History) -> bytes:
    """The digest of the first user message, in any of its spellings."""
    index = history.kinds.find(items.USER)
    if index >= 0:
        return history.at(index)
    return b""

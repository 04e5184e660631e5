"""Recent requests, kept to say why no checkpoint fits. No decision rests on them."""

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


@dataclass(frozen=True, slots=True)
class EarlierRequest:
    history: History
    """Of its request."""
    settings: dict[str, bytes]
    output: bytes
    """The shape of its reply, as JSON."""
    unusable: Miss | None
    """Why it left no checkpoint."""

    def change_in(self, request: Request) -> str | None:
        """The first item of the turn that this request has changed, in words."""
        shared = request.history.shared_with(self.history, exactly=True)
        if shared == len(self.history):
            shape = jsontext.loads(self.output)
            return echo.difference(request.items(shared, shared + len(shape)), shape, shared)
        if shared == len(request.history):
            return None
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

    def add(self, conversation: bytes, turn: EarlierRequest) -> None:
        others = self._recent.get(conversation) or ()
        forks = (t for t in others if not turn.history.digests.startswith(t.history.digests))
        turns = (turn, *forks)[:_FORKS_PER_CONVERSATION]
        weight = sum(_EARLIER_OVERHEAD + t.history.size + len(t.output) for t in turns)
        self._recent.put(conversation, turns, weight)

    def explain(
        self,
        conversation: bytes,
        request: Request,
        settings: dict[str, bytes],
        unstored: Miss | None,
    ) -> Miss:
        """`unstored` is why no turn of this conversation can have left a checkpoint, if known."""
        history = request.history
        if not history.latest_reply():
            return Miss.of(Cause.FIRST_TURN)
        turns = self._recent.get(conversation) or ()
        last = max(turns, key=lambda turn: history.shared_with(turn.history), default=None)
        if last is None or history.shared_with(last.history) == len(history):
            unseen = "the earlier turns were not seen, or have expired"
            return unstored or Miss.of(Cause.NO_CHECKPOINT, unseen)
        misses = []
        unusable = unstored or last.unusable
        if unusable:
            misses.append(unusable)
        item = last.change_in(request)
        if item:
            misses.append(Miss(Cause.ITEM_DIFFERS, item))
        changed = sorted({key for key, _ in settings.items() ^ last.settings.items()})
        if changed:
            misses.append(Miss(Cause.SETTINGS_CHANGED, f"{', '.join(changed[:4])} changed"))
        if not misses:
            return Miss.of(Cause.NO_CHECKPOINT, "it has expired, or went with its socket")
        return Miss(misses[0].cause, "; also ".join(miss.text for miss in misses))


def opening_of(history: History) -> bytes:
    """The digest of the first user message, in any of its spellings."""
    index = history.kinds.find(items.USER)
    if index >= 0:
        return history.at(index)
    return b""

"""What a conversation has shown so far, so that an echo is left out and a repeat is not."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from responses_relay.api import items, jsontext
from responses_relay.support.text import clip
from responses_relay.views import sections
from responses_relay.views.report import excerpts

_LONGEST_CALL = 100


@dataclass(frozen=True, slots=True)
class ShownCall:
    anchor: str
    words: str


class ShownItems:
    """An anchor is an item's place in its conversation on the page, such as `t3-r1`."""

    def __init__(self) -> None:
        self.anchors: dict[bytes, str] = {}
        """Where each item first stands. An echo has the anchor of its reply."""
        self._times: Counter[bytes] = Counter()
        """How often each item stands in the history, as far as that has been shown."""
        self._replied: set[bytes] = set()
        self._unechoed: dict[int, list[str]] = {}
        """The anchors of replies, by their aliases."""
        self._calls: dict[str, ShownCall] = {}

    def has(self, digest: bytes, occurrence: int) -> bool:
        """`occurrence` is 1 for the first such item of a history, 2 for the second, and so on."""
        return occurrence <= self._times[digest]

    def add(self, digest: bytes, occurrence: int, anchor: str) -> None:
        self._times[digest] = max(self._times[digest], occurrence)
        self.anchors.setdefault(digest, anchor)

    def add_reply(self, item: Any, digest: bytes, occurrence: int, anchor: str) -> None:
        self.add(digest, occurrence, anchor)
        self._replied.add(digest)
        for alias in _aliases(item):
            self._unechoed.setdefault(alias, []).append(anchor)

    def take_echoed(self, item: Any, digest: bytes) -> str | None:
        """The anchor of the reply that this is in another spelling. A reply is echoed once."""
        if digest in self._replied:
            return None
        waiting = [self._unechoed.get(alias) for alias in _aliases(item)]
        anchors = [one.pop() for one in waiting if one]
        return next(iter(anchors), None)

    def add_calls(self, item: Any, anchor: str, redact: excerpts.Redact) -> None:
        for call in sections.calls_in(item):
            said = excerpts.of_call(call, redact)
            self._calls[call.call_id or ""] = ShownCall(anchor, clip(said, _LONGEST_CALL))

    def call_answered_by(self, item: Any) -> ShownCall | None:
        call_id = sections.answered_call_id(item)
        if call_id is None:
            return None
        return self._calls.get(call_id)


def occurrence_at(history: items.History, index: int) -> int:
    return history.digests.count(history.at(index), 0, (index + 1) * jsontext.DIGEST_SIZE)


def _aliases(item: Any) -> list[int]:
    """Clients echo a reply in their own spelling, or by its id alone."""
    names = (excerpts.of_echo(item), jsontext.string_at(item, "id"))
    return [hash(name) for name in names if name]

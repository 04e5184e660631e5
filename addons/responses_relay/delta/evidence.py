"""What a socket server has shown that it keeps of a parent.

A server that echoes the parent's id is believed. One that does not may keep all of the parent, none
of it, or only some kinds of item. It is believed for a kind once a delta that rested on that kind
has counted the same input tokens as the whole request.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from responses_relay.api import items, jsontext
from responses_relay.api.jsontext import list_at, string_at
from responses_relay.api.lru import Lru
from responses_relay.api.request import Request
from responses_relay.api.text import clip
from responses_relay.delta.checkpoints import Delta
from responses_relay.dialects import own_items

FIRST_EVENT_WAIT = 1.0
"""For so many seconds, other turns wait to hear whether the first delta is echoed."""
MOST_TESTS = 8
_LONGEST_TEST = 600
_MOST_SERVERS = 4096
_MOST_KINDS = 32


@dataclass(frozen=True)
class ItemKind:
    name: str
    form: bytes = b""
    """A digest of the item's field names and of its parts' types."""
    from_reply: bool = False
    """The server made the item. It may keep less of those than of the items that it was sent."""
    testable: bool = True


@dataclass(frozen=True)
class Shown:
    echoes: bool | None = None
    kept: frozenset[ItemKind] = field(default_factory=frozenset)
    tests_left: int = MOST_TESTS


@dataclass(frozen=True)
class _RunningTest:
    socket: object
    since: float
    waiting: list[Callable[[], None]] = field(default_factory=list)


def kind_of(item: Any, from_reply: bool) -> ItemKind:
    """Equal counts prove nothing about reasoning, which a prompt may have in one turn and not in
    the next. Nor do they about a reference or a sealed item, which may stand for reasoning.
    """
    name = items.type_of(item)
    if name in ("", "reasoning", "item_reference") or "encrypted_content" in item:
        return ItemKind(clip(name, 40) or "such items", testable=False)
    fields = items.meaning(item)
    parts = [*list_at(fields, "content"), *list_at(fields, "output")]
    part_types = {string_at(part, "type") or "" for part in parts if not _is_blank(part)}
    names = [key for key, value in fields.items() if value != ""]
    if name == "message":
        name = f"{string_at(item, 'role')} message"
    form = jsontext.digest([sorted(names), sorted(part_types)])
    return ItemKind(clip(name, 40), form, from_reply)


def _is_blank(part: Any) -> bool:
    text = string_at(part, "text")
    return text is not None and not text.strip()


def unproven(request: Request, delta: Delta, kept: frozenset[ItemKind]) -> frozenset[ItemKind]:
    """The kinds that a delta rests on, less those that are `kept`.

    The search ends at a kind that no test can prove.
    """
    found: set[ItemKind] = set()
    held = jsontext.elements(request.items_from(delta.believed, delta.held))
    for index, (item, _, _) in enumerate(held, delta.believed):
        sent = own_items.as_sent(item)
        if sent is None:
            continue
        kind = kind_of(sent, from_reply=index >= delta.reply_start)
        if not kind.testable:
            return frozenset({kind})
        if kind not in kept:
            found.add(kind)
        if len(found) > _MOST_KINDS:
            return frozenset({ItemKind("so many kinds of item", testable=False)})
    return frozenset(found)


def names_of(kinds: frozenset[ItemKind]) -> str:
    return ", ".join(sorted({kind.name for kind in kinds}))


class SocketEvidence:
    """Kept for each caller and model, since a gateway may have another server for each model.

    A test costs a model call, so only one turn at a time makes one.
    """

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._shown: Lru[bytes, Shown] = Lru(_MOST_SERVERS)
        self._testing: Lru[bytes, _RunningTest] = Lru(_MOST_SERVERS)

    def shown(self, key: bytes) -> Shown:
        return self._shown.get(key) or Shown()

    def is_testing(self, key: bytes) -> bool:
        testing = self._testing.get(key)
        return testing is not None and self._clock() < testing.since + _LONGEST_TEST

    def echo_is_awaited(self, key: bytes, socket: object) -> bool:
        """Whether another socket has only just sent the first delta."""
        testing = self._testing.get(key)
        if testing is None or self.shown(key).echoes is not None:
            return False
        return testing.socket is not socket and self._clock() < testing.since + FIRST_EVENT_WAIT

    def when_echo_is_known(self, key: bytes, callback: Callable[[], None]) -> None:
        """Also if the test ends without a first event."""
        testing = self._testing.get(key)
        if testing:
            testing.waiting.append(callback)

    def _wake(self, key: bytes) -> None:
        testing = self._testing.get(key)
        while testing and testing.waiting:
            testing.waiting.pop()()

    def begin_test(self, key: bytes, socket: object) -> None:
        self._testing.put(key, _RunningTest(socket, self._clock()))

    def end_test(self, key: bytes) -> None:
        self._wake(key)
        self._testing.pop(key)

    def saw_echo(self, key: bytes) -> None:
        self._shown.put(key, Shown(echoes=True))

    def made_extra_call(self, key: bytes) -> None:
        shown = self.shown(key)
        self._shown.put(key, replace(shown, echoes=False, tests_left=shown.tests_left - 1))
        self._wake(key)

    def passed(self, key: bytes, kinds: frozenset[ItemKind]) -> None:
        """A server that keeps what it made also keeps such an item when it is sent one."""
        shown = self.shown(key)
        when_sent = {replace(kind, from_reply=False) for kind in kinds}
        self._shown.put(key, replace(shown, kept=shown.kept | kinds | when_sent))

    def failed(self, key: bytes) -> None:
        self._shown.put(key, replace(self.shown(key), tests_left=0))

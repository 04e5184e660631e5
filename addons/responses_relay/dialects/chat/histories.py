"""Reading a request's items, and remembering their translation for the conversation's next turn.

Invariant: `Histories.read` gives exactly what `read` would. A run of bytes is skipped only if its
fingerprint is that of a run translated before under the same tools, and the parser confirms that it
opens the top-level `input`. In any doubt the whole body is translated.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from responses_relay.api import jsontext, pacing
from responses_relay.api.items import items_in
from responses_relay.api.jsontext import Object, Unparsable
from responses_relay.api.lru import Lru
from responses_relay.api.pacing import LARGE
from responses_relay.api.prefixes import Fingerprints
from responses_relay.dialects.base import Untranslatable
from responses_relay.dialects.chat.messages import ChatHistory
from responses_relay.dialects.chat.tools import Tools
from responses_relay.dialects.chat.values import objects

type Reader = Callable[[bytes], tuple[Object, ChatHistory]]

_BUDGET = 32 * 1024**2
_CALLERS = 256
_LENGTHS_PER_CALLER = 256
_OVERHEAD = 600
_INPUT = re.compile(rb'"input"\s*:\s*\[')
_PLACEHOLDER = b"[{}"


@dataclass(frozen=True)
class _Body:
    fields: Object
    tools: bytes | None
    items: list[Any]
    span: tuple[int, int] | None
    """From the `[` of `input` to the end of its last item."""

    @classmethod
    def parse(cls, data: bytes) -> "_Body":
        items: list[Any] = []
        ends: list[int] = []

        def visit(item: Any, end: int) -> None:
            items.append(item)
            ends.append(end)

        document = jsontext.scan(data, {"input": visit})
        fields = {m.key: m.value for m in document.members if m.value is not None}
        if len({member.key for member in document.members}) < len(document.members):
            raise Unparsable("ambiguous, since a field is repeated")
        if not isinstance(given := fields.pop("input", []), str | list):
            raise Untranslatable("input", "`input` takes a string or a list.", "invalid_type")
        member = document.find("input")
        span = (member.value_start, ends[-1]) if member and ends else None
        return cls(fields, document.raw("tools"), items or items_in(given), span)

    def translate(self, earlier: ChatHistory | None = None) -> ChatHistory:
        """With `earlier`, the first item is only its placeholder."""
        conversation = earlier.fork() if earlier else ChatHistory(Tools())
        if not earlier:
            conversation.tools.offer(objects(self.fields, "tools"))
        for index in range(1 if earlier else 0, len(self.items)):
            conversation.add(self.items[index])
            self.items[index] = None  # Freeing a long history in one go would hold up streams.
        return conversation


def read(data: bytes) -> tuple[Object, ChatHistory]:
    """A request's other fields, and its items. Raises `Unparsable` or `Untranslatable`."""
    body = _Body.parse(data)
    return body.fields, body.translate()


@dataclass(frozen=True)
class _Known:
    tools: bytes | None
    conversation: ChatHistory


class Histories:
    def __init__(self, shortest: int = 8192, block: int = 65536) -> None:
        """Histories of fewer bytes than `shortest` are cheaper to translate than to remember."""
        self._shortest, self._block = shortest, block
        self._lengths: Lru[bytes, tuple[int, ...]] = Lru(_CALLERS)
        self._known: Lru[bytes, _Known] = Lru(_BUDGET)

    def read(self, caller: bytes, data: bytes) -> tuple[Object, ChatHistory]:
        found = _INPUT.search(data, 0, LARGE)
        if not found or len(data) - found.end() < self._shortest:
            return read(data)
        start = found.end() - 1
        view = memoryview(data)[start:]
        fingerprints = Fingerprints(view, self._block)
        lengths = self._lengths.get(caller) or ()
        possible = (n for n in sorted(lengths)[::-1] if n < len(view) and view[n - 1] == ord("}"))
        names = ((caller + fingerprints.of_first(n), n) for n in possible)
        name, skipped = next((pair for pair in names if pair[0] in self._known), (b"", 0))

        known = self._known.get(name)
        if known and (body := _rest(data, start, skipped)) and body.tools == known.tools:
            conversation = body.translate(known.conversation)
            shift = skipped - len(_PLACEHOLDER)
        else:
            body = _Body.parse(data)
            conversation, shift = body.translate(), 0
        if body.span and body.span[0] == start and conversation.settled:
            length, conversation = body.span[1] + shift - start, conversation.fork()
            self._known.pop(name)
            # A translation is about as long as its source, which may also hold tools.
            weight = max(length, sum(map(len, conversation.messages())))
            weight += 2 * len(body.tools or b"") + _OVERHEAD * (len(conversation.tools.names) + 4)
            known = _Known(body.tools, conversation)
            self._known.put(caller + fingerprints.of_first(length), known, weight)
            others = (n for n in lengths if n != length)
            self._lengths.put(caller, (length, *others)[:_LENGTHS_PER_CALLER])
        return body.fields, conversation


def _rest(data: bytes, start: int, skipped: int) -> _Body | None:
    """The body with a placeholder for the known run, if that run does open its `input`."""
    after = memoryview(data)[start + skipped :]
    try:
        body = _Body.parse(pacing.join((data[:start], _PLACEHOLDER, after)))
    except Unparsable:
        return None
    return body if body.span and body.span[0] == start else None

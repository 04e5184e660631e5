"""Reading a request's items, and remembering their translation for the conversation's next turn.

Invariant: `Histories.read` gives exactly what `read` would. A run of bytes is skipped only if its
fingerprint is that of a run translated before under the same tools and workarounds, and the parser
confirms that it opens the top-level `input`. In any doubt the whole body is translated.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from responses_relay.api import jsontext
from responses_relay.api.items import items_in
from responses_relay.api.jsontext import Object, Unparsable
from responses_relay.api.prefixes import ItemList, KnownRun, PrefixCache
from responses_relay.dialects.base import Untranslatable
from responses_relay.dialects.chat.messages import ChatHistory
from responses_relay.dialects.chat.values import objects
from responses_relay.dialects.chat.workarounds import Workaround
from responses_relay.support import pacing

type ReadHistory = Callable[[bytes, frozenset[Workaround]], tuple[Object, ChatHistory]]

_BUDGET = 32 * 1024**2
_OVERHEAD = 600


@dataclass(frozen=True)
class _ParsedBody:
    fields: Object
    tools: bytes | None
    items: list[Any]
    start: int | None = None
    """The offset of the `[` of `input`, if that is a list with items."""
    length: int = 0
    """From there to the end of its last item."""

    @classmethod
    def parse(cls, data: bytes) -> "_ParsedBody":
        items: list[Any] = []
        ends: list[int] = []

        def visit(item: Any, end: int) -> None:
            items.append(item)
            ends.append(end)

        document = jsontext.scan(data, {"input": visit})
        if document.repeats_a_key:
            raise Unparsable("ambiguous, since a field is repeated")
        fields = {m.key: m.value for m in document.members if m.value is not None}
        given = fields.pop("input", [])
        if not isinstance(given, str | list):
            raise Untranslatable("input", "`input` takes a string or a list.", "invalid_type")
        tools = document.raw("tools")
        member = document.find("input")
        if member is None or not items:
            return cls(fields, tools, items_in(given))
        return cls(fields, tools, items, member.value_start, ends[-1] - member.value_start)

    def translate(self, workarounds: frozenset[Workaround]) -> ChatHistory:
        conversation = ChatHistory.empty(workarounds)
        conversation.tools.offer(objects(self.fields, "tools"))
        return self._add_items(conversation, first=0)

    def translate_after(self, earlier: ChatHistory) -> ChatHistory:
        """The first item is only a stand-in for those of `earlier`."""
        return self._add_items(earlier.fork(), first=1)

    def _add_items(self, conversation: ChatHistory, first: int) -> ChatHistory:
        for index in pacing.with_pauses(range(first, len(self.items))):
            conversation.add(self.items[index])
            self.items[index] = None  # Freeing a long history in one go would hold up streams.
        return conversation


def read(
    data: bytes, workarounds: frozenset[Workaround] = frozenset()
) -> tuple[Object, ChatHistory]:
    """A request's other fields, and its items. Raises `Unparsable` or `Untranslatable`."""
    body = _ParsedBody.parse(data)
    return body.fields, body.translate(workarounds)


@dataclass(frozen=True)
class _TranslatedItems:
    tools: bytes | None
    workarounds: frozenset[Workaround]
    conversation: ChatHistory

    def weight(self, length: int) -> int:
        """A translation is about as long as its source, which may also hold tools."""
        messages = max(length, self.conversation.transcript().size)
        tools = 2 * len(self.tools or b"")
        return messages + tools + _OVERHEAD * (len(self.conversation.tools.names) + 3)


class Histories:
    def __init__(self, shortest: int = 8192, block: int = 65536) -> None:
        """Histories of fewer bytes than `shortest` are cheaper to translate than to remember."""
        self._cache = PrefixCache[_TranslatedItems](_BUDGET, shortest, opening=0, block=block)

    def read(
        self, caller: bytes, data: bytes, workarounds: frozenset[Workaround] = frozenset()
    ) -> tuple[Object, ChatHistory]:
        listed = self._cache.locate(caller, data, "input")
        if listed is None:
            return read(data, workarounds)
        run = self._cache.longest_run(listed)
        body = None
        if run and run.value.workarounds == workarounds:
            body = _rest(listed, run)
        if run and body:
            conversation = body.translate_after(run.value.conversation)
            length = body.length + run.shift
        else:
            body = _ParsedBody.parse(data)
            conversation = body.translate(workarounds)
            length = body.length
        if body.start == listed.start and conversation.settled:
            if run:
                self._cache.forget(run)
            conversation = conversation.fork()
            translated = _TranslatedItems(body.tools, workarounds, conversation)
            self._cache.put(listed, length, translated, translated.weight(length))
        return body.fields, conversation


def _rest(listed: ItemList, run: KnownRun[_TranslatedItems]) -> _ParsedBody | None:
    """The body less the known run, if that does open its `input` and had the same tools."""
    try:
        body = _ParsedBody.parse(listed.shortened(run.length))
    except Unparsable:
        return None
    if body.start != listed.start or body.tools != run.value.tools:
        return None
    return body

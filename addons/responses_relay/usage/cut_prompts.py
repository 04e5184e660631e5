"""Telling from a reply's token count that the server has cut the prompt, as Ollama does in silence.

Ollama first drops the oldest messages, which leaves a count under its window. If the system
messages and the last message are still too long, it cuts those, and the count is the window.

Invariant: the count is held against the fewest tokens that the request's plain text could have.
Whatever a server may rightly count in another way, such as images or reasoning, counts as nothing.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from responses_relay.api import items
from responses_relay.api.endpoints import Api
from responses_relay.api.item_types import COMPACTIONS
from responses_relay.api.jsontext import list_at, object_at, string_at
from responses_relay.api.outcome import Usage
from responses_relay.api.request import Request
from responses_relay.config import delta_hosts
from responses_relay.exchange.record import Decision, Record
from responses_relay.support import pacing
from responses_relay.usage.conversations import Place

# Tokenizers split a text at these borders before they look anything up, so no token spans two.
_PIECE = re.compile(
    r"[\u3040-\u9fff]{1,3}"
    r"|[!-/:-@\[-`{-~]?[A-Za-z'\u00c0-\u1fff\uac00-\ud7af]{1,20}"
    r"|[0-9]{1,3}"
    r"|[!-/:-@\[-`{-~]+"
)
_LEAST_BYTES_PER_PIECE = 4
_SMALLEST_WINDOW = 256
_WINDOW_STEP = 512
_LEAST_NEW_TOKENS = 16
_AROUND_A_PROMPT = 4
_TEXT_FIELDS = {
    "message": "content",
    "function_call": "arguments",
    "function_call_output": "output",
    "custom_tool_call": "input",
    "custom_tool_call_output": "output",
}


@dataclass(frozen=True)
class CutPrompt:
    counted: int
    least: int
    """The fewest tokens that the whole prompt could have."""

    def __str__(self) -> str:
        enough = _power_of_two_from(max(2 * self.least, 32_768))
        return (
            f"the server counted only {self.counted:,} input tokens for a prompt of at least "
            f"{self.least:,}, so it has probably cut the prompt to fit its context window, and the "
            "model did not see all of it. Raise the window on the server: for Ollama, restart it "
            f"with OLLAMA_CONTEXT_LENGTH={enough}."
        )


@dataclass(frozen=True)
class CountedPrompt:
    """A prompt whose count is low for its size in bytes. `cut` reads its text to find out why."""

    request: Request
    usage: Usage
    earlier_count: int = 0
    """That of an earlier turn whose prompt this one only adds to, if there is one."""
    earlier_items: int = 0

    @classmethod
    def in_doubt(cls, record: Record, place: Place) -> "CountedPrompt | None":
        """None for nearly every turn, and without a look at its text."""
        request = record.request
        if not (request and record.usage.input and _was_sent_whole(record, request)):
            return None
        prompt = cls(request, record.usage, *_earlier_turn(place))
        if not prompt._is_low_for_its_bytes():
            return None
        is_openais = delta_hosts.is_openais(urlsplit(record.caller.base_url).hostname or "")
        return None if is_openais else prompt

    @cached_property
    def counted(self) -> int:
        """Some servers leave cached tokens out of `input`, so in doubt they are added."""
        given = self.usage.input or 0
        cached = (self.usage.cached or 0) + (self.usage.cache_write or 0)
        return given if cached <= given and given % _WINDOW_STEP == 0 else given + cached

    def _is_low_for_its_bytes(self) -> bool:
        if self.earlier_count and not self._is_a_window():
            new_bytes = self.request.ends[-1] - self.request.ends[self.earlier_items - 1]
            return self.counted - self.earlier_count < new_bytes / (2 * _LEAST_BYTES_PER_PIECE)
        most = len(self.request.document.data) / _LEAST_BYTES_PER_PIECE
        return self.counted < most * self._share_that_shows_a_cut()

    def _share_that_shows_a_cut(self) -> float:
        """The more that a count looks like a window, the less it need fall short."""
        if self._is_a_window():
            return 1
        window = _power_of_two_from(self.counted)
        return 0.8 if self.counted > window * 7 / 8 else 2 / 3

    def _is_a_window(self) -> bool:
        is_round = self.counted % _WINDOW_STEP == 0
        return is_round or _SMALLEST_WINDOW <= self.counted == self.earlier_count

    def cut(self) -> CutPrompt | None:
        added = 0
        if self.earlier_count:
            added = _least_in(self.request.items(self.earlier_items))
            if self.counted >= self.earlier_count + added:
                return None
        instructions = _least_tokens(string_at(self.request.fields, "instructions") or "")
        tools = list_at(self.request.fields, "tools")
        if self.counted < _SMALLEST_WINDOW:
            kept = instructions + _least_in(self._never_dropped()) + _least_in_functions(tools)
            if self.counted < kept + _AROUND_A_PROMPT:  # No cut leaves so little: it is no count.
                return None
        text = instructions + _least_in(_since_compaction(self.request.items()))
        members = [member for tool in tools for member in list_at(tool, "tools")]
        least = text + _least_in_functions(tools + members)
        may_only_lack_tools = self.counted >= text and not self._is_a_window()
        if self.counted < least * self._share_that_shows_a_cut() and not may_only_lack_tools:
            return CutPrompt(self.usage.input or 0, least)
        if self._has_stalled_at_a_window(added) and self.counted < 3 * least:
            return CutPrompt(self.usage.input or 0, self.earlier_count + added)
        return None

    def _never_dropped(self) -> list[Any]:
        """The system messages since any compaction, and the last item. Most items go unparsed."""
        kinds = self.request.history.kinds
        last = max(0, len(kinds) - 1)
        places = (place for place in range(last) if kinds[place] in (items.SYSTEM, items.OTHER))
        earlier = (one for place in places for one in self.request.items(place, place + 1))
        history = _since_compaction([*earlier, *self.request.items(last)])
        return [*filter(_is_system, history[:-1]), *history[-1:]]

    def _has_stalled_at_a_window(self, added: int) -> bool:
        """Whether the count has not followed the text, just as that outgrew a usual window."""
        if added < _LEAST_NEW_TOKENS or self.earlier_count < _SMALLEST_WINDOW:
            return False
        user_spoke = items.USER in self.request.history.kinds[self.earlier_items :]
        if user_spoke and re.search(rb'"reasoning|</think>', self.request.document.data):
            return False  # Many templates then drop the reasoning of earlier turns.
        window = _power_of_two_from(self.earlier_count)
        has_stalled = self.counted < self.earlier_count + added / 2
        return has_stalled and self.counted <= window < self.earlier_count + 2 * added


def _was_sent_whole(record: Record, request: Request) -> bool:
    """Whether the server got all of the text, and was not asked to shorten it."""
    if record.decision is not Decision.WHOLE or record.api not in (Api.RESPONSES, Api.CHAT):
        return False
    if not (record.outcome and record.outcome.answered and request.comparable):
        return False
    fields = request.fields
    may_shorten = fields.get("truncation") == "auto" or "context_management" in fields
    return not (may_shorten or request.asks_for_compaction)


def _earlier_turn(place: Place) -> tuple[int, int]:
    """Its count and its number of items, or zeros."""
    before = place.before
    if before is None or before.compacted or before.chained or place.inherited:
        return 0, 0
    known = len(before.prompt.history)
    is_longer = place.request is not None and 0 < known < len(place.request.ends)
    if is_longer and place.repeats(before):
        return before.tokens, known
    return 0, 0


def _power_of_two_from(number: int) -> int:
    return 1 << (number - 1).bit_length()


def _since_compaction(history: list[Any]) -> list[Any]:
    """A server may skip what a compaction stands for."""
    places = [place for place, item in enumerate(history) if items.type_of(item) in COMPACTIONS]
    return history[max(places, default=0) :]


def _is_system(item: Any) -> bool:
    return string_at(item, "role") == "system"


def _least_in(history: list[Any]) -> int:
    return sum(_least_tokens(text) for item in history for text in _texts_of(item))


def _texts_of(item: Any) -> Iterator[str]:
    field = _TEXT_FIELDS.get(items.type_of(item))
    if field is None:
        return
    texts = [string_at(item, field), *(string_at(part, "text") for part in list_at(item, field))]
    for call in list_at(item, "tool_calls"):
        texts.append(string_at(object_at(call, "function"), "arguments"))
    for text in filter(None, texts):
        yield text.rpartition("</think>")[2]


def _least_in_functions(tools: list[Any]) -> int:
    """Templates spell a schema in many ways, but each keeps a function's descriptions."""
    total = 0
    for tool in tools:
        if string_at(tool, "type") == "function":
            function = object_at(tool, "function") or tool
            parameters = object_at(object_at(function, "parameters"), "properties")
            for described in (function, *parameters.values()):
                total += _least_tokens(string_at(described, "description") or "")
    return total


def _least_tokens(text: str) -> int:
    """Some servers do not tokenize, and count a token for every four bytes."""
    total = 0
    for part in pacing.with_pauses(pacing.cut(text)):
        size = len(part.encode(errors="replace"))
        total += min(len(_PIECE.findall(part)), size // _LEAST_BYTES_PER_PIECE)
    return total

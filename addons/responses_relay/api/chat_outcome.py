"""How a chat-completions reply ended, and what it counted."""

from dataclasses import replace
from typing import Any

from responses_relay.api.jsontext import Object, integer_at, list_at, object_at, string_at
from responses_relay.api.observers import Observer
from responses_relay.api.outcome import (
    Cut,
    Failure,
    Outcome,
    Result,
    Served,
    Usage,
    as_word,
    long_write_in,
)

_CACHED = (
    "cached_tokens",
    "prompt_cache_hit_tokens",
    "cache_read_input_tokens",
    "num_cached_tokens",
)
_OPENING = 400


class ChatUsage:
    """Gathers a chat reply's counts, which providers put in several places under several names."""

    def __init__(self) -> None:
        self._counts: Object = {}
        self._model: Any = None
        self._tier: Any = None

    @property
    def reported(self) -> bool:
        return bool(self._counts)

    @property
    def total(self) -> int | None:
        return integer_at(self._counts, "total_tokens")

    @property
    def served(self) -> Served:
        return Served(as_word(self._model), as_word(self._tier or self._counts.get("service_tier")))

    def see_chunk(self, chunk: Object) -> bool:
        """As `see`. A chunk may also name the model and the tier."""
        self._model = chunk.get("model") or self._model
        self._tier = chunk.get("service_tier") or self._tier
        return self.see(chunk)

    def see(self, holder: Object) -> bool:
        """Take the counts in a chunk or in one of its choices. Returns whether it may have any."""
        if not holder.get("usage") and "x_groq" not in holder:
            return False
        self._counts |= _without_nulls(object_at(holder, "usage"))
        self._counts |= _without_nulls(object_at(object_at(holder, "x_groq"), "usage"))
        return True

    def read(self) -> Usage:
        """The counts so far. One that the reply has not reported is None."""
        counts = self._counts
        of_input = counts | _without_nulls(object_at(counts, "prompt_tokens_details"))
        of_output = object_at(counts, "completion_tokens_details")
        for_an_hour = integer_at(object_at(counts, "cache_creation"), "ephemeral_1h_input_tokens")
        usage = Usage(
            input=_count([counts], "prompt_tokens", "input_tokens"),
            cached=_count([of_input], *_CACHED),
            output=_count([counts], "completion_tokens", "output_tokens"),
            cache_write=_count([of_input], "cache_write_tokens", "cache_creation_input_tokens"),
            reasoning=_count([of_output, counts], "reasoning_tokens"),
            long_write=long_write_in(of_input) or for_an_hour or None,
        )
        return _up_to_total(usage, self.total)


def _up_to_total(usage: Usage, total: int | None) -> Usage:
    """The usage, with the tokens that only `total` has.

    Some servers count reasoning, or the cache's part of the prompt, only in their total.
    """
    if total is None or usage.input is None or usage.output is None:
        return usage
    rest = total - usage.input - usage.output
    if rest <= 0:
        return usage
    of_cache = (usage.cached or 0) + (usage.cache_write or 0)
    if rest == of_cache and rest != usage.reasoning:
        return replace(usage, input=usage.input + rest)
    return replace(usage, output=usage.output + rest, reasoning=usage.reasoning or rest)


def _without_nulls(fields: Object) -> Object:
    return {key: value for key, value in fields.items() if value is not None}


def _count(holders: list[Object], *names: str) -> int | None:
    """The first count under any of these names, and zero only if there is no other.

    A gateway may put a zero under the usual name, beside the provider's own count.
    """
    found = None
    for holder in holders:
        for name in names:
            count = integer_at(holder, name)
            if count:
                return count
            if count == 0:
                found = 0
    return found


class ChatOpening:
    """What tells a chat reply from another sample's: its first call's id, or its first words."""

    def __init__(self) -> None:
        self._text = ""
        self._call = ""

    def see(self, message: Any) -> None:
        """`message` is a whole one, or a delta."""
        if not isinstance(message, dict):
            return
        if len(self._text) < _OPENING:
            self._text += (string_at(message, "content") or "")[:_OPENING]
        if not self._call and "tool_calls" in message:
            calls = list_at(message, "tool_calls")
            self._call = next((string_at(call, "id") or "" for call in calls), "")

    def __str__(self) -> str:
        return self._call[:_OPENING] or self._text[:_OPENING].strip()


def _length_of(message: Any) -> int:
    """The characters in a message's or a delta's text, reasoning and arguments."""
    thoughts = string_at(message, "reasoning_content") or string_at(message, "reasoning")
    length = len(string_at(message, "content") or "") + len(thoughts or "")
    for call in list_at(message, "tool_calls"):
        length += len(string_at(object_at(call, "function"), "arguments") or "")
    return length


def is_error(chunk: Object) -> bool:
    """Whether a chat reply, or one chunk of it, holds an error or is labelled as one."""
    return bool(chunk.get("error")) or "error" in (chunk.get("type"), chunk.get("object"))


class ChatObserver(Observer):
    """Observes a chat reply.

    A finish reason means completed, but only at the end: some providers send an error next.
    """

    def __init__(self) -> None:
        super().__init__()
        self._finished = False
        self._counts = ChatUsage()
        self._opening = ChatOpening()

    @property
    def served(self) -> Served:
        return self._counts.served

    @property
    def opening(self) -> str:
        return str(self._opening)

    def see_event(self, event: Object, data: bytes, name: bytes = b"") -> None:
        if name == b"error" or is_error(event):
            self._fail(Failure.read(event))
        if self._counts.see_chunk(event):
            self.usage = self._counts.read()
        for choice in list_at(event, "choices"):
            if isinstance(choice, dict):
                self._see_choice(choice)

    def _see_choice(self, choice: Object) -> None:
        if self._counts.see(choice):
            self.usage = self._counts.read()
        message = choice.get("delta") or choice.get("message")
        self._opening.see(message)
        self.written += _length_of(message)
        reason = choice.get("finish_reason")
        if reason == "error":
            self._fail(Failure.read(choice))
        elif reason and isinstance(reason, str):
            self._finished = True

    def see_reply(self, reply: Object, data: bytes) -> None:
        self.see_event(reply, data)
        if list_at(reply, "choices"):
            self._see_done()

    def _see_done(self) -> None:
        if self.outcome is None:
            self.outcome = Outcome(Result.COMPLETED)

    def end(self, cut: Cut, overruling: bool = False) -> Outcome:
        if self._finished:
            self._see_done()
        return super().end(cut, overruling)

"""Comparing a request that quotes the replies to one prompt, which was sent several times at once.

Nothing tells such requests apart, and a client's tasks need not reach the relay in the order that
they did when recorded. So a later request may have the same replies in another order.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from responses_relay.api import jsontext
from responses_relay.api.jsontext import list_at, string_at
from responses_relay.recording.streamed_texts import strings_in


def texts_of(output: list[Any]) -> Iterator[str]:
    """What a client may quote of a reply: each message's text, and the strings of one in JSON."""
    for item in output:
        if string_at(item, "role") != "assistant":
            continue
        parts = [string_at(part, "text") or "" for part in list_at(item, "content")]
        text = string_at(item, "content") or "".join(parts)
        yield text
        fields = jsontext.load_object(text.encode(errors="replace"))
        yield from (holder[key] for _, holder, key in strings_in(fields))


class Shuffle:
    """One comparison of two requests, in which these replies may have changed places."""

    def __init__(self, replies: Iterable[str]) -> None:
        texts = sorted({text.strip() for text in replies} - {""}, key=len, reverse=True)
        self._pattern = re.compile(rf"(?<![^\W_])({'|'.join(map(re.escape, texts))})(?![^\W_])")
        self._surplus: Counter[str] = Counter()

    def alike(self, ours: str, theirs: str) -> bool:
        """Whether two texts differ only in the replies that they quote."""
        our_parts = self._pattern.split(ours)
        their_parts = self._pattern.split(theirs)
        self._surplus.update(our_parts[1::2])
        self._surplus.subtract(their_parts[1::2])
        return our_parts[::2] == their_parts[::2]

    @property
    def is_even(self) -> bool:
        """Whether the texts that were compared quote each reply equally often."""
        return not any(self._surplus.values())

"""Replacing a credential that a reply spells out over several deltas, or over several tokens."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from heapq import merge
from operator import attrgetter

from responses_relay.api import credentials, jsontext
from responses_relay.api.jsontext import Object
from responses_relay.recording.streamed_texts import (
    KeyPath,
    TextEdit,
    TextPiece,
    address_of,
    edit_text,
    strings_in,
)
from responses_relay.support import pacing
from responses_relay.support.search import PIECE, search

_HAS_PIECES = re.compile(rb'"(?:delta|token)"')
# A text that ends in this much of a credential was stopped inside it. Less may be a mere prefix.
_TELLING = 16


class SplitSecrets:
    """Replaces secrets in the texts that a reply's events make up.

    `placeholders` has each spelling of a credential, longest first, with what replaces it.
    `shape_edits` finds any other secrets in a text.
    """

    def __init__(
        self, placeholders: dict[str, str], shape_edits: Callable[[str], list[TextEdit]]
    ) -> None:
        self._placeholders = placeholders
        self._shape_edits = shape_edits
        self.beginnings: dict[str, str] = {}
        """Those of credentials in which a text stopped. Later events may repeat them whole."""

    def replaced_in(self, events: dict[int, bytes]) -> dict[int, bytes]:
        """The new data of those events that held a part of a credential."""
        parsed = dict(_with_pieces(events))
        changed: set[int] = set()
        for by_id in _texts(parsed):
            for piece in self._replace_in_item(by_id):
                changed.add(piece.event)
                if piece.key == "token":
                    _follow_token(piece.holder)
        return {index: pacing.dumps(jsontext.dumps, parsed[index]) for index in changed}

    def _replace_in_item(self, by_id: list[list[TextPiece]]) -> Iterator[TextPiece]:
        """Some gateways give an item another id in each event, so its pieces are also merged."""
        merged = list(merge(*by_id, key=attrgetter("event")))
        if len(by_id) > 1:
            yield from self._replace(merged)
        for pieces in by_id:
            yield from self._replace(pieces)
        # Texts that take turns, once merged, might have a shape that none of them has.
        for pieces in [merged] if len(by_id) == len(merged) else by_id:
            yield from edit_text(pieces, self._shape_edits(_joined(pieces)))

    def _replace(self, pieces: list[TextPiece]) -> Iterator[TextPiece]:
        text = _joined(pieces)
        for secret, placeholder in self._placeholders.items():
            edits = list(_edits(text, secret, placeholder))
            if edits:
                yield from edit_text(pieces, edits)
                text = _joined(pieces)
        for secret, placeholder in self._placeholders.items():
            beginning = _beginning_at_end(text, secret)
            if beginning:
                self.beginnings[beginning] = placeholder
                yield from edit_text(pieces, [(len(text) - len(beginning), len(text), placeholder)])
                return


def _with_pieces(events: dict[int, bytes]) -> Iterator[tuple[int, Object]]:
    for index, data in events.items():
        if any(search(_HAS_PIECES, data, longest=7)):
            event = jsontext.load_object(data)
            if event:
                yield index, event


def _texts(events: dict[int, Object]) -> Iterator[list[list[TextPiece]]]:
    """The pieces of each text that deltas or the tokens of logprobs make up, by their item's id."""
    items: dict[KeyPath, dict[str, list[TextPiece]]] = defaultdict(lambda: defaultdict(list))
    for index, event in events.items():
        item_id, *address = address_of(event)
        if isinstance(event.get("delta"), str) and not event.get("logprobs"):  # As most are.
            items[(*address, "delta")][item_id].append(TextPiece(index, event, "delta"))
            continue
        for path, holder, key in strings_in(event):
            if key == "token" and "logprobs" in path and "top_logprobs" not in path:
                items[(*address, *path[:-2])][item_id].append(TextPiece(index, holder, key))
            elif "delta" in path:
                items[(*address, *path)][item_id].append(TextPiece(index, holder, key))
    for by_id in items.values():
        yield list(by_id.values())


def _joined(pieces: list[TextPiece]) -> str:
    return "".join([piece.text for piece in pieces])


def _edits(text: str, secret: str, placeholder: str) -> Iterator[TextEdit]:
    position = 0
    for end in range(PIECE, len(text) + PIECE, PIECE):
        start = text.find(secret, position, end + len(secret) - 1)
        while start >= 0:
            position = start + len(secret)
            yield start, position, placeholder
            start = text.find(secret, position, end + len(secret) - 1)
        position = max(position, end)


def _beginning_at_end(text: str, secret: str) -> str | None:
    start = text.find(secret[:_TELLING], -len(secret))
    if start < 0:
        return None
    beginning = text[start:]
    if secret.startswith(beginning) and not credentials.reads_as_name(beginning):
        return beginning
    return None


def _follow_token(logprob: Object) -> None:
    """A token's bytes and its likeliest alternatives would spell what it no longer does."""
    if logprob.get("bytes"):
        logprob["bytes"] = list(logprob["token"].encode(errors="replace"))
    if logprob.get("top_logprobs"):
        logprob["top_logprobs"] = []

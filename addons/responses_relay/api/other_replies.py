"""Replies with a status of success that are not the API's, such as a gateway's sign-in page.

Only the body can tell: some servers stream with no Content-Type, or with that of a web page.
"""

import codecs
import html
import re

from responses_relay.api import error_text, jsontext
from responses_relay.api.jsontext import Object
from responses_relay.support.text import some_of

NOT_THE_API = "not an API reply"
"""The `why` of such a reply's outcome, which is a failure."""

_FIELDS = (b"data:", b"event:", b"id:", b"retry:", b"error:", b":")
_OPENING = 1024
_LONGEST_TEXT = 4000
_LONGEST_HEAD = 256 * 1024
_MOST_KEYS = 5
_TITLE = re.compile(rb"<title[^<>]{0,200}>([^<]{1,%d})" % _LONGEST_TEXT, re.IGNORECASE)


def _opening_of(body: bytes | bytearray) -> bytes:
    return bytes(body[:_OPENING]).removeprefix(codecs.BOM_UTF8).lstrip()


def is_events(body: bytes | bytearray) -> bool:
    """Whether a body begins as server-sent events do. A stray line may come before the first."""
    opening = _opening_of(body)
    has_data = b"\ndata:" in opening and not opening.startswith(b"<")
    return has_data or opening.startswith(_FIELDS)


def is_other(body: bytes) -> bool:
    """Whether a body is no stream of events, not even one that was cut in its first word."""
    opening = _opening_of(body)
    was_cut = any(start.startswith(opening) for start in (*_FIELDS, codecs.BOM_UTF8))
    return not (was_cut or is_events(body))


def opens_object(body: bytes) -> bool:
    return _opening_of(body).startswith(b"{")


def description_of(body: bytes) -> str:
    """What came in place of a reply, in a few words."""
    fields = jsontext.load_object(body)
    if fields is not None:
        return _of_object(fields)
    opening = _opening_of(body)
    if opening.startswith(b"<"):
        return _of_page(body)
    if b"\0" in opening:
        return "binary data"
    if opening.startswith(b"["):
        return "a JSON list"
    return f'the text "{_words(body[:_LONGEST_TEXT])}"'


def _of_page(body: bytes) -> str:
    found = _TITLE.search(body, endpos=_LONGEST_HEAD)
    title = html.unescape(_words(found[1])) if found else ""
    return f'an HTML page titled "{title}"' if title else "an HTML page"


def _of_object(fields: Object) -> str:
    """A JSON object in a few words.

    Its values are left out, since a server may echo the request, and this goes to the log.
    """
    if "choices" in fields:
        return "a chat completion"
    message = error_text.message_in(fields)
    if message:
        return f'JSON that says "{message}"'
    return f"JSON with the keys {some_of(list(fields), _MOST_KEYS)}" if fields else "empty JSON"


def _words(text: bytes) -> str:
    return " ".join(text.decode(errors="replace").split())


class StreamGate:
    """Holds the start of a body that should be a stream, until it is known to be one."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._held: bytearray | None = bytearray()

    def feed(self, piece: bytes) -> bytes:
        """Returns what is to be read as events. A body over the limit is let through too."""
        if self._held is None or (piece.isspace() and not self._held):
            return piece
        self._held += piece
        if is_events(self._held) or len(self._held) > self._limit:
            return self.open()
        return b""

    def open(self) -> bytes:
        """Returns what was held, and holds no more."""
        held = bytes(self._held or b"")
        self._held = None
        return held

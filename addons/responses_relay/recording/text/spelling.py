"""The common ways to spell JSON, so that a body comes back as the bytes that it was."""

import codecs
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from responses_relay.api import jsontext
from responses_relay.support import pacing
from responses_relay.support.pacing import PACE, Pace

COMPACT = "compact"
_SEPARATORS = {COMPACT: (",", ":"), "spaced": (", ", ": ")}
_ENCODERS = {
    name + suffix: json.JSONEncoder(separators=separators, ensure_ascii=bool(suffix))
    for name, separators in _SEPARATORS.items()
    for suffix in ("", "-ascii")
}
_ENCODERS["indented"] = json.JSONEncoder(indent=2, ensure_ascii=False)
_ENCODERS["indented-ascii"] = json.JSONEncoder(indent=2)
STYLES = tuple(_ENCODERS)
FLAT_STYLES = STYLES[:4]
_INDENTED_STYLES = STYLES[4:]
_SURROGATE = re.compile("[\ud800-\udfff]")


def has_surrogate(text: str) -> bool:
    return not text.isascii() and any(map(_SURROGATE.search, pacing.cut(text)))


def parsed(data: bytes) -> jsontext.Object | None:
    """None unless it is a JSON object that every parser would read alike."""
    if not data.lstrip().startswith(b"{"):
        return None
    try:
        value: jsontext.Object = jsontext.loads_unambiguous(_decoded(data))
    except ValueError:
        return None
    return value


def _decoded(data: bytes) -> str:
    text = ""
    for piece in codecs.iterdecode(pacing.cut(data), "utf-8"):
        text += piece  # This grows in place. One call for it all would hold up every stream.
    return text


def spelled(value: Any, style: str = COMPACT) -> bytes:
    if PACE.get() is Pace.ASIDE and style in FLAT_STYLES and _holds_long_text(value):
        return pacing.collect(_in_pieces(value, style, depth=0))
    return _at_once(value, style)


def _holds_long_text(whole: Any) -> bool:
    unseen = [whole]
    for value in unseen:
        if isinstance(value, dict):
            unseen += value.values()
        elif isinstance(value, list):
            unseen += value
        elif isinstance(value, str) and len(value) > pacing.PIECE:
            return True
    return False


def _in_pieces(value: Any, style: str, depth: int) -> Iterator[bytes]:
    """`pacing.written` does the same, but only without spaces."""
    if depth == pacing.MOST_DEPTH or not _holds_long_text(value):
        yield _at_once(value, style)
    elif isinstance(value, str):
        yield b'"'
        yield from (_at_once(piece, style)[1:-1] for piece in pacing.cut(value))
        yield b'"'
    elif isinstance(value, dict):
        before = b"{"
        for key, member in value.items():
            yield before + _at_once(key, style) + _colon(style)
            yield from _in_pieces(member, style, depth + 1)
            before = comma(style)
        yield b"}"
    else:
        before = b"["
        for element in value:
            yield before
            yield from _in_pieces(element, style, depth + 1)
            before = comma(style)
        yield b"]"


def _at_once(value: Any, style: str) -> bytes:
    try:
        # The escape that this gives a lone surrogate is also JSON's.
        return _ENCODERS[style].encode(value).encode(errors="backslashreplace")
    except TypeError:
        return _with_literals(value, style)


def _with_literals(value: Any, style: str) -> bytes:
    if isinstance(value, jsontext.Literal):
        return value.text.encode()
    if isinstance(value, dict):
        return object_of({key: _at_once(member, style) for key, member in value.items()}, style)
    if isinstance(value, list):
        return array_of([_at_once(element, style) for element in value], style)
    raise TypeError(f"{type(value).__name__} is not JSON")


def comma(style: str) -> bytes:
    return _ENCODERS[style].item_separator.encode()


def _colon(style: str) -> bytes:
    return _ENCODERS[style].key_separator.encode()


def array_of(elements: list[bytes], style: str) -> bytes:
    return b"[%b]" % comma(style).join(elements)


def object_of(members: dict[str, bytes], style: str) -> bytes:
    colon = _colon(style)
    pairs = [spelled(key, style) + colon + member for key, member in members.items()]
    return b"{%b}" % comma(style).join(pairs)


def style_of(data: bytes, usual: str, spell: Callable[[str], bytes]) -> str:
    """The one in which `spell` gives this JSON object."""
    styles = FLAT_STYLES
    if data.startswith(b"{\n"):
        styles = _INDENTED_STYLES
    return best_style(styles, usual, lambda style: spell(style) == data)


def best_style(styles: tuple[str, ...], usual: str, fits: Callable[[str], bool]) -> str:
    """If none fits, the values are kept and their spelling is not."""
    return next(filter(fits, dict.fromkeys((usual, *styles))), usual)

"""The common ways to spell JSON, so that a body comes back as the bytes that it was."""

import json
import re
from collections.abc import Callable
from typing import Any

from responses_relay.api import jsontext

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
    return not text.isascii() and _SURROGATE.search(text) is not None


def parsed(data: bytes) -> jsontext.Object | None:
    """The JSON object in `data`. None unless every parser would read it alike."""
    if not data.lstrip().startswith(b"{"):
        return None
    try:
        value: jsontext.Object = jsontext.loads_unambiguous(data.decode())
    except ValueError:
        return None
    return value


def spelled(value: Any, style: str = COMPACT) -> bytes:
    try:
        # The escape that this gives a lone surrogate is also JSON's.
        return _ENCODERS[style].encode(value).encode(errors="backslashreplace")
    except TypeError:
        return _with_literals(value, style)


def _with_literals(value: Any, style: str) -> bytes:
    if isinstance(value, jsontext.Literal):
        return value.text.encode()
    if isinstance(value, dict):
        return object_of({key: spelled(member, style) for key, member in value.items()}, style)
    if isinstance(value, list):
        return array_of([spelled(element, style) for element in value], style)
    raise TypeError(f"{type(value).__name__} is not JSON")


def comma(style: str) -> bytes:
    return _ENCODERS[style].item_separator.encode()


def array_of(elements: list[bytes], style: str) -> bytes:
    return b"[%b]" % comma(style).join(elements)


def object_of(members: dict[str, bytes], style: str) -> bytes:
    colon = _ENCODERS[style].key_separator.encode()
    pairs = [spelled(key, style) + colon + member for key, member in members.items()]
    return b"{%b}" % comma(style).join(pairs)


def style_of(data: bytes, usual: str, spell: Callable[[str], bytes]) -> str:
    """The style in which `spell` gives the bytes of this JSON object."""
    styles = FLAT_STYLES
    if data.startswith(b"{\n"):
        styles = _INDENTED_STYLES
    return best_style(styles, usual, lambda style: spell(style) == data)


def best_style(styles: tuple[str, ...], usual: str, fits: Callable[[str], bool]) -> str:
    """The first style that fits, or else `usual`, which keeps the values but not the bytes."""
    return next(filter(fits, dict.fromkeys((usual, *styles))), usual)

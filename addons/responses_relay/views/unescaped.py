"""JSON inside a text, laid out so that its strings read as they were written."""

import re
from typing import Any

from responses_relay.api import jsontext
from responses_relay.views.sections import as_text

_OPENING = re.compile(r'\s*["{\[]')
_INDENT = "  "


def unescaped(text: str) -> str:
    """The text may be JSON, or have lines that are. JSON with no escape stays as it is."""
    if "\\" not in text:
        return text
    whole = _laid_out(text)
    if whole is not None:
        return whole
    return "\n".join(_laid_out(line) or line for line in text.split("\n"))


def _laid_out(text: str) -> str | None:
    if "\\" not in text or not _OPENING.match(text):
        return None
    try:
        return "\n".join(_lines(jsontext.loads_unambiguous(text)))
    except (jsontext.Unparsable, RecursionError):
        return None


def _lines(value: Any) -> list[str]:
    if isinstance(value, str) and value:
        return (_laid_out(value) or value).removesuffix("\n").split("\n")
    if isinstance(value, dict) and value:
        return [line for key, member in value.items() for line in _member(key, member)]
    if isinstance(value, list) and value:
        return [line for element in value for line in _element(element)]
    if isinstance(value, jsontext.Literal):
        return [value.text]
    return [as_text(value) or '""']


def _member(key: str, value: Any) -> list[str]:
    lines = _lines(value)
    is_nested = isinstance(value, dict | list) and bool(value)
    if is_nested or len(lines) > 1:
        return [f"{key}:", *(_INDENT + line for line in lines)]
    return [f"{key}: {lines[0]}"]


def _element(value: Any) -> list[str]:
    first, *rest = _lines(value)
    return [f"- {first}", *(_INDENT + line for line in rest)]

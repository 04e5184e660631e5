"""JSON values as YAML.

PyYAML's emitter gives up on a block scalar at a tab or an emoji, which agents' text is full of.
No line that is written here ends in white space, since editors and hooks remove that.
Formatters damage a block that needs an indicator, as `|2` and `|+` are, so such a text is quoted.
"""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

_UNPRINTABLE = r"\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff"
# prettier takes any of Unicode's spaces at the start of a quoted line for indentation.
_TO_ESCAPE = re.compile(rf"[{_UNPRINTABLE}]|^[^\S ]")
_NOT_IN_A_BLOCK = re.compile(rf"[{_UNPRINTABLE}]|\A\s|[^\S\n](?:\n|\Z)|\n\n\Z")
_NO_PHRASE = re.compile(rf"[{_UNPRINTABLE}\t]|: | #")
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_WORD = re.compile(r"(?:[A-Za-z_$/]|\d+\.[a-z]{2})[\w$./-]*", re.ASCII)
_ENDS_OF_PHRASE = re.compile(r"[A-Za-z][^\s:]")
_KEYWORDS = {"null", "true", "false", "yes", "no", "on", "off", "y", "n"}
_SHORT = 80


@dataclass(frozen=True)
class OneLine:
    value: Any


def lines(mapping: dict[str, Any], indent: str = "") -> Iterator[str]:
    """A mapping's lines. A long list may be given as an iterator, and is then never held whole."""
    for key, value in mapping.items():
        yield from _entry(f"{indent}{_inline(key)}:", value, indent)


def _entry(head: str, value: Any, indent: str) -> Iterator[str]:
    """The lines of one value. `head` is a key or a dash, at `indent`."""
    deeper = indent + "  "
    if isinstance(value, str):
        yield from _text(head, value, deeper)
    elif isinstance(value, Iterator):
        yield from _iterated(head, value, indent)
    elif not isinstance(value, dict | list) or _is_short(value):
        yield f"{head} {_inline(value)}"
    elif isinstance(value, list):
        yield from _elements(head, value, indent)
    elif head.endswith("-"):
        members = lines(value, deeper)
        yield f"{head} {next(members).removeprefix(deeper)}"
        yield from members
    else:
        yield head
        yield from lines(value, deeper)


def _elements(head: str, elements: Iterable[Any], indent: str) -> Iterator[str]:
    yield head
    if head.endswith("-"):
        indent += "  "
    for element in elements:
        yield from _entry(f"{indent}-", element, indent)


def _iterated(head: str, elements: Iterator[Any], indent: str) -> Iterator[str]:
    first = list(islice(elements, _SHORT))
    if len(first) < _SHORT:
        return _entry(head, first, indent)
    return _elements(head, chain(first, elements), indent)


def _is_short(value: dict[str, Any] | list[Any]) -> bool:
    """Whether it is a few words or numbers, which read best on one line."""
    members = value
    if isinstance(value, dict):
        members = list(value.values())
    if all(isinstance(member, int | float) for member in members):
        return True
    for member in members:
        if isinstance(member, dict | list | OneLine) and member:
            return False
        if isinstance(member, str) and not _WORD.fullmatch(member):
            return False
    return len(_inline(value)) <= _SHORT


def _text(head: str, text: str, indent: str) -> Iterator[str]:
    if "\n" not in text:
        yield f"{head} {_phrase(text)}"
    elif _NOT_IN_A_BLOCK.search(text):
        yield from _quoted_lines(head, text, indent)
    else:
        yield f"{head} {_block_header(text)}"
        for found in _LINE.finditer(text):
            line = found[0].removesuffix("\n")
            if line:
                yield indent + line
            else:
                yield ""


def _block_header(text: str) -> str:
    return "|" if text.endswith("\n") else "|-"


def _quoted_lines(head: str, text: str, indent: str) -> Iterator[str]:
    """The text in double quotes, with each of its lines on a line of the file."""
    start = f'{head} "'
    for line in _LINE.finditer(text):
        if line.end() < len(text):
            yield f"{start}{_continued(line[0])}\\"
        else:
            yield f'{start}{_continued(line[0])}"'
        start = indent


def _continued(line: str) -> str:
    escaped = _escaped(line)
    if escaped.startswith(" "):
        return "\\" + escaped
    return escaped


def _phrase(text: str) -> str:
    has_plain_ends = _ENDS_OF_PHRASE.fullmatch(text[:1] + text[-1:])
    if has_plain_ends and not _NO_PHRASE.search(text) and not _is_keyword(text):
        return text
    return _inline(text)


def _is_keyword(text: str) -> bool:
    return text.lower() in _KEYWORDS


def _escaped(text: str) -> str:
    """The text as it stands between double quotes."""
    inside = json.dumps(text, ensure_ascii=False)[1:-1]
    return _TO_ESCAPE.sub(lambda found: f"\\u{ord(found[0]):04x}", inside)


def _inline(value: Any) -> str:
    if isinstance(value, OneLine):
        return _inline(value.value)
    if isinstance(value, dict):
        members = (f"{_inline(key)}: {_inline(member)}" for key, member in value.items())
        return "{" + ", ".join(members) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_inline, value)) + "]"
    if not isinstance(value, str):
        return json.dumps(value)
    if _WORD.fullmatch(value) and not _is_keyword(value):
        return value
    if '"' in value and value.isprintable():
        return "'" + value.replace("'", "''") + "'"
    return f'"{_escaped(value)}"'

"""An item, or a part of a prompt, as a title and a text for a report."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from responses_relay.support.text import inert
from responses_relay.usage.breaks import tool_name
from responses_relay.views.layout import without_blobs
from responses_relay.views.sections import (
    Section,
    SectionKind,
    as_text,
    is_written_by_hand,
    parts_of,
    sections_of,
)
from responses_relay.views.unescaped import unescaped

type Redact = Callable[[str], str]

# A client may echo an item without these, and it must then give the same excerpt.
_PLUMBING = ("id", "status", "encrypted_content")
# What programs write to colour their output: control sequences, and the reset that `tput` gives.
_COLOURS = re.compile(r"\x1b\[[0-9;:?]*[A-Za-z]|\x1b\(B")
_CODEX_PREAMBLE = re.compile(r"Chunk ID: [ -~]*\n(?:[ -~]*\n){1,3}Output:\n(?=\s*\S)")


@dataclass(frozen=True)
class Excerpt:
    title: str
    text: str
    readable: str = ""
    """The text with no colours, and its JSON's strings unescaped. Empty if there is no need."""


def of_item(item: Any) -> Excerpt:
    sections = sections_of(item)
    excerpt = _laid_out(sections)
    if is_written_by_hand(item) or "\\" not in excerpt.text:
        return _read_as(excerpt, excerpt.text)
    return _read_as(excerpt, _laid_out(sections, unescaped).text)


def preamble_length(text: str) -> int:
    """How much a preview skips: Codex begins each command's output with the same few lines."""
    preamble = _CODEX_PREAMBLE.match(text)
    return preamble.end() if preamble else 0


def of_error(message: str) -> Excerpt:
    return Excerpt("error", _COLOURS.sub("", message))


def _read_as(excerpt: Excerpt, text: str) -> Excerpt:
    readable = _COLOURS.sub("", text)
    return Excerpt(excerpt.title, excerpt.text, "" if readable == excerpt.text else readable)


def of_echo(item: Any) -> Excerpt:
    """What any client keeps of an item when it sends it back. Many drop a message's reasoning."""
    return _laid_out([one for one in sections_of(item) if one.kind is not SectionKind.THOUGHTS])


def of_call(call: Section, redact: Redact) -> str:
    """Its tool and its arguments, on one line."""
    said = redact(f"{call.name or call.title} {_text(_parts(call), unescaped)}")
    return inert(" ".join(said[:1000].split()))


def _laid_out(sections: list[Section], spell: Callable[[str], str] = str) -> Excerpt:
    title = ""
    texts = []
    for section in sections:
        text = _text(_parts(section), spell)
        if section.kind is SectionKind.ITEM:
            title = section.title
            texts.append(text)
        else:
            texts.append(f"{section.title}: {text}")
    return Excerpt(title, "\n".join(filter(None, texts)))


def _parts(section: Section) -> list[Any]:
    details = {key: value for key, value in section.details.items() if key not in _PLUMBING}
    if section.needs_details and details:
        return [*section.parts, details]
    return section.parts


def of_part(name: str, value: Any) -> Excerpt:
    """Tools are listed by name, so that a new order shows as one changed line."""
    if name != "tools" or not isinstance(value, list):
        return Excerpt(name, _text(parts_of(value)))
    order = "In this order: " + ", ".join(map(tool_name, value))
    texts = [order, *map(_json, sorted(value, key=tool_name))]
    return Excerpt(name, "\n\n".join(texts), "\n\n".join(map(unescaped, texts)))


def _text(parts: list[Any], spell: Callable[[str], str] = str) -> str:
    texts = []
    for part in parts:
        if isinstance(part, str):
            texts.append(part)
        else:
            texts.append(_json(part))
    return "\n".join(map(spell, texts))


def _json(value: Any) -> str:
    return without_blobs(as_text(value))

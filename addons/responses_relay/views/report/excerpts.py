"""An item, or a part of a prompt, as a title and a text for a report."""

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


@dataclass(frozen=True)
class Excerpt:
    title: str
    text: str
    readable: str = ""
    """The text with the strings of its JSON unescaped. Empty if there is no need."""


def of_item(item: Any) -> Excerpt:
    sections = sections_of(item)
    excerpt = _laid_out(sections)
    if is_written_by_hand(item) or "\\" not in excerpt.text:
        return excerpt
    return Excerpt(excerpt.title, excerpt.text, _laid_out(sections, unescaped).text)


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

"""An item, or a part of a prompt, as a title and a text for a report."""

from dataclasses import dataclass
from typing import Any

from responses_relay.usage.breaks import tool_name
from responses_relay.views.layout import without_blobs
from responses_relay.views.sections import Section, SectionKind, as_text, parts_of, sections_of

# A client may echo an item without these, and it must then give the same excerpt.
_PLUMBING = ("id", "status", "encrypted_content")


@dataclass(frozen=True)
class Excerpt:
    title: str
    text: str


def of_item(item: Any) -> Excerpt:
    return _laid_out(sections_of(item))


def of_echo(item: Any) -> Excerpt:
    """What any client keeps of an item when it sends it back. Many drop a message's reasoning."""
    return _laid_out([one for one in sections_of(item) if one.kind is not SectionKind.THOUGHTS])


def _laid_out(sections: list[Section]) -> Excerpt:
    title = ""
    texts = []
    for section in sections:
        parts = list(section.parts)
        details = {key: value for key, value in section.details.items() if key not in _PLUMBING}
        if section.needs_details and details:
            parts.append(details)
        if section.kind is SectionKind.ITEM:
            title = section.title
            texts.append(_text(parts))
        else:
            texts.append(f"{section.title}: {_text(parts)}")
    return Excerpt(title, "\n".join(filter(None, texts)))


def of_part(name: str, value: Any) -> Excerpt:
    """Tools are listed by name, so that a new order shows as one changed line."""
    if name != "tools" or not isinstance(value, list):
        return Excerpt(name, _text(parts_of(value)))
    order = "In this order: " + ", ".join(map(tool_name, value))
    return Excerpt(name, "\n\n".join([order, *map(_json, sorted(value, key=tool_name))]))


def _text(parts: list[Any]) -> str:
    texts = []
    for part in parts:
        if isinstance(part, str):
            texts.append(part)
        else:
            texts.append(_json(part))
    return "\n".join(texts)


def _json(value: Any) -> str:
    return without_blobs(as_text(value))

"""Rows and blocks of text, wrapped here because mitmweb does not wrap a view's lines."""

import re
import textwrap
import zlib
from unicodedata import east_asian_width

from responses_relay.support.text import clip, counted, inert, size

WIDTH = 74
"""What fits mitmweb's pane in a window of 1,280 pixels."""

_INDENT = 4
_TITLE_INDENT = 2
_LABEL = 20
_BLOB = re.compile(r"[A-Za-z0-9+/=_-]{200,}")


def row(label: str, value: str) -> list[str]:
    head = f"{inert(clip(label, 40)):<{_LABEL}} "
    first, *rest = _wrapped(inert(value), WIDTH - len(head))
    return [head + first, *(" " * (_LABEL + 1) + line for line in rest)]


def divider(title: str) -> list[str]:
    return ["", f"──── {inert(title)} ────"]


def block(title: str, parts: list[str], most: int) -> list[str]:
    """Text is indented under its title, so that none of it can pass for a title or a fact.

    Each part gets `most` lines. With 0, the title and the first words share one line.
    """
    title = inert(clip(title, 200))
    if not most:
        words = " ".join(part[:WIDTH] for part in parts).replace("\n", " ")
        return [clip(f"{title}: {inert(words)}", WIDTH)]
    lines = [line for part in parts if part for line in _folded(part, most)]
    first, *rest = _wrapped(title, WIDTH - _TITLE_INDENT)
    heading = [first, *(" " * _TITLE_INDENT + line for line in rest)]
    return ["", *heading, *(" " * _INDENT + line for line in lines)]


def _folded(text: str, most: int) -> list[str]:
    """A long text loses its middle: a question often comes after the file that it is about."""
    text = without_blobs(text)
    room = most * WIDTH
    half = most // 2
    start = _lines(text[:room])
    if len(text) <= room and len(start) <= most + 1:  # The gap would take a line too.
        return start
    gap = f"… (the middle of {counted(len(text), 'character')}; the raw view has all) …"
    return [*start[:half], gap, *_lines(text[-room:])[-half:]]


def _lines(text: str) -> list[str]:
    lines = text.replace("\r\n", "\n").split("\n")
    return [piece for line in lines for piece in _wrapped(inert(line, "\t"), WIDTH - _INDENT)]


def _wrapped(line: str, width: int) -> list[str]:
    if not line.isascii():  # Chinese, Japanese and Korean take two columns for a character.
        wide = sum(east_asian_width(character) in "WF" for character in line)
        width = width * len(line) // (len(line) + wide)
    if len(line) <= width:
        return [line]
    return textwrap.wrap(line, width, break_on_hyphens=False) or [""]


def without_blobs(text: str) -> str:
    """Images and files are cut down to their size, and a checksum that tells them apart."""
    return _BLOB.sub(_abbreviated, text)


def _abbreviated(blob: re.Match[str]) -> str:
    checksum = zlib.crc32(blob[0].encode())
    return f"{blob[0][:24]}… ({size(len(blob[0]))}, #{checksum:08x})"

"""Parsing JSON through a window that moves along its bytes.

A value that fits in the window is parsed by one call to the standard decoder. A larger one is
opened, and its parts are parsed in turn. So no call takes long, however large the text is.
"""

import codecs
import re
from collections.abc import Iterator
from json import JSONDecodeError, JSONDecoder
from typing import Any

from responses_relay.support import pacing

_SPACE = re.compile(r"[ \t\n\r]*")
# This near the window's end, a number or an error may be the doing of the cut.
_MARGIN = len("-Infinity")
_ESCAPE = len(r"\u0000")


class Scanner:
    """Its methods raise `ValueError` or `RecursionError`."""

    def __init__(self, data: bytes, decoder: JSONDecoder, errors: str = "strict") -> None:
        self._data = data
        self._decoder = decoder
        self._errors = errors
        self._open(0, pacing.PIECE)

    def _open(self, start: int, size: int) -> None:
        window = self._data[start : start + size]
        self._last = start + size >= len(self._data)
        try:
            self._text, used = codecs.utf_8_decode(window, self._errors, self._last)
        except UnicodeDecodeError as error:
            error.start += start
            raise
        self._ascii = len(self._text) == used
        self._start = start
        self._at = 0
        # So many characters of the window have been measured, and they end at this byte.
        self._measured = 0
        self._bytes = start

    def offset(self) -> int:
        """The current position in bytes."""
        if self._ascii:
            return self._start + self._at
        self._bytes += len(self._text[self._measured : self._at].encode(errors=self._errors))
        self._measured = self._at
        return self._bytes

    def skip_bom(self) -> None:
        if self._text.startswith("\ufeff"):
            self._at += 1

    def peek(self) -> str:
        mark = self._text[self._at : self._at + 1]
        if mark > " ":  # Most often no space comes first.
            return mark
        while True:
            space = _SPACE.match(self._text, self._at)
            assert space
            at = space.end()
            self._at = at
            mark = self._text[at : at + 1]
            if mark or self._last:
                return mark
            self._open(self.offset(), pacing.PIECE)

    def take(self, mark: str) -> bool:
        if self.peek() != mark:
            return False
        self._at += 1
        return True

    def expect(self, mark: str) -> None:
        """An empty mark stands for the end of the text."""
        if self.take(mark):
            return
        if mark:
            raise self._error(f"Expecting {mark!r}", self._at)
        raise self._error("Extra data", self._at)

    def _error(self, message: str, at: int) -> ValueError:
        if not self._start:
            return JSONDecodeError(message, self._text, at)
        before = self._text[:at].encode(errors=self._errors)
        return ValueError(f"{message}: byte {self._start + len(before)}")

    def parts(self, closing: str) -> Iterator[None]:
        """Stops before each element or member of the array or object that has just been opened."""
        if not self.take(closing):
            yield
            while self.take(","):
                yield
            self.expect(closing)

    def key(self) -> str:
        if self.peek() != '"':
            raise self._error("Expecting a key in double quotes", self._at)
        key: str = self.value()
        self.expect(":")
        return key

    def value(self, depth: int = 0) -> Any:
        mark = self.peek()
        size = pacing.PIECE
        while True:
            sure = len(self._text) - _MARGIN
            try:
                value, end = self._decoder.raw_decode(self._text, self._at)
                if self._last or end < sure:
                    self._at = end
                    return value
            except JSONDecodeError as error:
                may_be_cut = error.pos >= sure or error.msg.startswith("Unterminated")
                if self._last or not may_be_cut:
                    raise self._error(error.msg, error.pos) from None
            except ValueError:  # Too many digits for an integer, which a fraction may yet follow.
                if self._last:
                    raise
            if self._at == 0:  # The value fills the whole window.
                if mark == '"':
                    self._at = 1
                    return self._string()
                if mark in "[{" and depth < pacing.MOST_DEPTH:
                    self._at = 1
                    return self._container(mark, depth + 1)
                size *= 2
            self._open(self.offset(), size)

    def _container(self, mark: str, depth: int) -> Any:
        if mark == "[":
            return [self.value(depth) for _ in pacing.with_pauses(self.parts("]"))]
        pairs = ((self.key(), self.value(depth)) for _ in self.parts("}"))
        hook = self._decoder.object_pairs_hook
        if hook is not None:
            return hook(list(pairs))
        return dict(pairs)

    def _string(self) -> str:
        whole = ""
        for piece in self._string_pieces():
            whole += piece  # This grows in place. A join would copy it all in one call.
        return whole

    def _string_pieces(self) -> Iterator[str]:
        while True:
            text = self._text[self._at :]
            if self._last:
                quoted = f'"{text}'
            else:
                text = _without_cut_escape(text)
                quoted = f'"{text}"'
            try:
                piece, end = self._decoder.raw_decode(quoted)
            except JSONDecodeError as error:
                raise self._error(error.msg, self._at + max(error.pos - 1, 0)) from None
            if end <= len(text) + 1:
                self._at += end - 1
                yield piece
                return
            self._at += len(text)
            is_first_half = "\ud800" <= piece[-1] <= "\udbff"
            if is_first_half and piece[-1] != text[-1]:
                # The other half of this escaped surrogate pair may follow.
                piece = piece[:-1]
                self._at -= _ESCAPE
            yield piece
            self._open(self.offset(), pacing.PIECE)


def _without_cut_escape(text: str) -> str:
    """`text` is the inside of a string, from the start of a character or an escape."""
    end = text.rfind("\\", -_ESCAPE) + 1
    backslashes = end - len(text[:end].rstrip("\\"))
    if backslashes % 2:
        return text[: end - 1]
    return text

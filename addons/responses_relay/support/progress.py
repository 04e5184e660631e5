"""One line on a terminal that says how far some long work has come."""

import sys
import threading
from contextlib import suppress
from typing import Self

from responses_relay.support.text import inert

_PATIENCE = 2.0
_ERASE = "\r\x1b[K"
# A line that wrapped could not be erased again.
_WRAPPING_OFF = "\x1b[?7l"
_WRAPPING_ON = "\x1b[?7h"


class Progress:
    """A context in which `show` keeps the line up to date. The line is erased at its end.

    It is on stderr, and appears only if that is a terminal, and only `after` so many seconds.
    """

    def __init__(self, who: str, after: float = _PATIENCE) -> None:
        self._who = who
        self._after = after
        self._timer = threading.Timer(after, self._appear)  # One step may itself take long.
        self._lock = threading.Lock()
        self._is_due = False
        self._words = ""
        self._drawn = ""

    def __enter__(self) -> Self:
        if sys.stderr and sys.stderr.isatty():
            if self._after:
                self._timer.start()
            else:
                self._appear()
        return self

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()
        self.erase()

    def show(self, words: str) -> None:
        self._words = words
        self._draw()

    def erase(self) -> None:
        """Make room for a message. The next `show` brings the line back."""
        self.show("")

    def _appear(self) -> None:
        self._is_due = True
        self._draw()

    def _draw(self) -> None:
        """The cursor is left at the line's start, so that a warning is written over it."""
        with self._lock:
            words = self._words
            if not self._is_due or words == self._drawn:
                return
            self._drawn = words
            line = f"{_WRAPPING_OFF}{self._who}: {inert(words)}{_WRAPPING_ON}\r" if words else ""
            with suppress(OSError):  # The work goes on if its terminal has been closed.
                print(_ERASE + line, end="", file=sys.stderr, flush=True)

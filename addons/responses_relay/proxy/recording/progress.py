"""A line on the terminal that says how much of a large file has been read."""

import sys

from responses_relay.core.text import inert, size

_LARGE = 20_000_000


class Progress:
    def __init__(self, name: str, total: int) -> None:
        self._label = f"relay: reading {inert(name)} ({size(total)})"
        self._total = total
        self._wanted = total >= _LARGE and sys.stderr.isatty()
        self._percent = -1

    def show(self, done: int) -> None:
        if self._wanted and (percent := 100 * done // self._total) != self._percent:
            self._percent = percent
            print(f"\r{self._label}: {percent}%", end="", file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._percent >= 0:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)

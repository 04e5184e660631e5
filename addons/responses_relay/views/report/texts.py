"""A recording's text by digest, in a temporary file, so that memory does not grow with it."""

import sqlite3

from responses_relay.support.text import inert
from responses_relay.views import diff
from responses_relay.views.report.excerpts import Excerpt


def _shown(text: str) -> str:
    return inert(text.replace("\r\n", "\n"), keep="\t\n")


class NoRoom(Exception):
    """The temporary file could not be written."""


class Texts:
    def __init__(self) -> None:
        self._db = sqlite3.connect("")  # SQLite unlinks this file as soon as it has opened it.
        self._db.execute("CREATE TABLE texts (digest BLOB PRIMARY KEY, title, text, readable)")

    def put(self, digest: bytes, excerpt: Excerpt) -> None:
        row = (digest, _shown(excerpt.title), _shown(excerpt.text), _shown(excerpt.readable))
        self._execute("INSERT OR IGNORE INTO texts VALUES (?, ?, ?, ?)", row)

    def get(self, digest: bytes) -> Excerpt:
        query = "SELECT title, text, readable FROM texts WHERE digest = ?"
        row = self._execute(query, (digest,)).fetchone()
        if row is None:
            return Excerpt("", "")
        return Excerpt(*row)

    def diff(self, before: bytes, after: bytes) -> list[diff.Hunk]:
        old = self.get(before)
        new = self.get(after)
        if old.text == new.text:
            return diff.hunks(old.title, new.title)
        return diff.hunks(old.text, new.text)

    def _execute(self, query: str, values: tuple[object, ...]) -> sqlite3.Cursor:
        """Raises `NoRoom`, also for a query, which may write to make room in SQLite's cache."""
        try:
            return self._db.execute(query, values)
        except sqlite3.OperationalError as error:
            raise NoRoom(
                f"cannot keep the recording's text in a temporary file: {error}. "
                "Set TMPDIR to a folder that has room"
            ) from None

    def close(self) -> None:
        self._db.close()

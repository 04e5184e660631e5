"""A recording's text by digest, in a temporary file, so that memory does not grow with it."""

import re
import sqlite3

from responses_relay.views import diff
from responses_relay.views.excerpts import Excerpt

# Controls, direction overrides and lone surrogates. Joiners and no-break spaces are text.
_ACTIVE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def _shown(text: str) -> str:
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


class Texts:
    def __init__(self) -> None:
        self._db = sqlite3.connect("")  # SQLite unlinks this file as soon as it has opened it.
        self._db.execute("CREATE TABLE texts (digest BLOB PRIMARY KEY, title TEXT, text TEXT)")

    def put(self, digest: bytes, excerpt: Excerpt) -> None:
        row = (digest, _shown(excerpt.title), _shown(excerpt.text))
        self._db.execute("INSERT OR IGNORE INTO texts VALUES (?, ?, ?)", row)

    def get(self, digest: bytes) -> Excerpt:
        query = "SELECT title, text FROM texts WHERE digest = ?"
        return Excerpt(*self._db.execute(query, (digest,)).fetchone() or ("", ""))

    def diff(self, before: bytes, after: bytes) -> list[diff.Hunk]:
        old, new = self.get(before), self.get(after)
        if old.text == new.text:
            return diff.hunks(old.title, new.title)
        return diff.hunks(old.text, new.text)

    def close(self) -> None:
        self._db.close()

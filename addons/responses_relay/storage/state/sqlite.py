"""State in a SQLite file. One thread does the work, so the event loop never waits for a disk."""

import asyncio
import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import batched
from pathlib import Path
from typing import Any

from responses_relay.storage.kept import KeptTurn, is_history
from responses_relay.storage.notes import Note
from responses_relay.storage.state.interface import GONE, MOST_SWEPT, Retention, Saved, StateError

VERSION = 1
_APPLICATION_ID = int.from_bytes(b"RRly")
_MOST_NOTES = 200_000
_PUTS_PER_SWEEP = 500

# Text is apart from `turns`, whose rows change with each use and so should be small.
_SCHEMA = (
    "CREATE TABLE notes (key BLOB PRIMARY KEY, value BLOB NOT NULL, expires REAL NOT NULL)",
    "CREATE INDEX notes_by_expiry ON notes (expires)",
    """CREATE TABLE turns (
        id INTEGER PRIMARY KEY, key BLOB NOT NULL UNIQUE, parent BLOB, size INTEGER NOT NULL,
        line_size INTEGER NOT NULL, used REAL NOT NULL, children INTEGER NOT NULL DEFAULT 0)""",
    "CREATE INDEX turns_by_parent ON turns (parent)",
    "CREATE INDEX leaves_by_use ON turns (used) WHERE children = 0",
    """CREATE TABLE texts (
        turn INTEGER PRIMARY KEY REFERENCES turns ON DELETE CASCADE,
        input BLOB NOT NULL, output BLOB NOT NULL, response BLOB NOT NULL)""",
    """CREATE TABLE names (
        name BLOB PRIMARY KEY, turn INTEGER NOT NULL REFERENCES turns ON DELETE CASCADE
    ) WITHOUT ROWID""",
    "CREATE INDEX names_by_turn ON names (turn)",
    "CREATE TABLE total (size INTEGER NOT NULL)",
    "INSERT INTO total VALUES (0)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {VERSION}",
)
_LINE = """
    WITH RECURSIVE line (id, key, parent, depth) AS (
        SELECT id, key, parent, 0 FROM turns WHERE key = :key AND (children > 0 OR used >= :oldest)
        UNION ALL
        SELECT turns.id, turns.key, turns.parent, depth + 1
        FROM turns JOIN line ON turns.key = line.parent WHERE :ancestors)
    SELECT depth, key, parent, input, output, CASE depth WHEN 0 THEN response ELSE x'' END
    FROM line JOIN texts ON texts.turn = line.id
"""


class SqliteState:
    def __init__(self, path: Path, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._puts = 0
        self.progress = 0
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            # SQLite gives its -wal and -shm files the same mode.
            if not path.exists():
                path.touch(0o600)
            self._db = sqlite3.connect(
                path, timeout=2, isolation_level=None, check_same_thread=False
            )
        except (OSError, sqlite3.Error) as error:
            raise StateError(f"cannot open {path}: {error}") from None
        try:
            self._prepare(path)
        except (OSError, sqlite3.Error, StateError) as error:
            self._db.close()
            problem = str(error)
            if type(error) is sqlite3.DatabaseError:
                problem = f"it is corrupt or not a database ({error})"
            raise StateError(f"cannot use {path}: {problem}. The file is left as it is.") from None
        self._thread = ThreadPoolExecutor(1, "relay-sqlite")

    def _prepare(self, path: Path) -> None:
        """Nothing is written until the file is known to be empty, or ours and sound."""
        if not self._is_new():
            if self._one("PRAGMA application_id") != _APPLICATION_ID:
                raise StateError("it is another program's database")
            version = self._one("PRAGMA user_version")
            if version != VERSION:
                raise StateError(
                    f"its schema version {version} is newer than this relay's {VERSION}"
                )
            if self._one("PRAGMA quick_check(1)") != "ok":
                raise StateError("it is corrupt")
        os.chmod(path, 0o600)
        self._db.execute("PRAGMA journal_mode = WAL")
        self._db.execute("PRAGMA synchronous = NORMAL")  # A commit then survives the process.
        self._db.execute("PRAGMA foreign_keys = ON")
        self._db.execute("PRAGMA secure_delete = ON")
        if self._is_new():
            with self._writing():
                if self._is_new():  # Another relay may have been first.
                    for statement in _SCHEMA:
                        self._db.execute(statement)

    def _is_new(self) -> bool:
        if self._one("SELECT count(*) FROM sqlite_master"):
            return False
        return not self._one("PRAGMA user_version")

    def _one(self, query: str, *values: object) -> object:
        rows = self._db.execute(query, values).fetchall()
        if not rows:
            return None
        return rows[0][0]

    @contextmanager
    def _writing(self) -> Iterator[None]:
        self._db.execute("BEGIN IMMEDIATE")
        with self._db:
            yield

    async def _run[T](self, work: Callable[[], T]) -> T:
        try:
            return await asyncio.wrap_future(self._thread.submit(self._counted, work))
        except (sqlite3.Error, RuntimeError) as error:  # The second comes after `close`.
            raise StateError(str(error)) from None

    def _counted[T](self, work: Callable[[], T]) -> T:
        done = work()
        self.progress += 1
        return done

    def _rows(self, query: str, values: Any) -> Iterator[Any]:
        for row in self._db.execute(query, values):
            self.progress += 1
            yield row

    def _pairs(self, query: str, keys: Sequence[bytes], *values: object) -> dict[bytes, bytes]:
        found: dict[bytes, bytes] = {}
        for some in batched(keys, 500):
            places = ",".join("?" * len(some))
            found.update(self._rows(query.format(places), (*some, *values)))
        return found

    async def get(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        query = "SELECT key, value FROM notes WHERE key IN ({}) AND expires > ?"
        return await self._run(lambda: self._pairs(query, keys, self._clock()))

    async def put(self, notes: Sequence[Note]) -> None:
        def work() -> None:
            now = self._clock()
            with self._writing():
                rows = [(note.key, note.value, now + note.ttl) for note in notes]
                self._db.executemany("REPLACE INTO notes VALUES (?, ?, ?)", rows)
                if self._puts % _PUTS_PER_SWEEP == 0:
                    self._db.execute("DELETE FROM notes WHERE expires <= ?", (now,))
                    self._db.execute(
                        "DELETE FROM notes WHERE rowid <= (SELECT max(rowid) FROM notes) - ?",
                        (_MOST_NOTES,),
                    )
            self._puts += 1

        await self._run(work)

    async def take(self, key: bytes) -> bool:
        query = "DELETE FROM notes WHERE key = ? AND expires > ?"
        return await self._run(lambda: self._db.execute(query, (key, self._clock())).rowcount > 0)

    async def save(self, turn: KeptTurn, names: Sequence[bytes], retention: Retention) -> Saved:
        def work() -> Saved:
            with self._writing():
                return self._save(turn, names, retention)

        return await self._run(work)

    def _save(self, turn: KeptTurn, names: Sequence[bytes], retention: Retention) -> Saved:
        if self._one("SELECT 1 FROM turns WHERE key = ?", turn.key):
            return Saved.KEY_TAKEN
        size = turn.size(names)
        line_size = size
        if turn.parent:
            above = self._one("SELECT line_size FROM turns WHERE key = ?", turn.parent)
            if not isinstance(above, int):
                return Saved.PARENT_GONE
            line_size += above
        if line_size > retention.size:
            return Saved.TOO_LARGE
        self._db.execute("UPDATE turns SET children = children + 1 WHERE key = ?", (turn.parent,))
        self._db.execute("UPDATE total SET size = size + ?", (size,))
        self._sweep(retention)  # This comes first, so that the new turn can use the freed pages.
        self._insert(turn, names, line_size)
        return Saved.YES

    def _insert(self, turn: KeptTurn, names: Sequence[bytes], line_size: int) -> None:
        row = self._db.execute(
            "INSERT INTO turns (key, parent, size, line_size, used) VALUES (?, ?, ?, ?, ?)",
            (turn.key, turn.parent, turn.size(names), line_size, self._clock()),
        ).lastrowid
        texts = (row, turn.input, turn.output, turn.response)
        self._db.execute("INSERT INTO texts VALUES (?, ?, ?, ?)", texts)
        for some in batched(names, 500):  # Each statement must wait for the interpreter.
            rows = ",".join([f"(?, {row})"] * len(some))
            self._db.execute(f"REPLACE INTO names VALUES {rows}", some)

    async def load(self, key: bytes, retention: Retention, ancestors: bool) -> list[KeptTurn]:
        def work() -> list[KeptTurn]:
            oldest = self._clock() - retention.seconds
            # What is kept must stay readable when the disk is full.
            with suppress(sqlite3.OperationalError), self._writing():
                self._sweep(retention)
                touch = "UPDATE turns SET used = ? WHERE key = ? AND (children > 0 OR used >= ?)"
                self._db.execute(touch, (self._clock(), key, oldest))
            rows = self._rows(_LINE, {"key": key, "oldest": oldest, "ancestors": ancestors})
            return [KeptTurn(*row[1:]) for row in sorted(rows)]

        return await self._run(work)

    async def find(self, names: Sequence[bytes]) -> dict[bytes, bytes]:
        query = "SELECT name, key FROM names JOIN turns ON turns.id = turn WHERE name IN ({})"
        return await self._run(lambda: self._pairs(query, names))

    async def delete(self, key: bytes) -> bool:
        def work() -> bool:
            with self._writing():
                parent = self._one("SELECT parent FROM turns WHERE key = ?", key)
                removed = self._remove(key)
                while isinstance(parent, bytes) and is_history(parent):
                    if self._one("SELECT children FROM turns WHERE key = ?", parent) != 0:
                        break
                    above = self._one("SELECT parent FROM turns WHERE key = ?", parent)
                    self._remove(parent)
                    parent = above
            self._one("PRAGMA wal_checkpoint(TRUNCATE)")  # The log still has the text.
            return removed

        return await self._run(work)

    async def close(self) -> None:
        await self._run(self._db.close)
        self._thread.shutdown(wait=False)

    def _sweep(self, retention: Retention) -> None:
        query = """
            SELECT key FROM (SELECT key, used FROM turns WHERE children = 0 ORDER BY used LIMIT 1)
            WHERE used < ? OR (SELECT size FROM total) > ?
        """
        for _ in range(MOST_SWEPT):
            key = self._one(query, self._clock() - retention.seconds, retention.size)
            if not isinstance(key, bytes):
                return
            self._remove(key)

    def _remove(self, key: bytes) -> bool:
        db = self._db
        rows = db.execute("SELECT parent, size FROM turns WHERE key = ?", (key,)).fetchall()
        for parent, size in rows:
            db.execute("DELETE FROM turns WHERE key = ?", (key,))
            db.execute("UPDATE turns SET children = children - 1 WHERE key = ?", (parent,))
            db.execute("UPDATE turns SET parent = ? WHERE parent = ?", (GONE, key))
            db.execute("UPDATE total SET size = size - ?", (size,))
            self.progress += 1
        return bool(rows)

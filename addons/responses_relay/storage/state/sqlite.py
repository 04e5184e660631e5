"""State in a SQLite file. One thread does the work, so the event loop never waits for a disk.

The file is made at the first write. Until then, every read finds nothing.
"""

import asyncio
import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import batched
from pathlib import Path
from typing import Any

from responses_relay.storage.kept import KeptTurn, is_history
from responses_relay.storage.state import writable
from responses_relay.storage.state.interface import (
    GONE,
    MOST_SWEPT,
    Note,
    Retention,
    Saved,
    StateError,
)

VERSION = 1
_APPLICATION_ID = int.from_bytes(b"RRly")
_MOST_NOTES = 200_000
_PUTS_PER_SWEEP = 500
_LOCK_SECONDS = 2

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


def _connect(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(
        path, timeout=_LOCK_SECONDS, isolation_level=None, check_same_thread=False
    )


def _first_value(db: sqlite3.Connection, query: str, *values: object) -> object:
    rows = db.execute(query, values).fetchall()
    if not rows:
        return None
    return rows[0][0]


def _is_new(db: sqlite3.Connection) -> bool:
    if _first_value(db, "SELECT count(*) FROM sqlite_master"):
        return False
    return not _first_value(db, "PRAGMA user_version")


def _check_is_ours(db: sqlite3.Connection) -> None:
    if _first_value(db, "PRAGMA application_id") != _APPLICATION_ID:
        raise StateError("it is another program's database")
    version = _first_value(db, "PRAGMA user_version")
    if version != VERSION:
        raise StateError(f"its schema version {version} is newer than this relay's {VERSION}")


def _check(path: Path) -> None:
    """Raises `StateError` unless the file is missing, empty, or ours and sound."""
    try:
        exists = writable.check_file(path)
        if not exists:
            return
        if not path.is_file():
            raise StateError(f"cannot open {path}: it is not a regular file")
        writable.check_folder(path)  # SQLite keeps its log beside the file.
    except (OSError, ValueError) as error:
        raise StateError(f"cannot open {path}: {getattr(error, 'strerror', error)}") from None
    try:
        _check_contents(path)
    except (sqlite3.Error, StateError) as error:
        problem = str(error)
        if type(error) is sqlite3.DatabaseError:
            problem = f"it is corrupt or not a database ({error})"
        raise StateError(f"cannot use {path}: {problem}. The file is left as it is.") from None


def _check_contents(path: Path) -> None:
    if path.stat().st_size == 1:  # SQLite would take this for an empty file, and overwrite it.
        raise StateError("it is not a database")
    with closing(_connect(path)) as db:
        if _is_new(db):
            return
        _check_is_ours(db)
        if _first_value(db, "PRAGMA quick_check(1)") != "ok":
            raise StateError("it is corrupt")


def _use_log(db: sqlite3.Connection) -> None:
    """SQLite does not wait for this lock when two relays make the file at the same moment."""
    deadline = time.monotonic() + _LOCK_SECONDS
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
        time.sleep(0.005)


class SqliteState:
    _db: sqlite3.Connection

    def __init__(self, path: Path, clock: Callable[[], float]) -> None:
        _check(path)
        self.progress = 0
        self._path = path
        self._clock = clock
        self._puts = 0
        self._is_open = False
        self._is_closed = False
        self._thread = ThreadPoolExecutor(1, "relay-sqlite")

    def _open(self, make: bool) -> None:
        """Without `make`, a file that is missing or empty stays so, and is not opened."""
        if self._is_closed:
            raise StateError("it is closed")
        if not self._path.exists():
            if not make:
                return
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.touch(0o600)  # SQLite gives its -wal and -shm files the same mode.
        with ExitStack() as unless_opened:
            self._db = unless_opened.enter_context(closing(_connect(self._path)))
            if not _is_new(self._db):
                _check_is_ours(self._db)  # It may have appeared since it was checked.
            elif not make:
                return
            self._prepare()
            unless_opened.pop_all()
        self._is_open = True

    def _prepare(self) -> None:
        os.chmod(self._path, 0o600)
        self.progress += 1
        _use_log(self._db)
        self.progress += 1
        self._db.execute("PRAGMA synchronous = NORMAL")  # A commit then survives the process.
        self._db.execute("PRAGMA foreign_keys = ON")
        self._db.execute("PRAGMA secure_delete = ON")
        if _is_new(self._db):
            with self._writing():
                if _is_new(self._db):  # Another relay may have been first.
                    for statement in _SCHEMA:
                        self._db.execute(statement)
        self.progress += 1

    def _one(self, query: str, *values: object) -> object:
        return _first_value(self._db, query, *values)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        self._db.execute("BEGIN IMMEDIATE")
        with self._db:
            yield

    async def _add[T](self, work: Callable[[], T]) -> T:
        """Run work that needs the file to be made."""

        def in_file() -> T:
            if not self._is_open:
                self._open(make=True)
            return work()

        return await self._run(in_file)

    async def _look[T](self, work: Callable[[], T], nothing: T) -> T:
        """Run work on what the file holds. This relay or another may have made it by now."""

        def in_file() -> T:
            if not self._is_open:
                self._open(make=False)
            if not self._is_open:
                return nothing
            return work()

        return await self._run(in_file)

    async def _run[T](self, work: Callable[[], T]) -> T:
        try:
            return await asyncio.wrap_future(self._thread.submit(self._counted, work))
        except (sqlite3.Error, OSError, RuntimeError) as error:  # The last comes after `close`.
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
        return await self._look(lambda: self._pairs(query, keys, self._clock()), {})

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

        await self._add(work)

    async def take(self, key: bytes) -> bool:
        def work() -> bool:
            query = "DELETE FROM notes WHERE key = ? AND expires > ?"
            return self._db.execute(query, (key, self._clock())).rowcount > 0

        return await self._look(work, False)

    async def save(self, turn: KeptTurn, names: Sequence[bytes], retention: Retention) -> Saved:
        def work() -> Saved:
            with self._writing():
                return self._save(turn, names, retention)

        return await self._add(work)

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

        return await self._look(work, [])

    async def find(self, names: Sequence[bytes]) -> dict[bytes, bytes]:
        query = "SELECT name, key FROM names JOIN turns ON turns.id = turn WHERE name IN ({})"
        return await self._look(lambda: self._pairs(query, names), {})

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

        return await self._look(work, False)

    async def close(self) -> None:
        def work() -> None:
            self._is_closed = True
            if self._is_open:
                self._db.close()

        await self._run(work)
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

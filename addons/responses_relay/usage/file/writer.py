"""Adding rows to a usage file. It waits for the disk, so it belongs in a thread of its own."""

import os
import sqlite3
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, astuple
from pathlib import Path

from responses_relay.usage.file import schema
from responses_relay.usage.file.places import UNKNOWN_PROJECT
from responses_relay.usage.file.rows import (
    BreakRow,
    FindingRow,
    RowBatch,
    RunRow,
    SourceRow,
    TurnRow,
    columns_of,
)


def _insert(table: str, columns: Sequence[str]) -> str:
    marks = ", ".join("?" * len(columns))
    return f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({marks})"


_ADD_TURN = _insert("turns", columns_of(TurnRow))
# A finding's cost grows with each turn that repeats the waste.
_ADD_FINDING = f"""{_insert("findings", columns_of(FindingRow))}
    ON CONFLICT (run, caller, conversation, kind, turn) DO UPDATE
    SET cost = excluded.cost, reason = excluded.reason, unpriced = excluded.unpriced,
        has_estimate = excluded.has_estimate"""
_ADD_BREAK = _insert("cache_breaks", columns_of(BreakRow))
_ADD_SOURCE = f"""{_insert("sources", columns_of(SourceRow))}
    ON CONFLICT (run, caller, conversation, kind, name, output, model, served_by) DO UPDATE
    SET input_tokens = input_tokens + excluded.input_tokens,
        cached_tokens = cached_tokens + excluded.cached_tokens,
        cache_write_tokens = cache_write_tokens + excluded.cache_write_tokens,
        long_write_tokens = long_write_tokens + excluded.long_write_tokens,
        cost = cost + excluded.cost"""
_ADD_RUN = _insert("runs", columns_of(RunRow)) + " ON CONFLICT DO NOTHING"
_MOVE_TURN = f"""UPDATE turns SET project = :project WHERE (run, project, started, conversation)
    = (:run, '{UNKNOWN_PROJECT}', :started, :conversation)"""
_DROP_FINDING = """DELETE FROM findings
    WHERE (run, caller, conversation, kind, turn) = (:run, :caller, :conversation, :kind, :turn)"""


class UsageWriter:
    """The file is made at the first write, and again if it has been moved or deleted."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._db: sqlite3.Connection | None = None
        self._inode: int | None = None

    def write(self, batch: RowBatch) -> None:
        """All or nothing. Raises `UsageFileError`."""
        try:
            with schema.explained():
                db = self._opened()
                with schema.transaction(db):
                    db.executemany(_ADD_TURN, batch.turns)
                    db.executemany(_MOVE_TURN, [turn._asdict() for turn in batch.moved])
                    db.executemany(_ADD_RUN, batch.runs)
                    db.executemany(_ADD_SOURCE, batch.sources)
                    db.executemany(_ADD_BREAK, map(astuple, batch.breaks))
                    db.executemany(_ADD_FINDING, map(astuple, batch.findings))
                    db.executemany(_DROP_FINDING, map(asdict, batch.disproved))
        except schema.UsageFileError:
            self.close()
            raise

    def close(self) -> None:
        if self._db:
            with suppress(sqlite3.Error):
                self._db.close()
            self._db = None

    def _opened(self) -> sqlite3.Connection:
        inode = self._inode_now()
        if self._db and inode == self._inode:
            return self._db
        self.close()
        if inode is None:
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            self._path.touch(0o600)
        self._inode = self._inode_now()
        self._db = schema.connect(self._path)
        # With a log, a reader holds up no writer, and a write need not wait for the disk.
        self._db.execute("PRAGMA journal_mode = WAL")
        self._db.execute("PRAGMA synchronous = NORMAL")
        return self._db

    def _inode_now(self) -> int | None:
        try:
            return os.stat(self._path).st_ino
        except FileNotFoundError:
            return None

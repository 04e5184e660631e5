"""The usage file's tables. Its version is the number of steps that have been applied to it.

To change a table, add a step, and a file of the new version to tests/fixtures. Never edit a step.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_APPLICATION_ID = int.from_bytes(b"RRus")
_LOCK_SECONDS = 1


class UsageFileError(Exception):
    pass


class UsageFileBusy(UsageFileError):
    """Another program holds its lock."""


def _make_tables(db: sqlite3.Connection) -> None:
    db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
    db.execute(
        """CREATE TABLE turns (
        started REAL NOT NULL, seconds REAL NOT NULL, project TEXT NOT NULL, run TEXT NOT NULL,
        caller TEXT NOT NULL, conversation TEXT NOT NULL, turn INTEGER NOT NULL,
        model TEXT NOT NULL, outcome TEXT NOT NULL, input_tokens INTEGER NOT NULL,
        cached_tokens INTEGER NOT NULL, cache_write_tokens INTEGER NOT NULL,
        output_tokens INTEGER NOT NULL, reasoning_tokens INTEGER NOT NULL,
        priced_cost REAL NOT NULL, unpriced INTEGER NOT NULL)"""
    )
    db.execute(
        """CREATE TABLE findings (
        started REAL NOT NULL, project TEXT NOT NULL, run TEXT NOT NULL, caller TEXT NOT NULL,
        conversation TEXT NOT NULL, turn INTEGER NOT NULL, model TEXT NOT NULL,
        kind TEXT NOT NULL, cost REAL,
        PRIMARY KEY (run, caller, conversation, kind, turn)) WITHOUT ROWID"""
    )


def _keep_daily_sums(db: sqlite3.Connection) -> None:
    """For each grouping, the sums of each UTC day, so that a query need not sort every turn.

    Triggers keep them, so they also stay right for a user who deletes or edits turns.
    """
    db.execute(
        """CREATE TABLE daily_sums (
        day INTEGER NOT NULL, grouping TEXT NOT NULL, key NOT NULL, turns INTEGER NOT NULL,
        input_tokens INTEGER NOT NULL, cached_tokens INTEGER NOT NULL,
        cache_write_tokens INTEGER NOT NULL, output_tokens INTEGER NOT NULL,
        reasoning_tokens INTEGER NOT NULL, priced_cost REAL NOT NULL, unpriced INTEGER NOT NULL,
        PRIMARY KEY (day, grouping, key)) WITHOUT ROWID"""
    )
    columns = [f"{kind}_tokens" for kind in ("input", "cached", "cache_write", "output")]
    columns += ["reasoning_tokens", "priced_cost", "unpriced"]
    additions = ", ".join(f"{name} = {name} + excluded.{name}" for name in ["turns", *columns])

    def change(sign: str, row: str, source: str = "") -> str:
        seconds = f"CAST({row}.started AS INTEGER)"
        keys = {name: f"{row}.{name}" for name in ("project", "model", "caller", "run")}
        keys["day"] = f"{seconds} / 900"
        figures = ", ".join(f"{sign}{row}.{name}" for name in columns)
        return "".join(
            f"""INSERT INTO daily_sums SELECT {seconds} / 86400, '{grouping}', {key}, {sign}1,
            {figures} {source} WHERE true
            ON CONFLICT (day, grouping, key) DO UPDATE SET {additions};"""
            for grouping, key in keys.items()
        )

    for event, body in (
        ("INSERT", change("+", "NEW")),
        ("DELETE", change("-", "OLD")),
        ("UPDATE", change("-", "OLD") + change("+", "NEW")),
    ):
        db.execute(f"CREATE TRIGGER sums_after_{event} AFTER {event} ON turns BEGIN {body} END")
    for statement in change("+", "turns", "FROM turns").split(";"):
        db.execute(statement)


STEPS = [_make_tables, _keep_daily_sums]


@contextmanager
def explained() -> Iterator[None]:
    """Turns whatever is wrong with the file into a `UsageFileError`."""
    try:
        yield
    except OSError as error:
        raise UsageFileError(error.strerror) from None
    except sqlite3.Error as error:
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith("SQLITE_BUSY"):
            raise UsageFileBusy("another program keeps it locked") from None
        if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            raise UsageFileError("it is corrupt or not a database") from None
        raise UsageFileError(str(error)) from None


@contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield


def connect(path: Path) -> sqlite3.Connection:
    """Opens a file that exists, and brings it up to date. Any other kind of file stays as it is."""
    if not path.is_file():
        raise UsageFileError("it is not a regular file")
    if path.stat().st_size == 1:  # SQLite would take this for an empty file, and overwrite it.
        raise UsageFileError("it is corrupt or not a database")
    db = sqlite3.connect(path.absolute(), timeout=_LOCK_SECONDS, isolation_level=None)
    try:
        if _version(db) < len(STEPS):
            _migrate(db)
    except BaseException:
        db.close()
        raise
    return db


def _version(db: sqlite3.Connection) -> int:
    application, version, tables = db.execute(
        """SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)
        FROM pragma_application_id, pragma_user_version"""
    ).fetchone()
    is_empty = not (application or version or tables)
    if application != _APPLICATION_ID and not is_empty:
        raise UsageFileError("it is a database of another kind")
    if version > len(STEPS):
        raise UsageFileError(f"its version {version} is newer than this release's {len(STEPS)}")
    return int(version)


def _migrate(db: sqlite3.Connection) -> None:
    with transaction(db):
        for step in STEPS[_version(db) :]:  # Another relay may have been first.
            step(db)
        db.execute(f"PRAGMA user_version = {len(STEPS)}")

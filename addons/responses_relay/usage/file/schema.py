"""Opening a usage file: checking its kind, bringing it up to date, and naming what is wrong."""

import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from responses_relay.usage.file.migrations import APPLICATION_ID, STEPS

_LOCK_SECONDS = 1
_MOST_COPIES = 5


class UsageFileError(Exception):
    pass


class UsageFileBusy(UsageFileError):
    """Another program holds its lock."""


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


@contextmanager
def reading(path: Path) -> Iterator[sqlite3.Connection]:
    """The file as it is at one moment. Raises `UsageFileError`, also for a query that fails.

    Even to read, SQLite makes files beside this one. Where it may not, a private copy is read.
    """
    with explained(), ExitStack() as stack:
        path = path.resolve()
        if path.is_file() and not (os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)):
            path = _copy(path, Path(stack.enter_context(TemporaryDirectory())))
        db = stack.enter_context(closing(connect(path)))
        db.execute("BEGIN")
        yield db


def _copy(path: Path, folder: Path) -> Path:
    """Copy a file with the logs that hold its latest turns, while nobody moves those into it."""
    copy = folder / "usage"
    for _ in range(_MOST_COPIES):
        before = path.stat().st_mtime_ns
        shutil.copyfile(path, copy)
        for ending in ("-wal", "-journal"):
            try:
                shutil.copyfile(f"{path}{ending}", f"{copy}{ending}")
            except FileNotFoundError:
                Path(f"{copy}{ending}").unlink(missing_ok=True)
        if path.stat().st_mtime_ns == before:
            return copy
    raise UsageFileBusy("it is read-only here, and another program keeps changing it")


def _version(db: sqlite3.Connection) -> int:
    application, version, tables = db.execute(
        """SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)
        FROM pragma_application_id, pragma_user_version"""
    ).fetchone()
    is_empty = not (application or version or tables)
    if application != APPLICATION_ID and not is_empty:
        raise UsageFileError("it is a database of another kind")
    if version > len(STEPS):
        raise UsageFileError(f"its version {version} is newer than this release's {len(STEPS)}")
    return int(version)


def _migrate(db: sqlite3.Connection) -> None:
    with transaction(db):
        for step in STEPS[_version(db) :]:  # Another relay may have been first.
            step(db)
        db.execute(f"PRAGMA user_version = {len(STEPS)}")

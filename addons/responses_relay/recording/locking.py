"""The lock that a process holds on a recording while it appends to it, or replaces it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

try:
    import fcntl
except ImportError:  # As on Windows.
    _HAS_LOCKS = False
else:
    _HAS_LOCKS = True


def open_private(path: Path) -> BinaryIO:
    """Open the file to read and append. It and its folders are made if they are missing."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return open(path, "a+b", 0, opener=partial(os.open, mode=0o600))


@contextmanager
def holding(path: Path) -> Iterator[None]:
    """Locks the file, which is made if it is missing. It need not be writable."""
    if not _HAS_LOCKS:  # There, an open file could not be replaced.
        open_private(path).close()
        yield
        return
    if path.exists():
        file: BinaryIO = path.open("rb")
    else:
        file = open_private(path)
    with lock(file, path):
        yield


def lock(file: BinaryIO, path: Path) -> BinaryIO:
    """Gives the locked file. If `file` has been replaced or deleted, that is the one at `path`."""
    if not _HAS_LOCKS:
        return file
    while True:
        with suppress(OSError):  # Some network file systems have no locks.
            fcntl.flock(file, fcntl.LOCK_EX)
        if os.fstat(file.fileno()).st_nlink or _is_at(file, path):
            return file
        unlock(file)
        successor = open_private(path)
        file.close()
        file = successor


@contextmanager
def holding_folder(folder: Path) -> Iterator[None]:
    """Locks the folder, which is made if it is missing."""
    folder.mkdir(parents=True, exist_ok=True)
    if not _HAS_LOCKS:
        yield
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _is_at(file: BinaryIO, path: Path) -> bool:
    """Some file systems do not count links."""
    return path.exists() and os.path.samestat(os.fstat(file.fileno()), path.stat())


def unlock(file: BinaryIO) -> None:
    if _HAS_LOCKS:
        with suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_UN)

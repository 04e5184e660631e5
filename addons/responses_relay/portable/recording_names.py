"""What a test's recording is called. No two tests share a name, even where case is ignored."""

import hashlib
import os
import re
from collections.abc import Collection
from pathlib import Path

MODES = ("none", "once", "new", "rewrite")
SUFFIXES = {"yaml": ".yaml", "flows": ".flows"}
"""For each format."""
_LONGEST = 120
_UNSAFE = re.compile(r"[^\w\[\].,=+@ -]", re.ASCII)


def recordings_in(folder: Path) -> set[str]:
    """The files' names as they are spelt, which `exists` would not tell on macOS or Windows."""
    try:
        names = os.listdir(folder)
    except OSError:
        return set()
    return {name for name in names if name.endswith(tuple(SUFFIXES.values()))}


def existing(test: str, recordings: Collection[str], preferred: str | None) -> str | None:
    """The test's own among `recordings`. If it has both forms, the `preferred` suffix decides."""
    suffixes = [preferred] if preferred else []
    for suffix in (*suffixes, SUFFIXES["flows"], SUFFIXES["yaml"]):
        for stem in (_with_digest(test), _plain(test)):
            if stem + suffix in recordings:
                return stem + suffix
    return None


def fresh(test: str, recordings: Collection[str], suffix: str) -> str:
    """The name for a new recording beside `recordings`."""
    plain = _plain(test)
    stems = {name.rpartition(".")[0] for name in recordings} - {plain}
    if _with_digest(test) in stems or plain.lower() in map(str.lower, stems):
        return _with_digest(test) + suffix
    return plain + suffix


def _plain(test: str) -> str:
    return test if _safe(test) == test else _with_digest(test)


def _with_digest(test: str) -> str:
    return f"{_safe(test)}-{hashlib.sha256(test.encode(errors='replace')).hexdigest()[:8]}"


def _safe(test: str) -> str:
    return _UNSAFE.sub("_", test)[:_LONGEST]

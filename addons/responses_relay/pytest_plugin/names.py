"""Where a test's recording is."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

import pytest

FOLDER = "flows"
SUFFIXES = {"flows": ".flows", "yaml": ".yaml"}
_LONGEST = 120
_UNSAFE = re.compile(r"[^\w\[\].,=+@ -]", re.ASCII)


@dataclass(frozen=True)
class RecordingPaths:
    existing: Path | None
    """The one to replay, in whichever form."""
    fresh: Path
    """Where a new one goes."""


def folder_of(module: Path) -> Path:
    return module.parent / FOLDER / module.stem


def chosen_format(config: pytest.Config) -> str:
    """The ini option `relay_format`. It is empty if it is not set."""
    return str(config.getini("relay_format")).strip().strip("\"'").lower()


def recording_of(item: pytest.Item) -> RecordingPaths:
    """With no `relay_format`, a recording keeps its form when it is made anew."""
    folder = folder_of(item.path)
    name = _name_of(item)
    paths = [folder / f"{name}{suffix}" for suffix in SUFFIXES.values()]
    suffix = SUFFIXES.get(chosen_format(item.config))
    if suffix:
        paths.insert(0, folder / f"{name}{suffix}")
    existing = next(filter(Path.exists, paths), None)
    if suffix or existing is None:
        return RecordingPaths(existing, paths[0])
    return RecordingPaths(existing, existing)


def _name_of(item: pytest.Item) -> str:
    classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
    name = ".".join([*classes, item.name])
    safe = _UNSAFE.sub("_", name)[:_LONGEST]
    if safe != name:  # Or two tests could share a file.
        safe += "-" + hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
    return safe

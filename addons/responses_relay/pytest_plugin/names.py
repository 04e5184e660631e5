"""Where a test's recording is."""

import hashlib
import re
from pathlib import Path

import pytest

_LONGEST = 120
_UNSAFE = re.compile(r"[^\w\[\].,=+@ -]", re.ASCII)


def recording_of(item: pytest.Item) -> Path:
    classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
    name = ".".join([*classes, item.name])
    safe = _UNSAFE.sub("_", name)[:_LONGEST]
    if safe != name:  # Or two tests could share a file.
        safe += "-" + hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
    return item.path.parent / "flows" / item.path.stem / f"{safe}.flows"

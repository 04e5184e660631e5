"""What Codex's state database says of its earlier threads."""

import os
import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from responses_relay.launch.codex.command_line import CodexCommand


@dataclass(frozen=True)
class CodexThread:
    provider: str
    model: str


class Threads:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        # The name has the schema's version, and Codex leaves the older files behind.
        self._databases = sorted(
            folder.glob("state_*.sqlite"), key=lambda file: (len(file.name), file.name)
        )

    @property
    def are_listed(self) -> bool:
        return bool(self._databases)

    def may_have(self, provider: str) -> bool:
        try:
            return any(_row(file, "model_provider = ?", [provider]) for file in self._databases)
        except sqlite3.Error:
            return True

    def resumed_by(self, command: CodexCommand) -> CodexThread | None:
        """The thread that `codex resume` names. None if its user is yet to pick one."""
        if not (self._databases and command.resumes):
            return None
        for condition, values in _ways_to_find(command):
            with suppress(sqlite3.Error):
                row = _row(self._databases[-1], condition, values)
                if row and row.get("model_provider"):
                    return CodexThread(row["model_provider"], row.get("model") or "")
        return None

    def changed_since(self, moment: float) -> bool:
        """Whether a Codex has written here. `moment` is as from `time.time`."""
        with suppress(OSError):
            files = self._folder.glob("state_*.sqlite*")
            return any(file.stat().st_mtime >= moment for file in files)
        return False


def _ways_to_find(command: CodexCommand) -> list[tuple[str, list[str]]]:
    latest = "NOT archived ORDER BY updated_at_ms DESC"
    if not command.has("--last"):
        name = command.thread
        return [("id = ?", [name.lower()]), (f"name = ? AND {latest}", [name])] if name else []
    if not command.has("--include-non-interactive"):
        latest = f"source IN ('cli', 'vscode') AND {latest}"
    if command.has("--all"):
        return [(latest, [])]
    return [(f"cwd = ? AND {latest}", [os.path.realpath(command.last("--cd", "-C"))])]


def _row(database: Path, condition: str, values: Sequence[str]) -> dict[str, Any] | None:
    with closing(sqlite3.connect(f"{database.resolve().as_uri()}?mode=ro", uri=True)) as state:
        state.row_factory = sqlite3.Row
        row = state.execute(f"SELECT * FROM threads WHERE {condition} LIMIT 1", values).fetchone()
        return dict(row) if row else None

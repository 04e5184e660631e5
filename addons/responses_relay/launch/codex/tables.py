"""Reading, merging and writing the tables that Codex's configuration is made of."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import tomli  # Codex reads TOML 1.1, and `tomllib` only 1.0.

from responses_relay.launch.errors import UserError

type Table = dict[str, Any]


def load(file: Path, parse: Callable[[str], Any] = tomli.loads) -> Table:
    """The table in a file, which is empty if there is no file. Raises `UserError`."""
    try:
        table = parse(file.read_text("utf-8-sig"))
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise UserError(f"cannot read Codex's configuration {file}: {error.strerror}") from None
    except ValueError as error:
        raise UserError(f"cannot read Codex's configuration {file}: {error}") from None
    if not isinstance(table, dict):
        return {}
    return table


def from_overrides(overrides: Iterable[str]) -> Table:
    """As Codex reads `-c`: each replaces what its key held, and what is no TOML is a string."""
    root: Table = {}
    for override in overrides:
        path, _, raw = override.partition("=")
        *parents, key = path.strip().split(".")
        table = root
        for parent in parents:
            if not isinstance(table.get(parent), dict):
                table[parent] = {}
            table = table[parent]
        try:
            table[key] = tomli.loads(f"value = {raw}")["value"]
        except ValueError:
            table[key] = raw.strip().strip("\"'")
    return root


def merged(*layers: Table) -> Table:
    """The layers as one table. A later one wins, at any depth."""
    result: Table = {}
    for layer in layers:
        for key, value in layer.items():
            if isinstance(value, dict) and isinstance(result.get(key), dict):
                value = merged(result[key], value)
            result[key] = value
    return result


def inline(value: object) -> str:
    """A value as TOML on one line."""
    if isinstance(value, dict):
        pairs = (f"{inline(key)}={inline(inner)}" for key, inner in value.items())
        return "{" + ",".join(pairs) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(inline, value)) + "]"
    return json.dumps(value, ensure_ascii=False, default=str)


def table_at(table: Table, *keys: str) -> Table:
    for key in keys:
        table = table.get(key, {})
        if not isinstance(table, dict):
            raise UserError(f"in Codex's configuration, {key} must be a table")
    return table


def text_at(table: Table, key: str) -> str:
    value = table.get(key) or ""
    if not isinstance(value, str):
        raise UserError(f"in Codex's configuration, {key} must be a string")
    return value.strip()

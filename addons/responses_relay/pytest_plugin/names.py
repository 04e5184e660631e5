"""Where a test's recording is."""

from pathlib import Path

import pytest

FOLDER = "flows"


def folder_of(module: Path) -> Path:
    return module.parent / FOLDER / module.stem


def name_of(item: pytest.Item) -> str:
    classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
    return ".".join([*classes, item.name])


def chosen_format(config: pytest.Config) -> str:
    """The ini option `relay_format`. It is empty if it is not set."""
    return str(config.getini("relay_format")).strip().strip("\"'").lower()

"""Telling, before a module is imported, whether one of its tests is going to be replayed."""

import os
from pathlib import Path

import pytest

from ..portable import recording_names
from . import names

_MAY_RUN_NONE = ("collectonly", "showfixtures", "show_fixtures_per_test", "deselect", "lf")


def will_replay(config: pytest.Config, module: Path) -> bool:
    """Whether the command line selects a test that has a recording. False if in doubt."""
    # A relay that writes files must inherit the umask and the limits that a module sets.
    if config.getoption("relay_mode") != "none":
        return False
    if hasattr(config, "workerinput"):  # Another worker of xdist may get every such test.
        return False
    if any(config.getoption(name, False) for name in _MAY_RUN_NONE):
        return False
    if config.getoption("markexpr") not in ("", "relay"):
        return False
    # An expression with an operator is part of no name.
    keyword = config.getoption("keyword").lower()
    selected = _selected_in(config, module)
    tests = (Path(file).stem for file in recording_names.recordings_in(names.folder_of(module)))
    return any(keyword in test.lower() and _is_among(test, selected) for test in tests)


def _selected_in(config: pytest.Config, module: Path) -> list[str]:
    """The tests and classes that arguments such as `test_a.py::TestB::test_c` name."""
    here = config.invocation_params.dir
    parted = (word.partition("::") for word in config.args)
    return [
        test.replace("::", ".")
        for file, _, test in parted
        if test and Path(os.path.abspath(here / file)) == module
    ]


def _is_among(test: str, selected: list[str]) -> bool:
    if not selected:
        return True
    return any(test == name or test.startswith((f"{name}.", f"{name}[")) for name in selected)

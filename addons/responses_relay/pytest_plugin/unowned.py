"""Finding the recordings that no test owns, as after a test was renamed or deleted."""

import fnmatch
import os
from collections import defaultdict
from pathlib import Path
from typing import Any

import pytest

from ..portable import recording_names
from . import names


def among(config: pytest.Config, items: list[pytest.Item], broken: set[Path]) -> list[Path]:
    """The unowned recordings of each module of which every test is among `items`."""
    by_module: dict[Path, list[pytest.Item]] = defaultdict(list)
    for item in items:
        by_module[item.path].append(item)
    found = []
    for folder in {module.parent for module in by_module}:
        found += _of_missing_modules(config, folder)
    if config.getoption("lf", False):  # It does not collect the tests that passed.
        return found
    partial = broken | _named_by_test(config)
    preferred = recording_names.SUFFIXES.get(names.chosen_format(config))
    for module, tests in by_module.items():
        folder = names.folder_of(module)
        files = recording_names.recordings_in(folder)
        if files and module not in partial:
            owned = {
                recording_names.existing(name, files, preferred)
                for name in map(names.name_of, tests)
            }
            found += [folder / file for file in files if file not in owned]
    return found


def _of_missing_modules(config: pytest.Config, folder: Path) -> list[Path]:
    patterns = config.getini("python_files")
    found = []
    for recordings in (folder / names.FOLDER).glob("*/"):
        module = folder / f"{recordings.name}.py"
        is_test = any(fnmatch.fnmatch(module.name, pattern) for pattern in patterns)
        if is_test and not module.exists():
            found += [recordings / file for file in recording_names.recordings_in(recordings)]
    return found


def _named_by_test(config: pytest.Config) -> set[Path]:
    here = config.invocation_params.dir
    modules = [word.partition("::")[0] for word in config.args if "::" in word]
    return {Path(os.path.abspath(here / module)) for module in modules}


def show(reporter: Any, files: set[str]) -> None:
    left = sorted(filter(os.path.exists, files))  # `rewrite` may have replaced one.
    if not left:
        return
    reporter.section("relay: recordings that no test owns")
    for file in left:
        reporter.write_line(os.path.relpath(file, reporter.config.invocation_params.dir))

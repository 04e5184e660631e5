"""Whether and where there can be a usage file, and which project a turn belongs to."""

import importlib.util
import os
import sys
from pathlib import Path

from responses_relay.support.text import inert

UNKNOWN_PROJECT = "unknown"


def has_sqlite() -> bool:
    return importlib.util.find_spec("_sqlite3") is not None


def default_file() -> str:
    return os.path.join(_state_folder(), "responses-relay", "usage.sqlite")


def _state_folder() -> str:
    chosen = os.environ.get("XDG_STATE_HOME", "")
    if os.path.isabs(chosen):  # The specification says to ignore any other.
        return chosen
    if sys.platform == "darwin":
        return os.path.expanduser("~/Library/Application Support")
    if sys.platform == "win32":
        return os.path.expanduser("~/AppData/Local")
    return os.path.expanduser("~/.local/state")


def project_at(directory: str) -> str:
    """The root of the git repository that holds the directory, or else the directory itself."""
    try:
        folder = Path(os.path.realpath(directory))
    except FileNotFoundError:  # The working directory has been deleted.
        return UNKNOWN_PROJECT
    for root in (folder, *folder.parents):
        if _is_repository(root / ".git"):
            return inert(str(root))
    return inert(str(folder))


def project_of_client(directory: str) -> str:
    """As `project_at`, for a directory that a request names. It may be on another machine."""
    is_share = directory.startswith(("//", "\\\\", "/\\"))  # To look at one is to connect to it.
    if is_share or not (os.path.isabs(directory) and os.path.isdir(directory)):
        return inert(directory)
    return project_at(directory)


def _is_repository(git: Path) -> bool:
    """An empty `.git` is none. Sandboxes make those, to mount something over them."""
    try:
        if git.is_file():  # As in a worktree or a submodule.
            return git.stat().st_size > 0
        return (git / "HEAD").exists()
    except OSError:
        return False

"""A project's `.env`, which a program may load after we have set its variables.

Loaders leave a variable that is already set. So the program would get the file's key but not the
file's server, and would send that key to our upstream.
"""

import re
from dataclasses import dataclass
from pathlib import Path

_SETTING = re.compile(
    r"""^[ \t]*(?:export[ \t]+)?(\w+)[ \t]*=[ \t]*(?:"([^"]*)"|'([^']*)'|(\S*))""", re.MULTILINE
)


@dataclass(frozen=True)
class EnvFile:
    path: Path
    variables: dict[str, str]


def nearest(folder: Path) -> EnvFile | None:
    """The one in this folder, or else in the closest folder above it."""
    for place in (folder, *folder.parents):
        file = in_folder(place)
        if file:
            return file
    return None


def in_folder(folder: Path) -> EnvFile | None:
    path = folder / ".env"
    try:
        if not path.is_file():  # A virtual environment often has this name.
            return None
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError:  # Nor could the program read it.
        return None
    variables = {}
    for name, double_quoted, single_quoted, bare in _SETTING.findall(text):
        variables[name] = double_quoted or single_quoted or bare
    return EnvFile(path, variables)

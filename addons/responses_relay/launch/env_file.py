"""A project's `.env`, which a program may load after we have set its variables.

Loaders leave a variable that is already set. So the program would get the file's key but not the
file's server, and would send that key to our upstream.
"""

import io
from dataclasses import dataclass
from pathlib import Path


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
    from dotenv.main import DotEnv  # Most runs find no file, and start sooner without it.

    # As in `load_dotenv`, and unlike in `dotenv_values`, `${NAME}` prefers the environment's value.
    values = DotEnv(None, io.StringIO(text), override=False).dict()
    return EnvFile(path, {name: value for name, value in values.items() if value is not None})

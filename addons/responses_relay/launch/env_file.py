"""A project's `.env`, which a program may load after we have set its variables.

Loaders leave a variable that is already set. So the program would get the file's key but not the
file's server, and would send that key to our upstream.
"""

from dataclasses import dataclass
from pathlib import Path

from responses_relay.launch.errors import UserError
from responses_relay.proxy import env_file


@dataclass(frozen=True)
class EnvFile:
    path: Path
    variables: dict[str, str]


def nearest(folder: Path) -> EnvFile | None:
    """The one in this folder, or else in the closest folder above it. Raises `UserError`."""
    return next(filter(None, map(_read, env_file.places(folder))), None)


def in_folder(folder: Path) -> EnvFile | None:
    """The one in this very folder. Raises `UserError`."""
    path = folder / ".env"
    return _read(path) if path in env_file.places(folder) else None


def _read(path: Path) -> EnvFile | None:
    try:
        variables = env_file.read(path)
    except env_file.EnvFileError as error:
        raise UserError(str(error)) from None
    return None if variables is None else EnvFile(path, variables)

"""Finding and reading a project's `.env`, as python-dotenv would."""

import io
import os
from collections import ChainMap
from collections.abc import Iterator
from pathlib import Path

from responses_relay.support.text import size

LARGEST = 1_000_000
"""Of the file, and of its values once each `${NAME}` is filled in."""


class EnvFileError(Exception):
    pass


def places(folder: Path) -> Iterator[Path]:
    """The `.env` files in this folder and in those above it, the nearest first."""
    for place in (folder, *folder.parents):
        if os.path.isfile(place / ".env"):  # A virtual environment often has this name.
            yield place / ".env"


def read(path: Path) -> dict[str, str] | None:
    """The file's variables, or None if no program could read it. Raises `EnvFileError`."""
    try:
        with path.open("rb") as file:
            data = file.read(LARGEST + 1)
    except OSError:
        return None
    if len(data) > LARGEST:
        raise EnvFileError(f"{path} is larger than {size(LARGEST)}, the limit for a .env file")
    # Most runs find no file, and start sooner without these.
    from dotenv.parser import parse_stream
    from dotenv.variables import parse_variables

    variables: dict[str, str] = {}
    # As in `load_dotenv`, and unlike in `dotenv_values`, `${NAME}` prefers the environment's value.
    scope = ChainMap(dict(os.environ), variables)
    length = 0
    for line in parse_stream(io.StringIO(data.decode("utf-8-sig", "replace"), newline=None)):
        if line.key is None or line.value is None:
            continue
        parts = [atom.resolve(scope) for atom in parse_variables(line.value)]
        length += sum(map(len, parts))
        if length > LARGEST:
            raise EnvFileError(
                f"the values in {path} come to more than {size(LARGEST)}, the limit for a .env file"
            )
        variables[line.key] = "".join(parts)
    return variables

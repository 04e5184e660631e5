"""The file of certificate authorities that Codex adds to the system's."""

from contextlib import suppress
from pathlib import Path

CA_VARIABLE = "CODEX_CA_CERTIFICATE"


def read_authorities(file: str) -> bytes:
    """The file's bytes, or none if it cannot be read. Codex too carries on without such a file."""
    with suppress(OSError):
        if Path(file).is_file():
            return Path(file).read_bytes()
    return b""

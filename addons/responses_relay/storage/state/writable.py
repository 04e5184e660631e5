"""Finding out whether a file could be written later, without making or changing it now."""

import errno
import os
import tempfile
from pathlib import Path


def check_file(path: Path) -> bool:
    """Whether the file exists. Raises `OSError` if it could not be written and kept private."""
    try:
        owner = path.stat().st_uid
    except FileNotFoundError:
        check_folder(path)
        return False
    if not os.access(path, os.R_OK | os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    if hasattr(os, "geteuid") and os.geteuid() not in (0, owner):
        raise PermissionError(errno.EPERM, "it belongs to another user")
    return True


def check_folder(path: Path) -> None:
    """Raises `OSError` if no file could be made beside this one. Its folders may be missing."""
    folder = Path(os.path.realpath(path)).parent
    while not folder.exists():
        folder = folder.parent
    # Permissions alone do not tell, least of all for root.
    tempfile.TemporaryFile(dir=folder).close()

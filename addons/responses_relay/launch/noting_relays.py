"""The standing relays that note turns in a usage file, so that `run` does not note them again.

Each leaves a mark beside that file: an empty file whose name has its port and its process's id.
"""

import glob
import os
from contextlib import suppress
from pathlib import Path


class Mark:
    """One relay's mark. If it cannot be written, the usage file gives the warning."""

    def __init__(self, usage_file: Path, port: int) -> None:
        self._path = Path(f"{usage_file}.relay-{port}-{os.getpid()}")
        with suppress(OSError):
            usage_file.parent.mkdir(0o700, parents=True, exist_ok=True)
            self._path.touch(0o600)

    def remove(self) -> None:
        with suppress(OSError):
            self._path.unlink()


def ports_noting_in(usage_file: Path) -> set[int]:
    """The ports of the relays that still listen. A killed one has left its mark behind."""
    ports = set()
    for mark in glob.glob(f"{glob.escape(str(usage_file))}.relay-*-*"):
        import psutil  # It is slow to import, and most runs find no mark.

        with suppress(ValueError, psutil.Error):
            port, pid = map(int, mark.split("-")[-2:])
            sockets = psutil.Process(pid).net_connections("tcp")
            if any(one.status == psutil.CONN_LISTEN and one.laddr.port == port for one in sockets):
                ports.add(port)
    return ports

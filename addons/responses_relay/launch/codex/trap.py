"""Holding a Codex that did not come through the launcher, before it has sent anything.

Codex reads the file that CODEX_CA_CERTIFICATE names before it opens a connection. The command gets
a named pipe there, which the launcher takes away again. Any other Codex waits on that pipe.
"""

import os
import threading
from contextlib import suppress
from pathlib import Path

from responses_relay.launch.codex.command_line import is_codex
from responses_relay.launch.codex.interception import LAUNCHER_VARIABLE
from responses_relay.launch.codex.running import CA_VARIABLE
from responses_relay.launch.run import command

EXPLANATION = (
    "the command started Codex's own binary directly, so its requests would have missed the relay. "
    "It was stopped before it sent any. Call it as `codex` with PATH as it was given, "
    f"or put ${LAUNCHER_VARIABLE} before it. Under --replay, a Codex that another Codex starts "
    "is always stopped."
)


class Trap:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._writer = -1
        self._thread = threading.Thread(target=self._wait_for_reader, daemon=True)
        self._closing = False
        self.has_caught = False

    def __enter__(self) -> "Trap":
        os.mkfifo(self._file, 0o600)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self.has_caught:
            self._kill_readers()
        self._closing = True
        with suppress(FileNotFoundError):  # The command may have cleared the temporary folder.
            reader = os.open(self._file, os.O_RDONLY | os.O_NONBLOCK)
            self._thread.join()
            self._file.unlink()
            os.close(reader)
            os.close(self._writer)

    def _wait_for_reader(self) -> None:
        """This end stays open and silent, which keeps the reader waiting."""
        self._writer = os.open(self._file, os.O_WRONLY)
        if not self._closing:
            self.has_caught = True
            command.wake()

    def _kill_readers(self) -> None:
        """A Codex that has left the command's family would go on once the pipe is closed."""
        import psutil  # It is slow to import, and few runs get here.

        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if not is_codex(process.exe()):
                    continue
                if process.environ().get(CA_VARIABLE) == str(self._file):
                    process.kill()

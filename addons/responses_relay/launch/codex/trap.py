"""Holding a Codex that did not come through the launcher, before it has sent anything.

Codex reads the file that CODEX_CA_CERTIFICATE names before it opens a connection. The command gets
a named pipe there, which the launcher takes away again. Any other Codex waits on that pipe, and
any other program reads authorities from it.
"""

import os
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from responses_relay.launch.codex.interception import LAUNCHER_VARIABLE
from responses_relay.launch.codex.running import CA_VARIABLE, read_authorities
from responses_relay.launch.run import command

EXPLANATION = (
    "the command started Codex's own binary directly, so its requests would have missed the relay. "
    "It was stopped before it sent any. Call it as `codex` with PATH as it was given, "
    f"or put ${LAUNCHER_VARIABLE} before it. Under --replay, a Codex that another Codex starts "
    "is always stopped."
)


class Trap:
    def __init__(self, file: Path, environment: Mapping[str, str]) -> None:
        """`environment` is the command's as it would be without `run`."""
        self._file = file
        self._environment = environment
        self._thread = threading.Thread(target=self._answer_readers, daemon=True)
        self._lock = threading.Lock()
        self._held: list[int] = []
        """Our ends of the pipes on which a Codex waits. They stay open and silent."""
        self._closing = False
        self.has_caught = False

    def __enter__(self) -> "Trap":
        os.mkfifo(self._file, 0o600)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._closing = True
        if self.has_caught:  # One that has left the command's family would go on with no pipe.
            from responses_relay.launch.codex import strays

            strays.kill(self._file)
        with suppress(FileNotFoundError):  # The command may have cleared the temporary folder.
            reader = os.open(self._file, os.O_RDONLY | os.O_NONBLOCK)
            self._thread.join()
            self._file.unlink()
            os.close(reader)
        for writer in self._held:
            os.close(writer)

    def _answer_readers(self) -> None:
        with suppress(FileNotFoundError):
            while not self._closing:
                writer = os.open(self._file, os.O_WRONLY)
                with self._lock:
                    self._answer(writer)

    def _answer(self, writer: int) -> None:
        if self._closing:
            self._held.append(writer)
            return
        # Whoever comes next, be it Codex or not, must not share this reader's pipe.
        successor = self._file.with_suffix(".next")
        os.mkfifo(successor, 0o600)
        successor.replace(self._file)
        from responses_relay.launch.codex import strays  # It is slow, and few runs get here.

        if strays.find(self._file):
            self._held.append(writer)
            self.has_caught = True
            command.wake()
        else:
            threading.Thread(target=self._give_authorities, args=[writer], daemon=True).start()

    def _give_authorities(self, writer: int) -> None:
        """The user's own file, or with none the authorities that Codex would have trusted."""
        from responses_relay.launch.authorities import Authorities

        own = self._environment.get(CA_VARIABLE)
        with suppress(OSError), open(writer, "wb") as pipe:
            if own:
                pipe.write(read_authorities(own))
            else:
                pipe.write(Authorities.of(self._environment, for_codex=True).pem())

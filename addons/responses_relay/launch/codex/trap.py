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
from queue import SimpleQueue

from responses_relay.launch.codex.ca_file import CA_VARIABLE, read_authorities
from responses_relay.launch.codex.interception import LAUNCHER_VARIABLE
from responses_relay.launch.run import command

EXPLANATION = (
    "the command started Codex's own binary directly, so its requests would have missed the relay. "
    "It was stopped before it sent any. Call it as `codex` with PATH as it was given, "
    f"or put ${LAUNCHER_VARIABLE} before it. Under --replay, a Codex that another Codex starts "
    "is always stopped."
)


class Trap:
    """The named pipe, and the threads that answer whoever opens it.

    Programs that open the pipe before it is replaced share its bytes, so that neither gets the
    whole file. One thread therefore only replaces it, and another does the slow search for Codex.
    """

    def __init__(self, file: Path, environment: Mapping[str, str]) -> None:
        """`environment` is the command's as it would be without `run`."""
        self._file = file
        self._environment = environment
        self._accepting = threading.Thread(target=self._accept_readers, daemon=True)
        self._answering = threading.Thread(target=self._answer_readers, daemon=True)
        self._accepted: SimpleQueue[int | None] = SimpleQueue()
        """Our ends of the pipes whose readers have no answer yet. None is the last."""
        self._held: list[int] = []
        """Our ends of the pipes on which a Codex waits. They stay open and silent."""
        self._closing = False
        self.has_caught = False

    def __enter__(self) -> "Trap":
        os.mkfifo(self._file, 0o600)
        self._accepting.start()
        self._answering.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing = True
        with suppress(FileNotFoundError):  # The command may have cleared the temporary folder.
            reader = os.open(self._file, os.O_RDONLY | os.O_NONBLOCK)  # This ends its wait.
            self._accepting.join()
            os.close(reader)
        self._accepted.put(None)
        self._answering.join()
        if self.has_caught:  # One that has left the command's family would go on with no pipe.
            from responses_relay.launch.codex import strays

            strays.kill(self._file)
        self._file.unlink(missing_ok=True)
        for writer in self._held:
            os.close(writer)

    def _accept_readers(self) -> None:
        """Give each reader a pipe of its own, by putting a new one in its place at once."""
        successor = self._file.with_suffix(".next")
        with suppress(FileNotFoundError):
            while not self._closing:
                os.mkfifo(successor, 0o600)
                writer = os.open(self._file, os.O_WRONLY)
                if self._closing:
                    self._held.append(writer)
                    return
                successor.replace(self._file)
                self._accepted.put(writer)

    def _answer_readers(self) -> None:
        for writer in iter(self._accepted.get, None):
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

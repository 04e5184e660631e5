"""The relay's process: starting it, starting it anew if it has died, and stopping it."""

import shutil
import subprocess
import tempfile
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import pytest

from ..portable import VERSION
from . import program
from .client import RelayClient, RelayError

_OPTIONS = (
    # The upstream of the relay's first port, where a shared test replays but never records.
    "--upstream=http://127.0.0.1/v1",
    # mitmproxy must make an authority, but no client trusts this one or speaks TLS to the relay.
    "--set=key_size=1024",
)


class Launcher:
    """Starts the relay, in two steps so that its imports can run beside pytest's collection."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._waiting: subprocess.Popen[bytes] | None = None
        self.relay: RelayClient | None = None
        self._died = False

    @cached_property
    def _folder(self) -> Path:
        folder = Path(tempfile.mkdtemp(prefix="responses-relay-"))
        self._config.add_cleanup(self._close)
        return folder

    @property
    def _log(self) -> Path:
        return self._folder / "relay.log"

    def prepare(self) -> None:
        """Start a process that loads its code and then waits. `running` reports any failure."""
        if not self._waiting:
            with suppress(Exception):
                self._waiting = self._start()

    def discard(self) -> None:
        """End the process that waits, if there is one."""
        if self._waiting:
            self._waiting.kill()
            self._waiting.communicate()
            self._waiting = None

    def running(self, suite: Path) -> RelayClient:
        """The relay, started anew if it has died, as at a timeout. Raises `RelayError`."""
        if self.relay and self.relay.process.poll() is not None:
            self.relay.close()
            self.relay = None
            self._died = True
        if not self.relay:
            try:
                self.relay = RelayClient(self._take_process(), suite, self._log)
            except RelayError as error:
                self._died |= error.code == "died"
                raise
        return self.relay

    def _take_process(self) -> subprocess.Popen[bytes]:
        if self._waiting and self._waiting.poll() is not None:
            self.discard()
        process = self._waiting or self._start()
        self._waiting = None
        return process

    def _start(self) -> subprocess.Popen[bytes]:
        found = program.find()
        if not found:
            raise RelayError(
                f"this test needs responses-relay {VERSION}, which is neither in this environment "
                f"nor on PATH.\n{program.how_to_install()}"
            )
        command, variables = found
        # With a folder of its own, no one's config.yaml changes what the tests do.
        settings = [f"confdir={self._folder}", *self._config.getini("relay_options")]
        options = [*_OPTIONS, *(f"--set={setting}" for setting in settings)]
        try:
            with self._log.open("ab") as file:
                return subprocess.Popen(
                    [*command, "suite", "-", *options],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=file,
                    env=variables,
                    start_new_session=True,  # After Ctrl-C, the running test must still be ended.
                )
        except OSError as error:
            problem = f"cannot run {command[0]}: {error.strerror}."
            raise RelayError(f"{problem}\n{program.how_to_install()}") from None

    def _close(self) -> None:
        self.discard()
        if self.relay and not self.relay.close():
            self._died = True
        if not self._died:  # Or the user has been referred to its log.
            shutil.rmtree(self._folder, ignore_errors=True)

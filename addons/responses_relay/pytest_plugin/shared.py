"""The one relay of a pytest process."""

import os
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import pytest

from . import connections, libraries, names, variables
from .client import RelayClient, RelayError
from .router import RequestRouter


class SharedRelay:
    def __init__(self, session: pytest.Session, first_environment: Mapping[str, str]) -> None:
        config = session.config
        self.mode: str = config.getoption("relay_mode")
        self._suite = _folder_of_suite(session)
        self._folder = Path(tempfile.mkdtemp(prefix="responses-relay-"))
        self._log = self._folder / "relay.log"
        # With a folder of its own, no one's config.yaml changes what the tests do.
        self._settings = [f"confdir={self._folder}", *config.getini("relay_options")]
        self._relay: RelayClient | None = None
        self._died = False
        self._patch = pytest.MonkeyPatch()
        config.add_cleanup(self._close)

        self.router = RequestRouter(config.getini("relay_upstream").strip())
        self.router.learn(first_environment)
        self.variables = variables.Variables(self.router)
        libraries.install(self.router, self._patch)
        connections.install(self.router, self._patch)
        variables.install(self.variables, self._patch)

    def running(self) -> RelayClient:
        """If it has died, as at a test's timeout, the next test gets a new one."""
        if self._relay and self._relay.process.poll() is not None:
            self._relay.close()
            self._relay = None
            self._died = True
        if not self._relay:
            try:
                self._relay = RelayClient(self._suite, self._settings, self._log)
            except RelayError as error:
                self._died |= error.code == "died"
                raise
        return self._relay

    def stand_aside(self) -> None:
        """Until the next test that uses the relay, a client that has its address is let through."""
        if self.router.stands_aside or not self._relay:
            return
        self.router.stands_aside = True
        with suppress(RelayError):  # A relay that has died is not this test's concern.
            self._relay.post("/pass-through")

    def _close(self) -> None:
        self.router.end()
        self.variables.end()
        self._patch.undo()
        if self._relay and not self._relay.close():
            self._died = True
        if not self._died:  # Or the user has been referred to its log.
            shutil.rmtree(self._folder, ignore_errors=True)


def _folder_of_suite(session: pytest.Session) -> Path:
    """pytest's root folder, unless the recordings of some test are outside it."""
    modules = {item.path for item in session.items}
    folders = [session.config.rootpath, *map(names.folder_of, modules)]
    return Path(os.path.commonpath([folder.resolve() for folder in folders]))

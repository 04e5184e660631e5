"""The one relay of a pytest process."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import pytest

from . import connections, libraries, names, variables
from .client import RelayClient, RelayError
from .launcher import Launcher
from .router import RequestRouter


class SharedRelay:
    """The relay, and the patches that lead this process's clients to it."""

    def __init__(
        self, session: pytest.Session, launcher: Launcher, first_environment: Mapping[str, str]
    ) -> None:
        launcher.prepare()  # It loads its code while we import the libraries.
        config = session.config
        self.mode: str = config.getoption("relay_mode")
        self._suite = _folder_of_suite(session)
        self._launcher = launcher
        self._patch = pytest.MonkeyPatch()
        config.add_cleanup(self._close)

        self.router = RequestRouter(config.getini("relay_upstream").strip())
        self.router.learn(first_environment)
        self.variables = variables.Variables(self.router)
        libraries.install(self.router, self._patch, config)
        connections.install(self.router, self._patch)
        variables.install(self.variables, self._patch)

    def running(self) -> RelayClient:
        """Raises `RelayError`."""
        return self._launcher.running(self._suite)

    def stand_aside(self) -> None:
        """Until the next test that uses the relay, a client that has its address is let through."""
        relay = self._launcher.relay
        if self.router.stands_aside or not relay:
            return
        self.router.stands_aside = True
        with suppress(RelayError):  # A relay that has died is not this test's concern.
            relay.post("/pass-through")

    def _close(self) -> None:
        self.router.end()
        self.variables.end()
        self._patch.undo()


def _folder_of_suite(session: pytest.Session) -> Path:
    """pytest's root folder, unless the recordings of some test are outside it."""
    modules = {item.path for item in session.items}
    folders = [session.config.rootpath, *map(names.folder_of, modules)]
    return Path(os.path.commonpath([folder.resolve() for folder in folders]))

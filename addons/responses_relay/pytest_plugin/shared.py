"""The one relay of a pytest process."""

import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import pytest

from responses_relay.launch.child.handle import Launch, Relay
from responses_relay.launch.errors import UserError
from responses_relay.pytest_plugin import connections, libraries, variables
from responses_relay.pytest_plugin.router import RequestRouter

_NOWHERE = "http://127.0.0.1/v1"
"""The upstream of the relay's first port, which replays but never forwards."""


class SharedRelay:
    def __init__(self, config: pytest.Config, first_environment: Mapping[str, str]) -> None:
        self.mode: str = config.getoption("relay_mode")
        self.folder = Path(tempfile.mkdtemp(prefix="responses-relay-"))
        self._log = self.folder / "relay.log"
        # With a folder of its own, no one's config.yaml changes what the tests do.
        settings = [f"confdir={self.folder}", *config.getini("relay_options")]
        self._launch = Launch(_NOWHERE, "the default", settings)
        self._relay: Relay | None = None
        self._died = False
        self._patch = pytest.MonkeyPatch()
        config.add_cleanup(self._close)

        self.router = RequestRouter(config.getini("relay_upstream").strip())
        self.router.learn(first_environment)
        self.variables = variables.Variables(self.router)
        libraries.install(self.router, self._patch)
        connections.install(self.router, self._patch)
        variables.install(self.variables, self._patch)

    def running(self) -> Relay:
        """If it has died, as at a test's timeout, the next test gets a new one."""
        if self._relay and self._relay.process.poll() is not None:
            self._relay.close()
            self._relay = None
            self._died = True
        if not self._relay:
            self._relay = Relay("responses_relay.launch.per_test.addon", self._launch, self._log)
        return self._relay

    def stand_aside(self) -> None:
        """Until the next test that uses the relay, a client that has its address is let through."""
        if self.router.stands_aside or not self._relay:
            return
        self.router.stands_aside = True
        with suppress(UserError):  # A relay that has died is not this test's concern.
            self._relay.call("stand_aside")

    def _close(self) -> None:
        self.router.end()
        self.variables.end()
        self._patch.undo()
        if self._relay and not self._relay.close():
            self._died = True
        if not self._died:  # Or the user has been referred to its log.
            shutil.rmtree(self.folder, ignore_errors=True)

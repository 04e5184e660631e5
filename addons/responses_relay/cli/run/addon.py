"""The relay of `responses-relay run`."""

from contextlib import suppress
from pathlib import Path

import psutil
from mitmproxy import ctx

from responses_relay.api.text import inert
from responses_relay.cli.child.control import ControlHooks
from responses_relay.cli.child.serve import serve
from responses_relay.cli.run import command
from responses_relay.cli.run.router import Router
from responses_relay.cli.run.routes import RouteFiles


class RunControl(ControlHooks):
    _command: psutil.Process | None = None

    def ready(self) -> None:
        self.follow(self.runtime.settings.replay if self.runtime.offline else None)

    async def on_open_routes(self, folder: str) -> str:
        """Returns the certificate that a client must trust to reach a route over HTTPS."""
        addons = ctx.master.addons
        router = Router(RouteFiles(Path(folder)), self.use_recorded_path)
        addons.add(router)
        # Every other addon, the user's too, must see a request with its true address.
        addons.chain.remove(router)
        addons.chain.insert(0, router)
        authority: bytes = addons.get("tlsconfig").certstore.default_ca.to_pem()
        return authority.decode()

    async def on_watch(self, pid: int) -> None:
        with suppress(psutil.NoSuchProcess):
            self._command = psutil.Process(pid)

    def parent_left(self) -> None:
        if self._command:  # It has ended, unless the parent was killed.
            command.stop(self._command)
        player = self.runtime.player
        if player and self.runtime.offline:
            for miss in player.misses.copy():
                self.notices.warn(f"relay: {inert(miss)}")


serve(RunControl)

"""The relay of `responses-relay run`."""

from contextlib import suppress

import psutil

from responses_relay.api.text import inert
from responses_relay.cli.child.control import ControlHooks
from responses_relay.cli.child.serve import serve
from responses_relay.cli.run import command


class RunControl(ControlHooks):
    _command: psutil.Process | None = None

    def ready(self) -> None:
        self.follow(self.runtime.settings.replay if self.runtime.offline else None)

    async def on_watch(self, pid: int) -> None:
        with suppress(psutil.NoSuchProcess):
            self._command = psutil.Process(pid)

    def parent_left(self) -> None:
        if self._command:  # It has ended, unless the parent was killed.
            command.stop(self._command)
        if (player := self.runtime.player) and self.runtime.offline:
            for miss in player.misses.copy():
                self.notices.warn(f"relay: {inert(miss)}")


serve(RunControl)

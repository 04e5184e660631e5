"""The relay of `responses-relay run`."""

from contextlib import suppress

import psutil
from mitmproxy import http

from responses_relay.cli import command
from responses_relay.cli.child.control import Control, miss_in
from responses_relay.cli.child.serve import serve
from responses_relay.core.text import inert
from responses_relay.proxy import flows


class RunControl(Control):
    _command: psutil.Process | None = None

    async def on_watch(self, pid: int) -> None:
        with suppress(psutil.NoSuchProcess):
            self._command = psutil.Process(pid)

    def parent_left(self) -> None:
        if self._command:  # It has ended, unless the parent was killed.
            command.stop(self._command)

    def response(self, flow: http.HTTPFlow) -> None:
        if flows.api_of(flow.request) and (miss := miss_in(flow)):
            self.notices.warn(f"relay: {inert(miss)}")


serve(RunControl)

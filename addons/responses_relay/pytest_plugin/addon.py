"""The plugin's relay: each test in turn gets a player, a recorder and state of its own."""

import gc
from dataclasses import asdict
from pathlib import Path
from typing import Any

from mitmproxy import ctx, http
from mitmproxy.exceptions import OptionsError

from responses_relay.api import endpoints, flows, jsontext
from responses_relay.cli.child.control import ControlHooks
from responses_relay.cli.child.handle import Tally
from responses_relay.cli.child.serve import serve
from responses_relay.proxy.sinks import Finished
from responses_relay.recording.files import FlowFileError
from responses_relay.recording.recorder import Recorder
from responses_relay.recording.replay import Player
from responses_relay.storage.state import location

_LAST_REPLY_SECONDS = 10


class OwnRecorder(Recorder):
    """Leaves out a reply that an earlier test asked for and did not wait for."""

    def __init__(self, path: Path, own: dict[str, http.HTTPFlow]) -> None:
        super().__init__(path, misses_only=True)
        self._own = own

    def add(self, flow: http.HTTPFlow, limit: int) -> None:
        if flow.id in self._own:
            super().add(flow, limit)


class PluginControl(ControlHooks):
    """There is always a player, so sockets, which could outlive a test, are always refused."""

    _player: Player
    _flows: dict[str, http.HTTPFlow]

    def ready(self) -> None:
        gc.freeze()  # Or now and then a test would wait while every imported module is scanned.
        self._switch(None, None)

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        super().requestheaders(flow)
        self._flows[flow.id] = flow

    def count(self, finished: Finished) -> None:
        if finished.flow and finished.flow.id in self._flows:
            super().count(finished)

    def _switch(self, replay: str | None, record: str | None) -> None:
        runtime, settings = self.runtime, self.runtime.settings
        path = Path(replay) if replay else Path(ctx.options.confdir, "nothing")
        may_be_empty = bool(record or not replay)
        player = Player(path, settings.replay_match, settings.replay_ignore, may_be_empty)
        player.record_misses = bool(record)
        for earlier in (runtime.player, runtime.reports.recorder):
            if earlier:
                earlier.close()
        self._flows, self.tally = {}, Tally()
        runtime.player = self._player = player
        runtime.reports.recorder = OwnRecorder(Path(record), self._flows) if record else None
        if not settings.state:  # One test's failure must not stop another's request as its retry.
            runtime.engine.notes = location.open_state("")
        self.follow(player.path if replay and not record else None)
        self.open.clear()
        self.notices.warnings.clear()

    async def on_begin(self, replay: str | None, record: str | None) -> None:
        try:
            self._switch(replay, record)
        except FlowFileError as error:
            raise OptionsError(str(error)) from None

    async def on_misses(self) -> list[str]:
        """Those since the last call."""
        misses = [] if self._player.record_misses else list(dict.fromkeys(self._player.misses))
        self._player.misses.clear()
        for flow in self._flows.values() if misses else ():
            target = flow.request.path
            if not (endpoints.api_at(target) or endpoints.worth_recording(target)):
                return [*misses, f"The relay never records {endpoints.bare_path(target)}."]
        return misses

    async def on_exchanges(self) -> list[dict[str, Any]]:
        await self.settle()
        limit = self.runtime.settings.base.max_request
        return [
            {
                "request": jsontext.load_object(flows.body_of(flow.request, limit).data or b""),
                "status": flow.response and flow.response.status_code,
                "facts": flow.metadata.get("relay", {}),
            }
            for flow in self._flows.values()
            if flows.api_of(flow.request)
        ]

    async def on_end(self) -> dict[str, Any]:
        """Once this returns, the test's recording is whole on disk."""
        if not await self.settle(_LAST_REPLY_SECONDS):
            self.notices.warn("relay: a reply had not ended with the test, and is not recorded.")
        asked = [flow for flow in self._flows.values() if not flows.is_upgrade(flow.request)]
        ending = {
            "tally": asdict(self.tally),
            "statuses": [flow.response and flow.response.status_code for flow in asked],
            "warnings": [*self.notices.warnings],
        }
        self._switch(None, None)
        return ending


serve(PluginControl)

"""The plugin's relay: each test in turn gets a player, a recorder and state of its own."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

from mitmproxy import http
from mitmproxy.exceptions import OptionsError

from responses_relay import flows
from responses_relay.api.errors import ApiError
from responses_relay.launch.child.control import ControlHooks
from responses_relay.launch.child.paths import RecordedPaths
from responses_relay.launch.child.serve import serve
from responses_relay.launch.per_test.listeners import Listeners, WithheldKey
from responses_relay.launch.per_test.traffic import OwnTraffic
from responses_relay.proxy import side_recording
from responses_relay.proxy.sinks.base import Finished
from responses_relay.recording.files import FlowFileError
from responses_relay.recording.recorder import Recorder
from responses_relay.replay.injection import Injector, parse_faults
from responses_relay.replay.player import Player

_LAST_REPLY_SECONDS = 10


class OwnRecorder(Recorder):
    """Leaves out a reply that an earlier test asked for and did not wait for."""

    def __init__(self, path: Path, traffic: OwnTraffic) -> None:
        super().__init__(path, misses_only=True)
        self._traffic = traffic

    def add(self, flow: http.HTTPFlow, limit: int) -> None:
        if self._traffic.owns(flow):
            super().add(flow, limit)


class PluginControl(ControlHooks):
    """During a test there is always a player, which each turn of any open socket meets too."""

    _player: Player
    _traffic: OwnTraffic
    _listeners: Listeners
    _paths: RecordedPaths
    _stops: list[str]
    _stands_aside: bool

    def ready(self) -> None:
        self._listeners = Listeners(self.upstream.path)
        self._traffic = OwnTraffic()
        self.runtime.reports.attach(self._traffic)
        self._switch(None, None)

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        if not (self._stands_aside or flows.is_upgrade(flow.request)):
            self.watch(flow)
            self._traffic.add_request(flow)
        base = self._listeners.base_of(flow)
        if base is not None:
            side_recording.include(flow, base)
        if self.runtime.offline:
            if base is not None:
                self._paths.move(flow.request, base)
            return
        try:
            self._listeners.check(flow)
            self.proxy.choose_for(flow)
        except OptionsError as error:
            stop = f"a request was stopped before it was sent: {error}"
            self._stops.append(stop)
            flow.response = flows.error_response(ApiError(400, f"relay: {stop}", "wrong_server"))

    def websocket_start(self, flow: http.HTTPFlow) -> None:
        self._traffic.add_socket(flow)

    def websocket_message(self, flow: http.HTTPFlow) -> None:
        """A program may have opened its socket during a test that did not use the relay."""
        assert flow.websocket
        message = flow.websocket.messages[-1]
        if message.from_client and not (self._stands_aside or flows.is_upgrade(flow.request)):
            message.drop()
            self._stops.append(
                "a message on a WebSocket was stopped, since only the Responses one is recorded."
            )

    def is_counted(self, finished: Finished) -> bool:
        return finished.flow is not None and self._traffic.owns(finished.flow)

    def is_busy(self) -> bool:
        return super().is_busy() or self._traffic.has_open_turn

    def _switch(self, replay: str | None, record: str | None) -> None:
        self._use_player(replay, record_misses=record is not None)
        self._traffic.begin()
        self.runtime.injector = Injector(self.runtime.settings.inject, takes_more=True)
        self.runtime.reports.recording.use(None)
        if record:
            self.runtime.reports.recording.use(OwnRecorder(Path(record), self._traffic))
        # One test's failure must not stop another's request as its retry.
        self.runtime.forget_notes()
        self._stops = []
        self._stands_aside = False
        self._listeners.withhold([])
        self.stop_watching()
        # What came before belongs to no test.
        self.counting.take_counts()
        self.notices.take_warnings()

    def _use_player(self, replay: str | None, record_misses: bool) -> None:
        settings = self.runtime.settings
        path = Path(replay or os.devnull)
        self._player = Player(
            path,
            settings.replay_match,
            settings.replay_ignore,
            record_misses=record_misses,
            may_be_empty=not replay,
            keeps_stalls=True,
        )
        self.runtime.use_player(self._player)
        self._paths = RecordedPaths(None)
        if replay:
            self._paths = RecordedPaths(path)

    async def on_begin(self, replay: str | None, record: str | None) -> None:
        try:
            self._switch(replay, record)
        except FlowFileError as error:
            raise OptionsError(str(error)) from None

    async def on_stand_aside(self) -> None:
        """Until the next test begins, requests go upstream, and are not recorded."""
        self.runtime.use_player(None)
        self.runtime.injector = Injector()
        self._stands_aside = True

    async def on_inject(self, faults: list[str]) -> None:
        try:
            self.runtime.injector.add(parse_faults(faults))
        except ValueError as error:
            raise OptionsError(f"inject() {error}.") from None

    async def on_listen(self, origin: str, base: str) -> int:
        return await self._listeners.open(origin, base)

    async def on_withhold(self, keys: list[dict[str, Any]]) -> None:
        self._listeners.withhold([WithheldKey(**key) for key in keys])

    async def on_recorded_upstreams(self) -> list[str]:
        return self._paths.upstreams()

    async def on_problems(self) -> dict[str, list[str]]:
        """Those since the last call."""
        stops = self._stops
        self._stops = []
        return {"stops": stops, "misses": self._take_misses()}

    def _take_misses(self) -> list[str]:
        misses = list(dict.fromkeys(self._player.take_misses()))
        if self._player.record_misses:
            return []
        return misses

    async def on_exchanges(self) -> list[dict[str, Any]]:
        await self.settle()
        return self._traffic.exchanges(self.runtime.settings.base.max_request)

    async def on_end(self) -> dict[str, Any]:
        """Once this returns, the test's recording is whole on disk."""
        if not await self.settle(_LAST_REPLY_SECONDS):
            self.notices.warn("relay: a reply had not ended with the test, and is not recorded.")
        unmet = self.runtime.injector.unmet()
        if unmet:
            self.notices.warn(f"relay: {unmet}")
        ending = {
            "counts": asdict(self.counting.take_counts()),
            "statuses": self._traffic.statuses(),
            "unused": self._player.unused(),
            "warnings": self.notices.take_warnings(),
        }
        self._switch(None, None)
        return ending | {"recording_failure": self.runtime.reports.recording.take_failure()}


def main() -> None:
    serve(PluginControl)

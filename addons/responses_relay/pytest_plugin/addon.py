"""The plugin's relay: each test in turn gets a player, a recorder and state of its own."""

import gc
import re
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from mitmproxy import ctx, http
from mitmproxy.exceptions import OptionsError

from responses_relay.api import endpoints, flows, jsontext
from responses_relay.api.errors import ApiError
from responses_relay.cli.child import paths
from responses_relay.cli.child.control import ControlHooks
from responses_relay.cli.child.handle import Tally
from responses_relay.cli.child.serve import serve
from responses_relay.proxy.sinks import Finished
from responses_relay.pytest_plugin.listeners import Listeners, WithheldKey
from responses_relay.recording import files
from responses_relay.recording.files import FlowFileError
from responses_relay.recording.recorder import Recorder
from responses_relay.recording.replay import Player
from responses_relay.storage.state import location

_LAST_REPLY_SECONDS = 10
_ENDPOINT = re.compile(r"/(responses|chat/completions)$")


class OwnRecorder(Recorder):
    """Leaves out a reply that an earlier test asked for and did not wait for."""

    def __init__(self, path: Path, own: dict[str, http.HTTPFlow]) -> None:
        super().__init__(path, misses_only=True)
        self._own = own

    def add(self, flow: http.HTTPFlow, limit: int) -> None:
        if flow.id in self._own:
            super().add(flow, limit)


class PluginControl(ControlHooks):
    """During a test there is always a player, so sockets, which could outlive it, are refused."""

    _player: Player
    _flows: dict[str, http.HTTPFlow]
    _listeners: Listeners
    _replay: Path | None
    _replayed_bases: dict[str, str]
    _stops: list[str]
    _stands_aside: bool

    def ready(self) -> None:
        gc.freeze()  # Or now and then a test would wait while every imported module is scanned.
        self._listeners = Listeners(self.upstream.path)
        self._switch(None, None)

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        if not self._stands_aside:
            super().requestheaders(flow)
            self._flows[flow.id] = flow
        if self.runtime.offline:
            self._move_to_recorded_path(flow)
            return
        try:
            self._listeners.prepare(flow)
        except OptionsError as error:
            self._stops.append(f"a request was stopped before it was sent: {error}")
            refusal = ApiError(400, f"relay: {self._stops[-1]}", "wrong_server")
            flow.response = flows.error_response(refusal)

    def _move_to_recorded_path(self, flow: http.HTTPFlow) -> None:
        base = self._listeners.base_of(flow)
        if base is None or not self._replay:
            return
        if base not in self._replayed_bases:
            self._replayed_bases[base] = paths.recorded_base(self._replay, base)
        flow.request.path = self._replayed_bases[base] + flow.request.path.removeprefix(base)

    def http_connect_upstream(self, flow: http.HTTPFlow) -> None:
        self._listeners.log_in_to_proxy(flow)

    def websocket_message(self, flow: http.HTTPFlow) -> None:
        """A program may have opened its socket during a test that did not use the relay."""
        assert flow.websocket
        message = flow.websocket.messages[-1]
        if message.from_client and not self._stands_aside:
            message.drop()
            self._stops.append("a message on a WebSocket was stopped, since only HTTP is recorded.")

    def add(self, finished: Finished) -> None:
        if finished.flow and finished.flow.id in self._flows:
            super().add(finished)

    def _switch(self, replay: str | None, record: str | None) -> None:
        runtime = self.runtime
        settings = runtime.settings
        path = Path(replay or Path(ctx.options.confdir, "nothing"))
        may_be_empty = bool(record or not replay)
        player = Player(path, settings.replay_match, settings.replay_ignore, may_be_empty)
        player.record_misses = bool(record)
        if runtime.player:
            runtime.player.close()
        runtime.player = self._player = player
        self._replay = path if replay else None
        self._flows = {}
        runtime.reports.recording.use(None)
        if record:
            runtime.reports.recording.use(OwnRecorder(Path(record), self._flows))
        if not settings.state:  # One test's failure must not stop another's request as its retry.
            runtime.services.notes = location.open_state("")
        self._replayed_bases = {}
        self._stops = []
        self._stands_aside = False
        self._listeners.withheld = []
        self.tally = Tally()
        self.open.clear()
        self.notices.warnings.clear()

    async def on_begin(self, replay: str | None, record: str | None) -> None:
        try:
            self._switch(replay, record)
        except FlowFileError as error:
            raise OptionsError(str(error)) from None

    async def on_stand_aside(self) -> None:
        """Until the next test begins, requests go upstream, and are not recorded."""
        self._player.close()
        self.runtime.player = None
        self._stands_aside = True

    async def on_listen(self, origin: str, base: str) -> int:
        return await self._listeners.open(origin, base)

    async def on_withhold(self, keys: list[dict[str, Any]]) -> None:
        self._listeners.withheld = [WithheldKey(**key) for key in keys]

    async def on_recorded_upstreams(self) -> list[str]:
        """The base URLs at which this test's recording has a model."""
        if not self._replay:
            return []
        urls = set()
        with suppress(FlowFileError):  # The player has read it, and reports what is wrong.
            for flow in files.read(self._replay):
                base, found = _ENDPOINT.subn("", endpoints.bare_path(flow.request.url))
                if found:
                    urls.add(base)
        return list(urls)

    async def on_problems(self) -> dict[str, list[str]]:
        """Those since the last call."""
        stops = self._stops
        self._stops = []
        return {"stops": stops, "misses": self._take_misses()}

    def _take_misses(self) -> list[str]:
        misses = list(dict.fromkeys(self._player.misses))
        self._player.misses.clear()
        if self._player.record_misses or not misses:
            return []
        for flow in self._flows.values():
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
        if self._flows and not asked:
            self.notices.warn("relay: a WebSocket was refused, since only HTTP is recorded.")
        ending = {
            "tally": asdict(self.tally),
            "statuses": [flow.response and flow.response.status_code for flow in asked],
            "warnings": [*self.notices.warnings],
        }
        self._switch(None, None)
        return ending


serve(PluginControl)

"""One test, from its beginning to its end."""

import asyncio
import copy
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mitmproxy import http

from responses_relay.launch.child.control import wait_while
from responses_relay.launch.child.paths import RecordedPaths
from responses_relay.launch.child.results import CountingSink, Notices
from responses_relay.launch.errors import UserError
from responses_relay.launch.per_test.recording import SuiteRecording
from responses_relay.launch.per_test.runtime import OwnParts
from responses_relay.launch.per_test.traffic import OwnTraffic
from responses_relay.launch.per_test.withheld import WithheldKey
from responses_relay.proxy.runtime import Runtime
from responses_relay.proxy.sinks.base import Finished
from responses_relay.proxy.sinks.recording import RecordingSink
from responses_relay.recording.recorder import Recorder
from responses_relay.recording.text.flows import TextFlows
from responses_relay.replay.injection import Injector
from responses_relay.replay.player import Player
from responses_relay.storage.state import location

_LAST_REPLY_SECONDS = 10
_MOST_PROBLEMS = 100
_SENT_NOTHING = (
    "this test has a recording, but sent the relay no request. A program that was started "
    "before the test, or has its own address, may be going to the real server."
)


@dataclass
class EndOfTest:
    """The answer to the route that ends a test."""

    recording: str
    misses: list[str]
    stops: list[str]
    written: bool = False
    unused: str | None = None
    warnings: list[str] = field(default_factory=list)


class OwnRecorder(Recorder):
    """Leaves out a reply that an earlier test asked for and did not wait for."""

    def __init__(self, path: Path, traffic: OwnTraffic) -> None:
        super().__init__(path, misses_only=True)
        self._traffic = traffic

    def add(self, flow: http.HTTPFlow, limit: int) -> None:
        if self._traffic.owns(flow):
            super().add(flow, limit)


def empty_player() -> Player:
    """It misses every request, and lets none go upstream."""
    return Player(Path(os.devnull), may_be_empty=True)


class RunningTest:
    """One test's player, recorder and traffic. Raises `UserError` and `FlowFileError`.

    With `shared`, it has the suite's own addresses.
    """

    def __init__(
        self,
        runtime: Runtime,
        recording: SuiteRecording,
        shared: bool,
        read_ahead: TextFlows | None,
    ) -> None:
        self.recording = recording
        self.has_ended = False
        self.traffic = OwnTraffic()
        self.notices = Notices()
        self.withheld: list[WithheldKey] = []
        self.stops: list[str] = []
        """Why each request was kept from the upstream, though the test may record."""
        self._misses: list[str] = []
        self._settings = runtime.settings
        self._counting = CountingSink()
        self._recorded = RecordingSink()
        replay = recording.path if recording.replays else None
        with self.notices.listening():  # The suite passes on warnings only once a test has begun.
            player = Player(
                replay or Path(os.devnull),
                self._settings.replay_match,
                self._settings.replay_ignore,
                record_misses=recording.records,
                may_be_empty=not replay,
                keeps_stalls=True,
                repeats=False,
                read_ahead=read_ahead,
            )
        self.paths = RecordedPaths(player)
        if recording.records:
            recording.draft.begin(extend=recording.replays)
            self._recorded.use(OwnRecorder(recording.draft.path, self.traffic))
        # One test's failure must not stop another's request as its retry.
        services = runtime.services
        if shared:  # A socket that outlives a test keeps its services, so those stay.
            runtime.forget_notes()
        elif not self._settings.state:
            services = copy.copy(services)
            services.notes = location.open_state("")
        injector = Injector(self._settings.inject, takes_more=True)
        self.parts = OwnParts(player, injector, self._recorded.recorder, services)

    def add(self, finished: Finished) -> None:
        """Take an exchange that has ended, if it is this test's."""
        if finished.flow and self.traffic.owns(finished.flow):
            self.traffic.add(finished)
            self._counting.add(finished)
            self._recorded.add(finished)

    def stop(self, why: str) -> None:
        if len(self.stops) < _MOST_PROBLEMS:
            self.stops.append(why)

    def misses(self) -> list[str]:
        """Why each request so far got no reply. One that is recorded instead is no miss."""
        if not self.recording.records:
            self._misses += self.parts.player.take_misses()
            del self._misses[_MOST_PROBLEMS:]
        return self._misses

    async def exchanges(self) -> list[dict[str, Any]]:
        await wait_while(self.traffic.is_busy)
        return self.traffic.exchanges(self._settings.base.max_request)

    async def wait_for_replies(self) -> None:
        if not await wait_while(self.traffic.is_busy, _LAST_REPLY_SECONDS):
            self.notices.warn("relay: a reply had not ended with the test, and is not recorded.")

    async def end(self, passed: bool) -> EndOfTest:
        """Once this returns, the test's recording is whole on disk."""
        recording = self.recording
        ending = EndOfTest(str(recording.path), self.misses(), self.stops)
        passed = passed and not (ending.misses or ending.stops)
        if passed and recording.replays:
            ending.unused = self._unused()
        unmet = self.parts.injector.unmet()
        if unmet:
            self.notices.warn(f"relay: {unmet}")
        self.close()
        try:
            if recording.records:
                ending.written = await self._save(passed)
        finally:
            recording.draft.discard()
        ending.recording = str(recording.path)
        ending.warnings = [recording.draft.as_target(one) for one in self.notices.take_warnings()]
        return ending

    def close(self) -> None:
        """What the test's clients still send is neither recorded nor let upstream."""
        self.has_ended = True
        self.parts.player.close()
        self.parts.player = empty_player()
        self.parts.recorder = None
        self._recorded.close()

    def _unused(self) -> str | None:
        unused = self.parts.player.unused()
        if not unused:
            return None
        unused = f"{self.recording.shown}: {unused}"
        return unused if self.traffic.statuses() else f"{_SENT_NOTHING} {unused}"

    async def _save(self, passed: bool) -> bool:
        recording = self.recording
        failure = self._recorded.take_failure()
        if failure:
            cause = recording.draft.as_target(failure)
            raise UserError(f"the recording failed ({cause}), so {recording.shown} is as it was.")
        if not (passed and recording.draft.has_grown(recording.replays)):
            return False
        if not self._is_good():
            self.notices.warn(f"relay: no request succeeded, so {recording.shown} was not written.")
            return False
        return await asyncio.to_thread(recording.keep, self._settings.replay_ignore)

    def _is_good(self) -> bool:
        """A test may expect an error, but an outage must not take a recording's place."""
        counts = self._counting.take_counts()
        if counts.succeeded:
            return True
        statuses = self.traffic.statuses()
        if self.recording.old is None:
            return all(statuses)
        if counts.forwarded:
            return False
        return all(status and status < 400 for status in statuses)

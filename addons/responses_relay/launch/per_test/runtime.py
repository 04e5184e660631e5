"""A runtime whose player, faults, recorder and state are those of the test that is asking.

mitmproxy runs all the addons' handlers for one hook in one task. The suite's addon comes first and
sets `ASKING`, so the traffic hooks that follow need know nothing of tests.
"""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from mitmproxy.addonmanager import Loader

from responses_relay.exchange.services import Services
from responses_relay.proxy.compat import master
from responses_relay.proxy.runtime import Runtime
from responses_relay.proxy.sinks.recording import RecordingSink
from responses_relay.recording.recorder import Recorder
from responses_relay.replay.injection import Injector
from responses_relay.replay.player import Player


@dataclass
class OwnParts:
    """What one test has in place of the relay's own."""

    player: Player
    injector: Injector
    recorder: Recorder | None
    services: Services


ASKING: ContextVar[OwnParts | None] = ContextVar("asking", default=None)
"""None for a request that belongs to no test."""


class _OfAskingTest:
    """An attribute that is read from the asking test, if there is one."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, holder: object, owner: type) -> Any:
        return vars(ASKING.get() or holder)[self._name]

    def __set__(self, holder: object, value: Any) -> None:
        vars(holder)[self._name] = value


class _AskingTestsRecording(RecordingSink):
    recorder: Any = _OfAskingTest()


class FirstPlace:
    """Holds the first place among mitmproxy's addons, for those that are made once it runs."""

    name = "relay-first-place"

    def __init__(self) -> None:
        self.addons: list[object] = []


class SuiteRuntime(Runtime):
    player: Any = _OfAskingTest()
    injector: Any = _OfAskingTest()
    services: Any = _OfAskingTest()

    def __init__(self) -> None:
        super().__init__()
        self.reports.recording = _AskingTestsRecording()
        # Each test has had its own ending, and the runner would wait for the prices to load.
        self.reports.counts.logs_summary = False
        self.first_place = FirstPlace()

    def load(self, loader: Loader) -> None:
        super().load(loader)
        master.add_first(self.first_place)

"""The relay of `run --suite` and of `responses-relay suite`."""

import logging
from dataclasses import replace

from mitmproxy import http

from responses_relay.launch import SCRIPT
from responses_relay.launch.child.handle import Started
from responses_relay.launch.child.serve import serve_parent
from responses_relay.launch.per_test.listeners import Listeners
from responses_relay.launch.per_test.routes import SuiteRoutes
from responses_relay.launch.per_test.running_test import EndOfTest
from responses_relay.launch.per_test.runtime import SuiteRuntime
from responses_relay.launch.per_test.suite import Suite
from responses_relay.launch.run.addon import RunControl


class _ToTests(logging.Handler):
    def __init__(self, suite: Suite) -> None:
        super().__init__(logging.WARNING)
        self._suite = suite

    def emit(self, record: logging.LogRecord) -> None:
        self._suite.warn(record)


class SuiteControl(RunControl):
    script = SCRIPT.with_name("responses_relay_suite_script.py")
    runtime: SuiteRuntime
    _suite: Suite
    _routes: SuiteRoutes
    _was_inexact = False

    def ready(self) -> None:
        super().ready()
        assert self.launch.suite
        self._suite = Suite(self.launch.suite, self.runtime, Listeners(self._base), self.proxy)
        self._routes = SuiteRoutes(self._suite, super().started().base_url, self._see_end)
        self.runtime.reports.attach(self._suite, sees_background=True)
        self.runtime.first_place.addons += [self._suite, self._routes]
        logging.getLogger().addHandler(_ToTests(self._suite))

    def started(self) -> Started:
        return replace(super().started(), suite_url=self._routes.url, secret=self._routes.secret)

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        """The suite places each request."""
        self.watch(flow)

    def _see_end(self, ending: EndOfTest) -> None:
        if ending.misses or ending.stops or ending.unused:
            self._was_inexact = True
        self._warn_of(ending.unused)
        for warning in ending.warnings:
            self.notices.warn(warning)

    async def on_is_inexact(self) -> bool:
        return self._was_inexact or bool(self._suite.tests)

    async def on_recorded_agents(self) -> list[str] | None:
        return None

    def parent_left(self) -> None:
        super().parent_left()
        for test in list(self._suite.tests.values()):
            self._warn_of(f"the test of {test.recording.shown} never ended, so it saved nothing.")


def main() -> None:
    serve_parent(SuiteControl)

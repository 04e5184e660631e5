"""The tests that are running, and the addon that gives each request to its own."""

import asyncio
import logging
import os
import re
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path
from weakref import WeakSet

from mitmproxy import http
from mitmproxy.exceptions import OptionsError
from mitmproxy.proxy.server_hooks import ServerConnectionHookData

from responses_relay import flows
from responses_relay.api.errors import ApiError
from responses_relay.launch.child.handle import SuiteOptions
from responses_relay.launch.child.proxies import ParentProxy
from responses_relay.launch.errors import UserError
from responses_relay.launch.per_test import withheld
from responses_relay.launch.per_test.listeners import Listeners
from responses_relay.launch.per_test.read_ahead import ReadAhead
from responses_relay.launch.per_test.recording import SuiteRecording
from responses_relay.launch.per_test.running_test import EndOfTest, RunningTest, empty_player
from responses_relay.launch.per_test.runtime import ASKING
from responses_relay.proxy import health, side_recording
from responses_relay.proxy.runtime import Runtime
from responses_relay.proxy.sinks.base import Finished
from responses_relay.replay.injection import Injector

PREFIX = "/_relay-test/"
"""A test's base URL has this and the test's id before the upstream's path."""
_OWN_PATH = re.compile(rf"{PREFIX}([^/?]*)(.*)", re.DOTALL)
_MOST_TESTS = 200
_OWNER = flows.Slot[RunningTest]("owner")
"""On a flow that came to a test's own base URL."""
_LATEST = flows.Slot[RunningTest]("latest_test")
"""On a client's connection: the test of its latest request."""
_NO_TEST = ApiError(
    400,
    "relay: this request belongs to no running test. Send it to the base URL of a test that has "
    "begun and not ended.",
    "no_test",
)


class Suite:
    """The running tests. It is also mitmproxy's first addon, and a sink."""

    def __init__(
        self, options: SuiteOptions, runtime: Runtime, listeners: Listeners, proxy: ParentProxy
    ) -> None:
        self.options = options
        self.listeners = listeners
        self.tests: dict[str, RunningTest] = {}
        self._runtime = runtime
        self._proxy = proxy
        self._folder = Path(options.folder).resolve()
        self._drafts = tempfile.TemporaryDirectory(prefix="responses-relay-")
        self._shared: RunningTest | None = None
        self._shared_sockets: WeakSet[http.HTTPFlow] = WeakSet()
        self._passes_through = False
        self._read_ahead = ReadAhead()
        runtime.use_player(empty_player())
        runtime.injector = Injector()

    # The tests.

    def begin(self, name: str, folder: str, mode: str, form: str | None, shared: bool) -> str:
        """Returns the test's id. Raises `UserError` and `FlowFileError`."""
        if shared:
            self._drop_shared()
        if len(self.tests) >= _MOST_TESTS:
            raise UserError(f"{_MOST_TESTS} tests are running, which is the limit. End each test.")
        key = secrets.token_hex(16)
        draft = Path(self._drafts.name, key)
        recording = SuiteRecording(self._folder, folder, name, mode, form, draft)
        for other in (test.recording for test in self.tests.values()):
            if other.is_of_same_test(recording) and (other.records or recording.records):
                raise UserError(f"a running test has {recording.shown}. Give each its own name.")
        self._runtime.secrets.add_folder(recording.path.parent)
        test = RunningTest(self._runtime, recording, shared, self._read_ahead.take())
        self.tests[key] = test
        if shared:
            self._shared = test
            for socket in self._shared_sockets:
                test.traffic.add_socket(socket)
            if self._passes_through:
                self._runtime.use_player(empty_player())
                self._passes_through = False
        return key

    def expect(self, name: str, folder: str, mode: str, form: str | None) -> None:
        """This test is likely to begin next."""
        with suppress(UserError):  # It is refused when it begins.
            recording = SuiteRecording(self._folder, folder, name, mode, form, Path(os.devnull))
            if recording.replays:
                self._read_ahead.begin(recording.path)

    def _drop_shared(self) -> None:
        """Its runner has gone on without ending it."""
        for key, test in list(self.tests.items()):
            if test is self._shared:
                self._remove(key)
                test.close()

    def _remove(self, key: str) -> None:
        if self.tests.pop(key) is self._shared:
            self._shared = None

    async def end(self, key: str, passed: bool) -> EndOfTest:
        """Raises `UserError`."""
        test = self.tests[key]
        await test.wait_for_replies()
        if test.has_ended:
            raise UserError("this test has ended already.")
        self._remove(key)
        return await test.end(passed)

    def pass_through(self) -> None:
        """Until a shared test begins, what comes to the shared addresses goes upstream."""
        self._drop_shared()
        self._runtime.use_player(None)
        self._passes_through = True

    def keep_secret(self, variables: dict[str, str]) -> None:
        """The secrets among these variables stay out of every recording from now on."""
        self._runtime.secrets.add(variables)

    def warn(self, record: logging.LogRecord) -> None:
        """Give a line of the log to the test that caused it."""
        for test in self.tests.values():
            if test is self._shared or test.parts is ASKING.get():
                test.notices.emit(record)

    def add(self, finished: Finished) -> None:
        for test in self.tests.values():
            test.add(finished)
        # Once the reply has gone out, its client is busy for about as long as a turn takes to read.
        asyncio.get_running_loop().call_soon(self._read_ahead.read_turn)

    def close(self) -> None:
        for test in self.tests.values():
            test.close()
        self._drafts.cleanup()

    # The traffic.

    def _enter(self, flow: http.HTTPFlow) -> RunningTest | None:
        """Have the hooks that follow serve this flow's test."""
        test = _OWNER.get(flow)
        if not (test or health.is_asked_for(flow)):
            test = self._shared
        ASKING.set(test.parts if test else None)
        _LATEST.set(flow.client_conn, test)
        return test

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        own = _OWN_PATH.fullmatch(flow.request.path)
        if own:
            flow.request.path = own[2] or "/"
            _OWNER.set(flow, self.tests.get(own[1]))
        test = self._enter(flow)
        if health.is_asked_for(flow):
            return
        if (own and own[1] not in self.tests) or not (test or self._passes_through):
            _refuse(flow, _NO_TEST)
            return
        if test and not flows.is_upgrade(flow.request):
            test.traffic.add_request(flow)
        base = self.listeners.base_of(flow)
        if base is not None:
            side_recording.include(flow, base)
        if not (test and self._runtime.offline):
            self._let_upstream(flow, test)
        elif base is not None:
            test.paths.move(flow.request, base)

    def _let_upstream(self, flow: http.HTTPFlow, test: RunningTest | None) -> None:
        try:
            if not _OWNER.get(flow):
                self.listeners.check(flow)
            if test:
                withheld.check(flow.request, test.withheld)
            self._proxy.choose_for(flow)
        except OptionsError as error:
            stop = f"a request was stopped before it was sent: {error}"
            if test:
                test.stop(stop)
            _refuse(flow, ApiError(400, f"relay: {stop}", "wrong_server"))

    def request(self, flow: http.HTTPFlow) -> None:
        self._enter(flow)

    responseheaders = response = error = websocket_end = request

    def server_connect(self, data: ServerConnectionHookData) -> None:
        test = _LATEST.get(data.client)
        ASKING.set(test.parts if test else None)

    def websocket_start(self, flow: http.HTTPFlow) -> None:
        test = self._enter(flow)
        if test:
            test.traffic.add_socket(flow)
        if not _OWNER.get(flow):
            self._shared_sockets.add(flow)

    def websocket_message(self, flow: http.HTTPFlow) -> None:
        """A program may have opened its socket during a test that did not use the relay."""
        assert flow.websocket
        test = self._enter(flow)
        message = flow.websocket.messages[-1]
        may_pass = flows.is_upgrade(flow.request) or (self._passes_through and not test)
        if message.from_client and not may_pass:
            message.drop()
            if test:
                test.stop(
                    "a message on a WebSocket was stopped, since only the Responses one is "
                    "recorded."
                )


def _refuse(flow: http.HTTPFlow, error: ApiError) -> None:
    flow.request.stream = False
    flow.response = flows.error_response(error)

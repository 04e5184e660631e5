"""The addon that answers the parent's calls, and stops the relay when the parent has gone."""

import asyncio
import json
import os
import threading
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import asdict
from typing import Any
from urllib.parse import SplitResult

from mitmproxy import ctx, http
from mitmproxy.exceptions import OptionsError

from responses_relay.launch import SCRIPT
from responses_relay.launch.child.handle import Ending, Launch, Started
from responses_relay.launch.child.proxies import ParentProxy
from responses_relay.launch.child.results import CountingSink, Notices
from responses_relay.proxy.compat import mitmweb, servers
from responses_relay.proxy.runtime import Runtime


class ParentPipe:
    """Takes over stdin and stdout, so that whatever else is printed goes to the log."""

    def __init__(self) -> None:
        self._in = os.fdopen(os.dup(0), "rb")
        self._out = os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)

    def receive(self) -> Any:
        """The parent's next message, or None once it has closed its end."""
        return json.loads(self._in.readline() or "null")

    def announce(self, started: Started) -> None:
        self.send(result=asdict(started))

    def send(self, **message: object) -> None:
        with suppress(BrokenPipeError):
            self._out.write(json.dumps(message).encode() + b"\n")
            self._out.flush()


class ControlHooks:
    """What every child relay does for its parent. A call named `x` runs the coroutine `on_x`."""

    name = "relay-control"
    script = SCRIPT
    runtime: Runtime

    def __init__(self, pipe: ParentPipe, launch: Launch, upstream: SplitResult) -> None:
        self.launch = launch
        self.notices = Notices(launch.stderr)
        self.upstream = upstream
        self.counting = CountingSink()
        self.proxy = ParentProxy()
        self._pipe = pipe
        self._open: list[http.HTTPFlow] = []

    def install(self) -> None:
        """Join mitmproxy's addons. Raises `OptionsError` if the relay must not start."""
        ctx.master.addons.add(self, self.proxy)

    def running(self) -> None:
        if self.notices.first_error:  # mitmproxy is about to exit.
            return
        self.runtime = ctx.master.addons.get(Runtime.name)
        self.runtime.reports.attach(self.counting, sees_background=True)
        self.ready()
        self._pipe.announce(self.started())
        threading.Thread(target=self._listen, daemon=True).start()

    def ready(self) -> None:
        """Runs before the first request."""

    def parent_left(self) -> None:
        """Runs off the event loop, while the relay still serves."""

    def summary(self) -> str:
        return ""

    def ending(self) -> Ending:
        """What the parent is told at the end. The recording must have been closed."""
        warnings = self.notices.take_warnings()
        failure = self.runtime.reports.recording.take_failure()
        return Ending(self.summary(), warnings, self.counting.take_counts(), failure)

    async def on_finish(self) -> dict[str, Any]:
        """The ending, for a parent that has no more work for the relay but keeps its page open."""
        await asyncio.to_thread(self.parent_left)
        await wait_while(self._is_busy)
        self.runtime.reports.tracker.background.release_all()
        ctx.options.relay_record = None
        self.runtime.reports.recording.use(None)  # In mitmweb, an option applies after a pause.
        return asdict(self.ending())

    def watch(self, flow: http.HTTPFlow) -> None:
        """Have the relay wait for this flow before it stops."""
        self._open = [other for other in self._open if other.live]
        self._open.append(flow)

    def _is_busy(self) -> bool:
        return any(flow.live for flow in self._open)

    def started(self) -> Started:
        _, port = servers.addresses()[0]
        return Started(
            base_url=self.upstream._replace(scheme="http", netloc=f"127.0.0.1:{port}").geturl(),
            upstream=self.upstream._replace(query="", fragment="").geturl(),
            web_url=mitmweb.page_url(),
            record=ctx.options.relay_record,
            prices=ctx.options.relay_prices,
        )

    def _listen(self) -> None:
        try:
            for call in iter(self._pipe.receive, None):
                self._answer(call["name"], call["arguments"])
            self.parent_left()
            _on_event_loop(wait_while(self._is_busy))
        finally:
            ctx.master.shutdown()

    def _answer(self, name: str, arguments: dict[str, Any]) -> None:
        method = getattr(self, f"on_{name}")
        try:
            self._pipe.send(result=_on_event_loop(method(**arguments)))
        except OptionsError as error:
            self._pipe.send(error=str(error))


async def wait_while(is_busy: Callable[[], bool], seconds: float = 2) -> bool:
    """Wait until `is_busy` is false, and return whether that came in time.

    A client has its reply a moment before the relay has noted it.
    """
    deadline = time.monotonic() + seconds
    while is_busy():
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(0.002)
    return True


def _on_event_loop(work: Coroutine[Any, Any, object]) -> object:
    return asyncio.run_coroutine_threadsafe(work, ctx.master.event_loop).result()

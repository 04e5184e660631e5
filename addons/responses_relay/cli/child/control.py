"""The addon that answers the parent's calls, and stops the relay when the parent has gone."""

import asyncio
import json
import logging
import os
import threading
import time
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult

from mitmproxy import ctx, http
from mitmproxy.exceptions import OptionsError

from responses_relay.api.flows import Slot
from responses_relay.api.outcome import Result
from responses_relay.cli.child import paths
from responses_relay.cli.child.handle import Started, Tally
from responses_relay.exchange.record import FORWARDED
from responses_relay.proxy.runtime import Runtime
from responses_relay.proxy.sinks import Finished

_MOST_WARNINGS = 10
_HAS_OWN_BASE = Slot[bool]("has_own_base")


class Channel:
    """Takes over stdin and stdout, so that whatever else is printed goes to the log."""

    def __init__(self) -> None:
        self._in, self._out = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)

    def receive(self) -> Any:
        """None once the parent has closed its end."""
        return json.loads(self._in.readline() or "null")

    def send(self, **message: object) -> None:
        with suppress(BrokenPipeError):
            self._out.write(json.dumps(message).encode() + b"\n")
            self._out.flush()


class Notices(logging.Handler):
    """The part of the log that the user should see without opening it."""

    def __init__(self) -> None:
        super().__init__(logging.INFO)
        self.summary = self.first_error = ""
        self.warnings: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno >= logging.ERROR:
            self.first_error = self.first_error or message
        if message.startswith("relay: summary"):
            self.summary = message
        elif record.levelno >= logging.WARNING and message.startswith("relay: "):
            self.warn(message)

    def warn(self, message: str) -> None:
        if message not in self.warnings and len(self.warnings) < _MOST_WARNINGS:
            self.warnings.append(message)


class ControlHooks:
    """A call named `x` runs the coroutine `on_x`."""

    name = "relay-control"
    runtime: Runtime

    def __init__(self, channel: Channel, notices: Notices, upstream: SplitResult) -> None:
        self._channel, self.notices, self.upstream = channel, notices, upstream
        self.open: list[http.HTTPFlow] = []
        self.tally = Tally()
        self._base = upstream.path.rstrip("/")
        self._recording: Path | None = None
        self._recorded_bases: dict[str, str] = {}

    def running(self) -> None:
        if self.notices.first_error:  # mitmproxy is about to exit.
            return
        self.runtime = ctx.master.addons.get("relay")
        self.runtime.reports.attach(self)
        self.ready()
        port = ctx.master.addons.get("proxyserver").listen_addrs()[0][1]
        started = Started(
            self.upstream._replace(scheme="http", netloc=f"127.0.0.1:{port}").geturl(),
            self.upstream._replace(query="", fragment="").geturl(),
            getattr(ctx.master, "web_url", None),
            {name: getattr(ctx.options, f"relay_{name}") for name in ("record", "prices")},
        )
        self._channel.send(result=asdict(started))
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        loop = ctx.master.event_loop
        try:
            while call := self._channel.receive():
                work = getattr(self, f"on_{call['name']}")(**call["arguments"])
                try:
                    self._channel.send(result=asyncio.run_coroutine_threadsafe(work, loop).result())
                except OptionsError as error:
                    self._channel.send(error=str(error))
            self.parent_left()
            asyncio.run_coroutine_threadsafe(self.settle(), loop).result()
        finally:
            ctx.master.shutdown()

    def ready(self) -> None:
        """Runs before the first request."""

    def parent_left(self) -> None:
        """Runs off the event loop, while the relay still serves."""

    def follow(self, recording: Path | None) -> None:
        """Moves requests to the path that this recording's upstream had."""
        self._recording = recording
        self._recorded_bases = {}
        self._recorded_base_for(self._base)  # The first request need not wait for this.

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        self.open = [other for other in self.open if other.live] + [flow]
        if not _HAS_OWN_BASE.get(flow):
            self.use_recorded_path(flow, self._base)

    def use_recorded_path(self, flow: http.HTTPFlow, base: str) -> None:
        """`base` is the path of the upstream that this request is for."""
        _HAS_OWN_BASE.set(flow, True)
        recorded = self._recorded_base_for(base)
        if recorded != base and flow.request.path.startswith(f"{base}/"):
            flow.request.path = recorded + flow.request.path.removeprefix(base)

    def _recorded_base_for(self, base: str) -> str:
        if not self._recording:
            return base
        if base not in self._recorded_bases:
            self._recorded_bases[base] = paths.recorded_base(self._recording, base)
        return self._recorded_bases[base]

    async def settle(self, seconds: float = 2) -> bool:
        """A client has its whole reply a moment before the relay has reported and recorded it."""
        deadline = time.monotonic() + seconds
        while any(flow.live for flow in self.open):
            if time.monotonic() > deadline:
                return False
            await asyncio.sleep(0.002)
        return True

    def close(self) -> None:
        pass

    def add(self, finished: Finished) -> None:
        report, tally = finished.report, replace(self.tally, total=self.tally.total + 1)
        if report.decision in FORWARDED:
            good = report.outcome in (Result.COMPLETED, Result.INCOMPLETE)
            # A user may well quit in the middle of a reply.
            begun = report.outcome is Result.INTERRUPTED and report.first_event_seconds is not None
            tally = Tally(tally.total, tally.forwarded + 1, tally.succeeded + good, good or begun)
        self.tally = tally

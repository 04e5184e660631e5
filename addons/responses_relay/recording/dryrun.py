"""Dry runs: recorded flows go through the core, and nowhere else.

A dry run has state of its own and keeps the recording's time. It takes every delta to be accepted,
and with `relay_bridge` every upgrade.
"""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from mitmproxy import ctx, http

from responses_relay.api import endpoints, faults, flows, jsontext
from responses_relay.api.config import Api, Policy, Transport
from responses_relay.api.events import Ended
from responses_relay.api.lru import Lru
from responses_relay.api.outcome import Cut
from responses_relay.api.text import counted
from responses_relay.delta.plan import Recorded, Socket
from responses_relay.delta.pool import Pool
from responses_relay.exchange.commands import Command, End
from responses_relay.exchange.engine import Engine
from responses_relay.exchange.exchange import Exchange
from responses_relay.exchange.session import Answer, Session, Step
from responses_relay.exchange.stream import read_whole
from responses_relay.proxy import sinks
from responses_relay.proxy.options.settings import Settings
from responses_relay.proxy.runtime import Runtime
from responses_relay.storage.local import Conversations
from responses_relay.storage.state.guard import Guard
from responses_relay.storage.state.memory import MemoryState

logger = logging.getLogger(__name__)


class DryRun:
    """Needs no running mitmproxy, and with its state in memory never really waits."""

    def __init__(self, finished: Callable[[Exchange, http.HTTPFlow], None]) -> None:
        self.bodiless = 0
        """Flows whose streamed body was not recorded."""
        self._finished = finished
        self._now = 0.0
        self._engine = Engine(self._clock, Guard(MemoryState(self._clock)), None)
        self.context = self._engine.context
        self._sessions: Lru[str, Session] = Lru(1024)
        self._pool = Pool(self._clock, lambda place: None)

    def _clock(self) -> float:
        return self._now

    async def feed(self, flow: http.HTTPFlow, settings: Settings) -> None:
        request = flow.request
        self._now = request.timestamp_start  # It may go back: flows are written as they end.
        self._engine.local = Conversations(self._engine.notes, settings.retention)
        self._pool.idle_seconds = settings.bridge_idle
        if api := flows.api_of(request):
            await self._http(flow, api, settings)
        elif flow.websocket and flows.is_upgrade(request):
            await self._socket(flow, settings)
        elif request.method == "DELETE" and endpoints.stored_response_at(request.path):
            await self._engine.forget(flows.caller_of(request).digest)

    async def _http(self, flow: http.HTTPFlow, api: Api, settings: Settings) -> None:
        body = flows.body_of(flow.request, settings.base.max_request)
        config = settings.config_for(flow, body.data)
        if config.chat:  # The recording has the reply as it was translated.
            config = replace(config, delta=False, bridge=False)
        recorded = Recorded(flow.metadata.get("relay", {}).get("store") in _UNSTORED)
        caller = flows.caller_of(flow.request)
        exchange = Exchange(self.context, caller, config, body, api, recorded=recorded)
        if not await self._engine.admit(exchange):
            await self._carry(exchange, flow.response)
        self._finished(exchange, flow)

    async def _carry(self, exchange: Exchange, response: http.Response | None) -> None:
        pool, checkpoints = self._pool, exchange.checkpoints_for_bridge
        place = checkpoints and (pool.claim(checkpoints) or pool.add(exchange.is_first_turn))
        if place:
            exchange.start(Transport.BRIDGE, Socket(checkpoints=place.checkpoints))
        else:
            exchange.start(Transport.HTTP)

        def take(command: Command) -> None:
            if place and isinstance(command, End):
                pool.release(place, command.checkpoints)

        if response and (response.raw_content or not 200 <= response.status_code < 300):
            self._now = max(self._now, response.timestamp_end or 0)
            body = flows.body_of(response, exchange.config.max_request)
            streamed = flows.is_stream(response, exchange.streamed)
            commands = read_whole(exchange, response.status_code, body, streamed)
        else:
            self.bodiless += bool(response)
            commands = exchange.receive(Ended(Cut.NOT_RECORDED if response else Cut.NO_REPLY))
        await self._engine.run(commands, take)

    async def _socket(self, flow: http.HTTPFlow, settings: Settings) -> None:
        """`relay_record` writes each turn as a flow, so a session goes with the connection."""
        assert flow.websocket
        engine, answered = self._engine, set()
        session = self._sessions.get(flow.client_conn.id) or Session(
            self.context, flows.caller_of(flow.request), Recorded()
        )
        self._sessions.put(flow.client_conn.id, session)

        def take(step: Step) -> None:
            exchange, command = step
            if isinstance(command, Answer):
                answered.add(_lane_of(command.frame))
            elif exchange and isinstance(command, End):
                self._finished(exchange, flow)

        for message in flow.websocket.messages:
            self._now, data = max(self._now, message.timestamp), message.content
            if message.from_client:
                answered.discard(_lane_of(data))
                await engine.from_client(session, data, settings.config_for(flow, data), take)
            # After the relay's own answer, the upstream would not have been asked.
            elif not (message.dropped or (answered and _lane_of(data) in answered)):
                await engine.run(session.from_server(data), take)
        await engine.run(session.interrupt(Cut.BETWEEN_EVENTS), take)


_UNSTORED = (Policy.NEVER, Policy.LOCAL)


def _lane_of(message: bytes) -> str | None:
    return jsontext.string_at(jsontext.load_object(message), "stream_id")


class DryRunHooks:
    """Gives a dry run the flows that mitmproxy reads from a file."""

    name = "relay-dry-run"

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._reports = sinks.Reports()
        self._dry_run = DryRun(self._finished)
        self._flows = 0
        self._annotated = False

    def running(self) -> None:
        if not (name := getattr(ctx.options, "rfile", None)):
            return
        logging.getLogger("mitmproxy.addons.readfile").addFilter(self._without_traceback)
        path = Path(name).expanduser()
        if path.is_file() and not path.stat().st_size:
            logger.error(f"relay: {path} is empty.")

    def _without_traceback(self, record: logging.LogRecord) -> bool:
        """The complete flows of a file that was cut short are read, and mitmproxy has said so."""
        record.exc_info = None
        return not self._flows

    def done(self) -> None:
        if self._flows and not self._reports.totals.exchanges:
            sinks.say(f"relay: dry run: no API request in {counted(self._flows, 'flow')}.")
        self._reports.prices = self._runtime.reports.prices
        self._reports.close("relay: dry run")
        if bodiless := self._dry_run.bodiless:
            logger.warning(
                f"relay: the recording lacks the streamed bodies of {counted(bodiless, 'flow')}, "
                "so their outcomes, and any deltas that would follow them, are unknown. Record "
                "with relay_record, or with store_streamed_bodies=true."
            )

    async def request(self, flow: http.HTTPFlow) -> None:
        if flow.live:
            return
        self._flows, self._annotated = self._flows + 1, "relay" in flow.metadata
        settings, recorder = self._runtime.settings, self._runtime.reports.recorder
        with faults.contained():
            await self._dry_run.feed(flow, settings)
            if recorder and "relay" in flow.metadata:
                recorder.add(flow, settings.base.max_request)
            else:
                self._runtime.reports.record_other(flow, settings.base.max_request)

    def _finished(self, exchange: Exchange, flow: http.HTTPFlow) -> None:
        """A flow that the relay recorded keeps its account of what really happened."""
        self._reports.add(exchange, None if self._annotated else flow)

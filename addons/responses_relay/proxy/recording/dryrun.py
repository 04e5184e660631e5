"""Dry runs: flows that mitmproxy reads from a file go through the core, and nowhere else.

A dry run has state of its own and keeps the recording's time. It takes every delta to be accepted,
and with `relay_bridge` every upgrade.
"""

import logging
from pathlib import Path

from mitmproxy import ctx, http

from responses_relay.core.config import Api, Policy, Transport
from responses_relay.core.delta.plan import Rehearsal
from responses_relay.core.exchange import Exchange
from responses_relay.core.lru import Lru
from responses_relay.core.notes import Notes
from responses_relay.core.reply.outcome import Cut
from responses_relay.core.text import counted
from responses_relay.core.wire import endpoints, jsontext
from responses_relay.engine.engine import Engine
from responses_relay.engine.local import Keeper
from responses_relay.engine.session import Session
from responses_relay.proxy import bugs, flows
from responses_relay.proxy.addon import Runtime
from responses_relay.proxy.http.driver import observe_whole
from responses_relay.proxy.report import sinks as journal
from responses_relay.state.guard import Guard
from responses_relay.state.memory import MemoryState

logger = logging.getLogger(__name__)


class DryRun:
    name = "relay-dry-run"

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._now = 0.0
        self._engine = Engine(self._clock, Guard(MemoryState(self._clock)), None)
        self._journal = journal.Journal()
        self._sessions: Lru[str, Session] = Lru(1024)
        self._bridged: Lru[bytes, Notes] = Lru(4096)
        self._flows = self._bodiless = 0

    def _clock(self) -> float:
        return self._now

    def running(self) -> None:
        if not (name := getattr(ctx.options, "rfile", None)):
            return
        logging.getLogger("mitmproxy.addons.readfile").addFilter(self._without_traceback)
        path = Path(name).expanduser()
        if path.is_file() and not path.stat().st_size:
            logger.error(f"relay: {path} is empty.")

    def _without_traceback(self, record: logging.LogRecord) -> bool:
        """A file that was cut short has given up its whole flows, and mitmproxy has said so."""
        record.exc_info = None
        return not self._flows

    def done(self) -> None:
        if self._flows and not self._journal.summary.exchanges:
            journal.say(f"relay: dry run: no API request in {counted(self._flows, 'flow')}.")
        self._journal.close("relay: dry run")
        if self._bodiless:
            count = counted(self._bodiless, "flow")
            logger.warning(
                f"relay: the recording lacks the streamed bodies of {count}, "
                "so their outcomes, and any deltas that would follow them, are unknown. Record "
                "with relay_record, or with store_streamed_bodies=true."
            )

    async def request(self, flow: http.HTTPFlow) -> None:
        if flow.live:
            return
        self._flows += 1
        self._now = max(self._now, flow.request.timestamp_start)
        self._engine.keeper = Keeper(self._engine.notes, self._runtime.settings.retention)
        with bugs.contained():
            if api := flows.api_of(flow.request):
                await self._exchange(flow, api)
            elif flow.websocket and flows.is_upgrade(flow.request):
                await self._socket(flow)
            elif flow.request.method == "DELETE" and endpoints.stored_response_at(
                flow.request.path
            ):
                await self._engine.forget(flows.caller_of(flow.request).digest)
            recorder = self._runtime.journal.recorder
            if recorder and (
                "relay" in flow.metadata or endpoints.worth_recording(flow.request.path)
            ):
                recorder.add(flow, self._runtime.settings.base.max_request)

    def _account(self, flow: http.HTTPFlow, exchange: Exchange, annotate: bool) -> None:
        exchange.first_event = None
        report = self._journal.enter(exchange)
        if annotate:  # Else the flow keeps its account of what really happened.
            journal.annotate(flow, report)

    async def _exchange(self, flow: http.HTTPFlow, api: Api) -> None:
        settings, response = self._runtime.settings, flow.response
        body = flows.body_of(flow.request, settings.base.max_request)
        config = settings.config_for(flow, body.data)
        exchange = Exchange(self._engine.context, flows.caller_of(flow.request), config, body, api)
        if not await self._engine.admit(exchange):
            self._plan(exchange, flow.metadata.get("relay", {}).get("store"))
            if response is None:
                exchange.end(Cut.NO_REPLY)
            elif response.raw_content or not 200 <= response.status_code < 300:
                await observe_whole(self._engine, exchange, response)
            else:
                self._bodiless += 1
                exchange.end(Cut.NOT_RECORDED)
            left = exchange.continuation.socket_notes if exchange.continuation else {}
            for key in left:
                self._bridged.put(key, left)
        self._account(flow, exchange, "relay" not in flow.metadata)

    def _plan(self, exchange: Exchange, recorded_policy: str | None) -> None:
        socket = None
        if (candidates := exchange.bridge_candidates()) is not None:
            exchange.transport = Transport.BRIDGE
            socket = next(filter(None, map(self._bridged.pop, candidates)), {})
        unstored = recorded_policy in (Policy.NEVER, Policy.LOCAL) or (
            exchange.request is not None and exchange.request.fields.get("store") is False
        )
        exchange.plan(socket, rehearsal=Rehearsal(unstored))
        exchange.outgoing()

    async def _socket(self, flow: http.HTTPFlow) -> None:
        """`relay_record` writes each turn as a flow, so a session goes with the connection."""
        assert flow.websocket
        session = self._sessions.get(flow.client_conn.id) or Session(
            self._engine, flows.caller_of(flow.request), Rehearsal(recorded_unstored=False)
        )
        self._sessions.put(flow.client_conn.id, session)
        annotate, answered = "relay" not in flow.metadata, set()
        for message in flow.websocket.messages:
            self._now = max(self._now, message.timestamp)
            lane = jsontext.string_at(jsontext.load_object(message.content), "stream_id")
            if message.from_client:
                answered.discard(lane)
                config = self._runtime.settings.config_for(flow, message.content)
                step = await session.from_client(message.content, config)
            elif message.dropped or lane in answered:  # The upstream would not have been asked.
                continue
            else:
                step = await session.from_server(message.content)
            answered.update(turn.lane for turn in step.answered)
            for turn in (*step.finished, *step.answered):
                self._account(flow, turn.exchange, annotate)
        for turn in session.interrupt(Cut.BETWEEN_EVENTS):
            self._account(flow, turn.exchange, annotate)

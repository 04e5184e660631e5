"""Dry runs: recorded flows go through the driver, and nowhere else.

A dry run has state of its own and keeps the recording's time. It takes every delta to be accepted,
and with `relay_bridge` every upgrade.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

from mitmproxy import http

from responses_relay import flows
from responses_relay.api import endpoints
from responses_relay.api.endpoints import Api
from responses_relay.api.outcome import Cut
from responses_relay.config.values import Config, Policy
from responses_relay.delta.plan import Recorded
from responses_relay.exchange import admission
from responses_relay.exchange.admission import Exchange
from responses_relay.exchange.bridge import Bridge, SocketClosed
from responses_relay.exchange.commands import End, Send, Supply
from responses_relay.exchange.driver import Driver
from responses_relay.exchange.lane import Answer, Step
from responses_relay.exchange.offline import OfflineRequest
from responses_relay.exchange.record import Record
from responses_relay.exchange.services import Services, raise_fault
from responses_relay.exchange.session import Session
from responses_relay.exchange.sources import (
    BrokenOff,
    ReplyEnd,
    ReplyHead,
    ReplyPart,
    ScriptedReply,
    Source,
)
from responses_relay.recording import billing, turns
from responses_relay.recording.turns import RecordedTurn
from responses_relay.storage.local import Conversations
from responses_relay.storage.state.guard import Guard
from responses_relay.storage.state.interface import Retention
from responses_relay.storage.state.memory import MemoryState
from responses_relay.support.lru import Lru
from responses_relay.usage import background
from responses_relay.usage.conversations import CountedTurn, Place, Tracker
from responses_relay.usage.paid_calls import Billed

_UNSTORED = (Policy.NEVER, Policy.LOCAL)
_MOST_SESSIONS = 1024


@dataclass(frozen=True)
class DryRunOptions:
    config_for: Callable[[http.HTTPFlow, bytes | None], Config]
    """Takes a flow and its decoded request."""
    max_request: int
    retention: Retention
    bridge_idle: int


class _SilentLink:
    """Both a socket that always opens, and what opens it. Its replies come from the recording."""

    waited = 0.0

    async def is_allowed(self) -> bool:
        return True

    async def dial(self, largest_event: int, within: float, late: object) -> "_SilentLink":
        return self

    def headers(self) -> Mapping[str, str]:
        return {}

    def cookies_set(self) -> set[str]:
        return set()

    async def send(self, message: bytes) -> None:
        raise SocketClosed

    async def receive(self, within: float | None) -> bytes:
        raise SocketClosed

    def rest(self, seconds: float, ended: Callable[[], None]) -> None:
        pass

    async def wake(self) -> bool:
        return True

    def close(self) -> None:
        pass


class _RecordedRequest(OfflineRequest):
    def __init__(self, driver: Driver, reply: Callable[[], list[ReplyPart]]) -> None:
        super().__init__(driver)
        self._reply = reply

    def post(self, send: Send) -> Source:
        return ScriptedReply(self._reply())

    def supplied(self, supply: Supply) -> Source:
        return ScriptedReply(self._reply())


class DryRun:
    """Feeds flows to the driver. It needs no running mitmproxy, and never really waits."""

    def __init__(
        self,
        tracker: Tracker,
        finished: Callable[[Billed, CountedTurn, RecordedTurn], None],
        report_fault: Callable[[Exception], None] = raise_fault,
    ) -> None:
        self.bodiless = 0
        """Flows whose streamed body was not recorded."""
        self._tracker = tracker
        self._finished = finished
        self._now = 0.0
        notes = Guard(MemoryState(self._clock))
        self._services = Services(self._clock, notes, None, report_fault)
        self._bridge = Bridge(self._services, lambda warning: None)
        self._sessions: Lru[str, Session] = Lru(_MOST_SESSIONS)

    def _clock(self) -> float:
        return self._now

    async def feed(self, flow: http.HTTPFlow, options: DryRunOptions) -> None:
        request = flow.request
        self._now = request.timestamp_start  # It may go back: flows are written as they end.
        self._services.local = Conversations(self._services.notes, options.retention)
        self._bridge.pool.idle_seconds = options.bridge_idle
        api = flows.api_of(request)
        if api:
            await self._feed_http(flow, api, options)
        elif flow.websocket and flows.is_upgrade(request):
            await self._feed_socket(flow, options)
        elif request.method == "DELETE" and endpoints.stored_response_at(request.path):
            await self._services.forget(flows.caller_of(request).digest)
        else:
            side = RecordedTurn(flow, None, options.max_request)
            billing.count_side_request(
                self._tracker, side, lambda call, turn: self._finished(call, turn, side)
            )

    def _count(self, place: Place, turn: RecordedTurn, record: Record) -> None:
        record = billing.as_noted(record, turn)
        self._finished(record, self._tracker.count(place, record), turn)

    async def _feed_http(self, flow: http.HTTPFlow, api: Api, options: DryRunOptions) -> None:
        body = flows.body_of(flow.request, options.max_request)
        config = options.config_for(flow, body.data)
        if config.chat:  # The recording has the reply as it was translated.
            config = replace(config, delta=False, bridge=False)
        recorded = Recorded(flow.metadata.get("relay", {}).get("store") in _UNSTORED)
        arrived = Exchange(flows.caller_of(flow.request), config, body, api, recorded=recorded)
        exchange = await admission.read(self._services, arrived)
        place = self._tracker.place(exchange)
        driver = Driver(self._services, exchange)
        dispatch = await driver.start(place.conversation.cache_key, (self._bridge, _SilentLink()))
        (turn,) = turns.turns_in(flow, config.max_request)
        record = await _RecordedRequest(driver, partial(self._reply_to, turn)).play(dispatch)
        if background.runs_on(record):
            self._tracker.background.hold(record, partial(self._count, place, turn))
        else:
            self._count(place, turn, record)

    def _reply_to(self, turn: RecordedTurn) -> list[ReplyPart]:
        response = turn.flow.response
        if response is None:
            return [BrokenOff("", Cut.NO_REPLY)]
        if 200 <= response.status_code < 300 and not response.raw_content:
            self.bodiless += 1
            return [BrokenOff("", Cut.NOT_RECORDED)]
        self._now = max(self._now, response.timestamp_end or 0)
        data = turn.reply_body
        content_type = response.headers.get("content-type", "")
        if data is None:
            content_type = "application/json"  # An empty body of this type is unreadable.
        head = ReplyHead(response.status_code, {"content-type": content_type})
        return [head, data or b"", ReplyEnd()]

    async def _feed_socket(self, flow: http.HTTPFlow, options: DryRunOptions) -> None:
        """`relay_record` writes each turn as a flow, so a session goes with the connection."""
        session = self._sessions.get(flow.client_conn.id)
        if session is None:
            caller = flows.caller_of(flow.request)
            session = Session(self._services, caller, Recorded(), awaits_counts=True)
        self._sessions.put(flow.client_conn.id, session)
        started: dict[Exchange, tuple[Place, RecordedTurn]] = {}
        # After the relay's own answer, the upstream would not have been asked.
        answered: set[RecordedTurn] = set()
        latest = RecordedTurn(flow)

        def take(steps: list[Step]) -> None:
            for exchange, command in steps:
                if exchange and isinstance(command, Answer):
                    answered.add(started[exchange][1])
                elif exchange and isinstance(command, End):
                    if exchange not in started:  # The upstream began it unasked.
                        started[exchange] = (self._tracker.place(exchange), latest)
                    place, turn = started.pop(exchange)
                    self._count(place, turn, command.record)

        for message, owner in turns.messages_in(flow):
            self._now = max(self._now, message.timestamp)
            latest = owner or latest
            if not message.from_client:
                if owner not in answered:
                    take(await session.from_server(message.content))
                continue
            take(session.release_ends())
            exchange = await session.read(
                message.content, options.config_for(flow, message.content)
            )
            if exchange:
                place = self._tracker.place(exchange)
                started[exchange] = (place, owner or RecordedTurn(flow))
                take(await session.start(exchange, place.conversation.cache_key))
        take(await session.interrupt(Cut.BETWEEN_EVENTS))

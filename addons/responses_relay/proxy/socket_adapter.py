"""A client's socket and its session: gives the session each message, and carries out its steps."""

import asyncio
import time
from dataclasses import dataclass, field, replace
from functools import partial

from mitmproxy import ctx, http
from mitmproxy.websocket import WebSocketData, WebSocketMessage
from wsproto.frame_protocol import Opcode

from responses_relay import flows
from responses_relay.api import jsontext
from responses_relay.api.errors import FAULT, ApiError
from responses_relay.api.events import INTERRUPT, Event
from responses_relay.api.outcome import Cut
from responses_relay.config.values import Config
from responses_relay.exchange import keep_alive
from responses_relay.exchange.admission import Exchange
from responses_relay.exchange.commands import Deliver, End, Postpone, Send
from responses_relay.exchange.lane import Answer, Step
from responses_relay.exchange.record import FORWARDED, Decision, Record
from responses_relay.exchange.session import Session
from responses_relay.exchange.waits import BusyWait
from responses_relay.proxy import ui
from responses_relay.proxy.compat.channel import CHANNEL, Channel, ReadFrom
from responses_relay.proxy.log import tell_now
from responses_relay.proxy.runtime import Runtime
from responses_relay.proxy.served_turns import TOO_MANY_TURNS, Forward, ServedLanes, ServedTurn
from responses_relay.proxy.sinks.flow import annotate
from responses_relay.proxy.sinks.reports import saves_flows
from responses_relay.recording import endings
from responses_relay.replay import reply_script
from responses_relay.replay.injected_replies import injected_into
from responses_relay.support import faults, worker
from responses_relay.usage.conversations import Place
from responses_relay.usage.exchange_report import Report
from responses_relay.views import socket_messages

# mitmproxy would keep every message for as long as the socket lives.
MOST_MESSAGES = 2000
MOST_BYTES = 32 * 1024**2
_MOST_TURN_FACTS = 100
_WAIT_FOR_COUNTS = 1
"""Seconds after an error in which a `response.failed` may bring the turn's token counts."""
_NO_UPSTREAM = ApiError(
    400, "This socket was opened during a replay, and has no upstream. Open another.", "no_upstream"
)


@dataclass
class _Trace:
    """What an exchange's client sent and was sent."""

    place: Place
    request: WebSocketMessage | None = None
    original: bytes = b""
    is_served: bool = False
    """The relay answers it, and not the upstream."""
    replies: list[WebSocketMessage] = field(default_factory=list)
    last: float | None = None
    size: int = 0


class SocketAdapter:
    def __init__(self, runtime: Runtime, flow: http.HTTPFlow) -> None:
        assert flow.websocket
        self._runtime = runtime
        self._flow = flow
        self._socket = flow.websocket
        self._channel = CHANNEL.get(flow) or Channel()
        self._caller = flows.caller_of(flow.request)
        self._session = Session(runtime.services, self._caller, awaits_counts=True)
        self._traces: dict[Exchange, _Trace] = {}
        self._answers: list[WebSocketMessage] = []
        self._turn_facts: list[dict[str, object]] = []
        self._served = ServedLanes(
            self._channel, self._take, self._awaits_upstream, self._ask_again
        )
        self._is_keeping_alive = False
        self._channel.passes_cuts = True
        self._retained = 0
        self._last_heard = time.monotonic()

    @property
    def has_open_turn(self) -> bool:
        return bool(self._session.open_exchanges or self._served)

    @property
    def _makes_flows(self) -> bool:
        """A recording takes each turn as a flow, and so does a test that looks at its traffic."""
        return bool(self._runtime.reports.recorder or self._runtime.player)

    async def see_message(self, message: WebSocketMessage) -> None:
        self._last_heard = time.monotonic()
        self._retain(message)
        if message.dropped or (message.injected and not message.from_client):
            return
        steps: list[Step] | None
        if message.from_client:
            self._release_ends()
            steps = await self._from_client(message)
        else:
            self._runtime.reports.quota.see_message(self._caller, message.content)
            steps = await self._session.from_server(message.content)
        if steps is None:
            return
        message.drop()  # Unless a step has it go on.
        for step in steps:
            self._take(step, message)
        if self._session.holds_ends:
            asyncio.get_running_loop().call_later(_WAIT_FOR_COUNTS, self._release_ends)
        if self._runtime.settings.base.retry:
            self._keep_alive_if_needed()

    def _release_ends(self) -> None:
        for step in self._session.release_ends():
            self._take(step)

    async def _from_client(self, message: WebSocketMessage) -> list[Step] | None:
        """The steps for a client's message, or None if it passes as it is."""
        config = self._runtime.config_for(self._flow, message.content)
        if not self._channel.sends_messages:  # Nothing could resend a refused delta.
            config = replace(config, delta=False, resends=False)
        try:
            return await self._start(message, config)
        except Exception:
            self._session.lose_track()
            if config.store.fails_closed or self._runtime.offline:
                message.drop()
                self._inject(FAULT.frame(None), from_client=False)
            raise

    async def _start(self, message: WebSocketMessage, config: Config) -> list[Step] | None:
        exchange = await self._session.read(message.content, config)
        if exchange is None:
            return self._answer_other_message(message.content)
        lane = exchange.lane
        if self._served.is_full:
            return [(None, Answer(TOO_MANY_TURNS.frame(lane)))]
        if not self.has_open_turn:  # Its reply could not be read during the wait.
            await self._runtime.reports.wait_for_costs()
        place = self._runtime.reports.tracker.place(exchange)
        limit = self._runtime.reports.refusal(exchange, place)
        trace = _Trace(place, message, message.content)
        served = None if limit else await self._served_turn(exchange, message.content)
        if served:
            trace.is_served = True
            self._traces[exchange] = trace
            self._served.add(lane, served)
            return []
        exchange = await self._for_upstream(exchange, trace)
        if self._served.is_busy(lane):
            self._served.add(lane, partial(self._forward_late, exchange, trace, limit))
            return []
        return await self._forward(exchange, trace, limit)

    async def _ask_again(self, exchange: Exchange) -> ServedTurn | Forward:
        trace = self._traces[exchange]
        served = await self._served_turn(exchange, trace.original)
        if served:
            return served
        self._traces.pop(exchange, None)
        trace.is_served = False
        return partial(self._forward_late, await self._for_upstream(exchange, trace), trace, None)

    async def _for_upstream(self, exchange: Exchange, trace: _Trace) -> Exchange:
        """The turn with its whole history, if its parent was replayed."""
        player = self._runtime.player if self._channel.sends_messages else None
        sent = await player.whole_message(trace.original) if player else trace.original
        if sent is trace.original:
            return exchange
        trace.original = sent
        whole = await self._session.read(sent, exchange.config) or exchange
        return replace(whole, started=exchange.started, waits=exchange.waits)

    async def _forward(
        self, exchange: Exchange, trace: _Trace, limit: ApiError | None
    ) -> list[Step]:
        steps = await self._session.start(exchange, trace.place.conversation.cache_key, limit)
        self._traces[exchange] = trace
        return steps

    async def _forward_late(
        self, exchange: Exchange, trace: _Trace, limit: ApiError | None
    ) -> None:
        for step in await self._forward(exchange, trace, limit):
            self._take(step)
        self._keep_alive_if_needed()

    async def _resume(self, exchange: Exchange, wait: BusyWait) -> None:
        while exchange in self._traces and not wait.is_over:
            await wait.step()
        for step in await self._session.resume(exchange):
            self._take(step)

    def _keep_alive_if_needed(self) -> None:
        if not self._is_keeping_alive and self._session.needs_keepalive:
            self._is_keeping_alive = True
            self._channel.commands.append(ReadFrom(self._keep_alive))

    async def _keep_alive(self) -> None:
        await self._runtime.services.sleep(keep_alive.EVERY)
        self._is_keeping_alive = False
        for step in await self._session.keep_alive():
            self._take(step)
        self._keep_alive_if_needed()

    async def _served_turn(self, exchange: Exchange, message: bytes) -> ServedTurn | None:
        """The relay's own reply to a turn, or None if the upstream is to answer it."""
        runtime = self._runtime
        if not self._channel.sends_messages:
            return None
        injected = runtime.injector.is_counting and injected_into(exchange, runtime.injector)
        if injected:
            return ServedTurn(runtime.services, exchange, Decision.INJECTED, injected)
        player = runtime.player
        reply = await player.reply_to_message(self._flow.request, message) if player else None
        if reply is None and not self._channel.has_upstream:
            reply = _NO_UPSTREAM
        if reply is None:
            return None
        if isinstance(reply, ApiError):
            refusal = reply_script.of_error(reply)
            return ServedTurn(runtime.services, exchange, Decision.REJECTED, refusal)
        return ServedTurn(runtime.services, exchange, Decision.REPLAYED, reply)

    def _answer_other_message(self, message: bytes) -> list[Step] | None:
        """Answer a message that starts no turn, such as `response.steer`. None lets it pass."""
        player = self._runtime.player
        limit = self._runtime.reports.limits.refusal_of_others()
        if not (player or limit):
            return None
        sent = Event.read(message)
        if limit and sent.kind not in (INTERRUPT, "response.cancel"):
            return [(None, Answer(limit.frame(jsontext.string_at(sent.fields, "stream_id"))))]
        if player is None:
            return None
        if sent.kind == INTERRUPT:
            # A replayed reply ends as it was recorded, and the upstream has never heard of it.
            is_live = self._awaits_upstream(jsontext.string_at(sent.fields, "stream_id"))
            return None if is_live else [(None, Answer(_accepted(sent)))]
        miss = player.miss("replays no message on a socket but response.create.")
        if miss is None:
            return None
        return [(None, Answer(miss.frame(None)))]

    def _awaits_upstream(self, lane: str | None) -> bool:
        live = (exchange for exchange, trace in self._traces.items() if not trace.is_served)
        return any(exchange.lane == lane for exchange in live)

    def _take(self, step: Step, message: WebSocketMessage | None = None) -> None:
        """Carry out a step.

        `message` is the one in hand, which goes on in place of the first that a step sends.
        """
        exchange, command = step
        match command:
            case Send(data) if message and self._can_carry(message, data):
                _pass_on(message, data)
            case Send(data):
                self._inject(data, from_client=True)
            case Deliver(data) if message and message.dropped:
                _pass_on(message, data)
                self._add_to_trace(exchange, message)
            case Deliver(frame) | Answer(frame):
                self._add_to_trace(exchange, self._inject(frame, from_client=False))
            case Postpone(wait, notice) if exchange:
                tell_now(notice)
                self._channel.commands.append(ReadFrom(partial(self._resume, exchange, wait)))
            case End(record) if exchange:
                with faults.contained():
                    self._report(exchange, record)
                self._served.see_turn_end()

    def _can_carry(self, message: WebSocketMessage, data: bytes) -> bool:
        """Whether the message in hand can go upstream as `data`.

        What differs goes as a message of the relay's, so that the flow keeps the client's.
        """
        if data is not message.content and self._channel.sends_messages:
            return False
        return message.from_client and message.dropped

    def _trace_of(self, exchange: Exchange) -> _Trace:
        """An exchange's trace, made here for a response that the upstream started by itself."""
        if exchange not in self._traces:
            self._traces[exchange] = _Trace(self._runtime.reports.tracker.place(exchange))
        return self._traces[exchange]

    def _add_to_trace(self, exchange: Exchange | None, message: WebSocketMessage) -> None:
        if exchange is None or (exchange.request and exchange not in self._traces):
            return
        trace = self._trace_of(exchange)
        trace.last = message.timestamp
        trace.size += len(message.content)
        if self._makes_flows and trace.size <= exchange.config.max_request:
            trace.replies.append(message)

    def _inject(self, data: bytes, from_client: bool) -> WebSocketMessage:
        message = WebSocketMessage(Opcode.TEXT, from_client, data, injected=True)
        if not self._channel.sends_messages:
            ctx.master.commands.call("inject.websocket", self._flow, not from_client, data)
            return message
        self._channel.messages.append(message)
        if not from_client:
            self._answers.append(message)
        return message

    def _retain(self, current: WebSocketMessage | None) -> None:
        """Add the relay's answers to the flow's messages, and trim those if they are too many.

        Later addons expect the current message to be the last, so ours go in before the next.
        """
        messages = self._socket.messages
        position = len(messages)
        if current:
            position -= 1
            self._retained += len(current.content)
        messages[position:position] = self._answers
        self._answers = []
        if len(messages) > MOST_MESSAGES or self._retained > MOST_BYTES:
            is_read = self._runtime.reports.has_ui or saves_flows()
            room = (MOST_MESSAGES // 2, MOST_BYTES // 2)
            self._retained = socket_messages.trim(self._socket, *room, is_read)

    def _report(self, exchange: Exchange, record: Record) -> None:
        reports = self._runtime.reports
        trace = self._trace_of(exchange)
        del self._traces[exchange]
        own_flow = self._flow_of(trace, record) if self._makes_flows else None
        turn = reports.tracker.count(trace.place, record)
        report = reports.add(record, turn, own_flow, trace.size > exchange.config.max_request)
        self._annotate(trace, report)
        if trace.request and (trace.is_served or record.decision in FORWARDED):
            # Like an HTTP flow, it shows what the client sent, now that mitmproxy has sent it on.
            self._retained += len(trace.original) - len(trace.request.content)
            trace.request.content = trace.original
            trace.request.dropped = False
        if reports.has_ui:
            ui.reported(self._flow, record)

    def _annotate(self, trace: _Trace, report: Report) -> None:
        flow = self._flow
        annotate(flow, report)
        first = trace.request.timestamp if trace.request else None
        facts: dict[str, object] = {**report.plain(), "messages": [first, trace.last]}
        self._turn_facts = [*self._turn_facts, facts][-_MOST_TURN_FACTS:]
        flow.metadata["relay"]["turns"] = self._turn_facts

    def _flow_of(self, trace: _Trace, record: Record) -> http.HTTPFlow:
        """A flow that holds only this exchange, so that it is recorded before the socket closes."""
        own = http.HTTPFlow(self._flow.client_conn, self._flow.server_conn)
        own.request = self._flow.request
        own.response = self._flow.response
        messages = trace.replies
        if trace.request:
            sent = WebSocketMessage(
                trace.request.type, True, trace.original, trace.request.timestamp
            )
            messages = [sent, *messages]
        own.websocket = WebSocketData(messages, True, 1000, "", time.time())
        flows.REPLAYED.set(own, record.decision is Decision.REPLAYED)
        if record.outcome and record.outcome.why == Cut.CLIENT_LEFT:
            endings.mark(own, endings.Unfinished(True, record.ended - record.started))
        return own

    def end(self, cut: Cut | None = None) -> None:
        cut = cut or self._why_cut()
        self._served.end(cut)
        self._retain(None)
        worker.start(self._interrupt(cut))

    def _why_cut(self) -> Cut:
        if flows.timed_out(time.monotonic() - self._last_heard):
            return Cut.IDLE
        if self._socket.closed_by_client:
            return Cut.CLIENT_LEFT
        return Cut.BETWEEN_EVENTS

    async def _interrupt(self, cut: Cut) -> None:
        for step in await self._session.interrupt(cut):
            self._take(step)


def _accepted(interrupt: Event) -> bytes:
    named = {key: jsontext.string_at(interrupt.fields, key) for key in ("response_id", "stream_id")}
    answer = {key: name for key, name in named.items() if name is not None}
    return jsontext.dumps({"type": f"{INTERRUPT}.accepted", **answer})


def _pass_on(message: WebSocketMessage, data: bytes) -> None:
    message.dropped = False
    if data is not message.content:
        # mitmproxy cuts an edited message every 4,000 bytes, even inside a character.
        message.content = jsontext.ascii_only(data)


SOCKET_ADAPTER = flows.Slot[SocketAdapter]("socket")

"""The WebSocket hooks: turn a flow's messages into its session's, and carry out the commands."""

import time
from dataclasses import dataclass, field, replace
from weakref import WeakSet

from mitmproxy import ctx, http
from mitmproxy.websocket import WebSocketData, WebSocketMessage
from wsproto.frame_protocol import Opcode

from responses_relay.core.commands import Deliver, End, Send
from responses_relay.core.effort import LARGE
from responses_relay.core.errors import FAULT
from responses_relay.core.exchange import Exchange
from responses_relay.core.reply.outcome import Cut
from responses_relay.core.session import Answer, Session, Step
from responses_relay.core.wire import jsontext
from responses_relay.proxy import bugs, flows, tasks
from responses_relay.proxy.addon import Runtime
from responses_relay.proxy.control import CONTROL
from responses_relay.proxy.report import sinks, ui

# mitmproxy would keep every message for as long as the socket lives.
MOST_MESSAGES = 2000
MOST_BYTES = 32 * 1024**2
_MOST_REPORTS = 100


@dataclass
class _Trace:
    """What an exchange's client sent and was sent."""

    request: WebSocketMessage | None = None
    original: bytes = b""
    replies: list[WebSocketMessage] = field(default_factory=list)
    last: float | None = None
    size: int = 0


class SocketDriver:
    def __init__(self, runtime: Runtime, flow: http.HTTPFlow) -> None:
        assert flow.websocket
        self._runtime, self._flow, self._socket = runtime, flow, flow.websocket
        self._session = Session(runtime.engine.context, flows.caller_of(flow.request))
        self._traces: dict[Exchange, _Trace] = {}
        self._answers: list[WebSocketMessage] = []
        self._reports: list[dict[str, object]] = []
        self._retained = 0
        self._heard = time.monotonic()

    async def message(self, message: WebSocketMessage) -> None:
        self._heard = time.monotonic()
        self._retain(message)
        if message.dropped or (message.injected and not message.from_client):
            return
        steps: list[Step] = []
        if not message.from_client:
            await self._runtime.engine.run(self._session.from_server(message.content), steps.append)
        elif exchange := await self._from_client(message, steps):
            self._traces[exchange] = _Trace(message, message.content)
        else:
            return
        message.drop()  # Unless a command has it go on.
        for step in steps:
            self._take(step, message)

    async def _from_client(self, message: WebSocketMessage, steps: list[Step]) -> Exchange | None:
        config, control = (
            self._runtime.config_for(self._flow, message.content),
            CONTROL.get(self._flow),
        )
        if not (control and control.sends_messages):  # Nothing could resend a refused delta.
            config = replace(config, delta=False)
        try:
            engine = self._runtime.engine
            return await engine.from_client(self._session, message.content, config, steps.append)
        except Exception:
            self._session.lose_track()
            if config.store.fails_closed:
                message.drop()
                self._inject(FAULT.frame(None), from_client=False)
            raise

    def _take(self, step: Step, message: WebSocketMessage | None = None) -> None:
        """`message` is the one in hand, which goes on in place of the first that a step sends."""
        exchange, command = step
        match command:
            case Send(data) if message and self._can_carry(message, data):
                _pass_on(message, data)
            case Send(data):
                self._inject(data, from_client=True)
            case Deliver(data) if message:
                self._trace(exchange, _pass_on(message, data))
            case Answer(frame):
                self._trace(exchange, self._inject(frame, from_client=False))
            case End() if exchange:
                with bugs.contained():
                    self._report(exchange)

    def _can_carry(self, message: WebSocketMessage, data: bytes) -> bool:
        """mitmproxy would hold up every stream to cut a large edited message into small frames."""
        control = CONTROL.get(self._flow)
        slow = len(data) > LARGE and data is not message.content
        return (
            message.from_client
            and message.dropped
            and not (slow and control and control.sends_messages)
        )

    def _trace(self, exchange: Exchange | None, message: WebSocketMessage) -> None:
        if exchange and (exchange in self._traces or not exchange.request):
            trace = self._traces.setdefault(exchange, _Trace())
            trace.last, trace.size = message.timestamp, trace.size + len(message.content)
            if self._runtime.reports.recorder and trace.size <= exchange.config.max_request:
                trace.replies.append(message)

    def _inject(self, data: bytes, from_client: bool) -> WebSocketMessage:
        message = WebSocketMessage(Opcode.TEXT, from_client, data, injected=True)
        if (control := CONTROL.get(self._flow)) and control.sends_messages:
            control.messages.append(message)
            self._answers += [] if from_client else [message]
        else:
            ctx.master.commands.call("inject.websocket", self._flow, not from_client, data)
        return message

    def _retain(self, current: WebSocketMessage | None) -> None:
        """Later addons expect the current message to be the last, so ours go in before the next."""
        messages = self._socket.messages
        position = len(messages) - bool(current)
        messages[position:position], self._answers = self._answers, []
        self._retained += len(current.content) if current else 0
        if len(messages) > MOST_MESSAGES or self._retained > MOST_BYTES:
            # Text deltas go first: the turns stay readable without them.
            messages[:-1] = [m for m in messages[:-1] if b'.delta"' not in m.content[:80]]
            self._retained = sum(len(m.content) for m in messages)
            while len(messages) > 1 and (
                len(messages) > MOST_MESSAGES // 2 or self._retained > MOST_BYTES // 2
            ):
                self._retained -= len(messages.pop(0).content)

    def _report(self, exchange: Exchange) -> None:
        flow, trace, reports = (
            self._flow,
            self._traces.pop(exchange, _Trace()),
            self._runtime.reports,
        )
        own = self._flow_of(trace) if reports.recorder else None
        report = reports.add(exchange, own, trace.size > exchange.config.max_request)
        marked = flow.marked
        sinks.annotate(flow, report)
        flow.marked = flow.marked or marked  # One bad turn marks the socket for good.
        stamps = [trace.request.timestamp if trace.request else None, trace.last]
        self._reports = [
            *self._reports[1 - _MOST_REPORTS :],
            {**report.plain(), "messages": stamps},
        ]
        flow.metadata["relay"]["turns"] = self._reports
        if trace.request and not report.decision.is_synthetic:
            # Like an HTTP flow, it shows what the client sent, now that mitmproxy has sent it on.
            self._retained += len(trace.original) - len(trace.request.content)
            trace.request.content, trace.request.dropped = trace.original, False
        ui.reported(flow, exchange)

    def _flow_of(self, trace: _Trace) -> http.HTTPFlow:
        """Each exchange is recorded as a flow of its own, before the socket closes."""
        own = http.HTTPFlow(self._flow.client_conn, self._flow.server_conn)
        own.request, own.response = self._flow.request, self._flow.response
        sent = trace.request and WebSocketMessage(
            trace.request.type, True, trace.original, trace.request.timestamp
        )
        messages = [sent, *trace.replies] if sent else trace.replies
        own.websocket = WebSocketData(messages, True, 1000, "", time.time())
        return own

    def end(self, cut: Cut | None = None) -> None:
        self._retain(None)
        closed = Cut.CLIENT_LEFT if self._socket.closed_by_client else Cut.BETWEEN_EVENTS
        cut = cut or (Cut.IDLE if flows.timed_out(self._heard) else closed)
        tasks.start(self._runtime.engine.run(self._session.interrupt(cut), self._take))


def _pass_on(message: WebSocketMessage, data: bytes) -> WebSocketMessage:
    message.dropped = False
    if data is not message.content:
        # mitmproxy cuts an edited message every 4,000 bytes, even inside a character.
        message.content = jsontext.ascii_only(data)
    return message


_DRIVER = flows.Slot[SocketDriver]("socket")


def has_open_turn(flow: http.HTTPFlow) -> bool:
    """Whether a turn on this socket has yet to be reported."""
    driver = _DRIVER.get(flow)
    return bool(driver and driver._traces)


class SocketHooks:
    name = "relay-sockets"

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._open: WeakSet[SocketDriver] = WeakSet()

    def websocket_start(self, flow: http.HTTPFlow) -> None:
        if flow.live and flows.is_upgrade(flow.request):
            _DRIVER.set(flow, driver := SocketDriver(self._runtime, flow))
            self._open.add(driver)

    async def websocket_message(self, flow: http.HTTPFlow) -> None:
        if not _DRIVER.get(flow):  # The script was loaded while this socket was open.
            self.websocket_start(flow)
        if (driver := _DRIVER.get(flow)) and flow.websocket:
            with bugs.contained():
                await driver.message(flow.websocket.messages[-1])

    def websocket_end(self, flow: http.HTTPFlow) -> None:
        if driver := _DRIVER.get(flow):
            _DRIVER.set(flow, None)
            with bugs.contained():
                driver.end()

    def done(self) -> None:
        for driver in list(self._open) if ctx.master.should_exit.is_set() else ():
            driver.end(Cut.RELAY_STOPPED)

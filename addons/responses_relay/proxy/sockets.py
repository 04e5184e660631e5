"""The WebSocket hooks: translates between a flow's messages and its session."""

import time
from dataclasses import dataclass, field, replace

from mitmproxy import ctx, http
from mitmproxy.websocket import WebSocketData, WebSocketMessage
from wsproto.frame_protocol import Opcode

from responses_relay.core.errors import FAULT
from responses_relay.core.reply.outcome import Cut
from responses_relay.core.report.facts import Report
from responses_relay.core.wire import jsontext
from responses_relay.engine.session import Session, Step, Turn
from responses_relay.proxy import bugs, flows
from responses_relay.proxy.addon import Runtime
from responses_relay.proxy.compat import stream as internals
from responses_relay.proxy.report import sinks as journal

# mitmproxy would keep every message for as long as the socket lives.
MOST_MESSAGES = 2000
MOST_BYTES = 32 * 1024**2
_MOST_REPORTS = 100


@dataclass
class _Trace:
    """What a turn's client sent and was sent."""

    request: WebSocketMessage | None = None
    original: bytes = b""
    replies: list[WebSocketMessage] = field(default_factory=list)
    last: float | None = None
    size: int = 0


class _Tap:
    def __init__(self, runtime: Runtime, flow: http.HTTPFlow) -> None:
        assert flow.websocket
        self._runtime, self._flow, self._socket = runtime, flow, flow.websocket
        self._session = Session(runtime.engine, flows.caller_of(flow.request))
        self._traces: dict[Turn, _Trace] = {}
        self._answers: list[WebSocketMessage] = []
        self._reports: list[dict[str, object]] = []
        self._retained = 0
        self._shown = runtime.journal.wants_bodies
        self._heard = time.monotonic()

    async def message(self, message: WebSocketMessage) -> None:
        self._heard = time.monotonic()
        self._retain(message)
        if message.dropped or (message.injected and not message.from_client):
            return
        data = message.content
        if not message.from_client:
            step = await self._session.from_server(data)
        else:
            config = self._runtime.settings.config_for(self._flow, data)
            if not internals.carries(self._flow):
                config = replace(config, delta=False)
            try:
                step = await self._session.from_client(data, config)
            except Exception:
                self._session.lose_track()
                if config.store.fails_closed:
                    message.drop()
                    self._send(FAULT.frame(None), from_client=False)
                raise
        if step.message is None:
            message.drop()
        elif step.message is not data:
            # mitmproxy cuts an edited message every 4,000 bytes, even inside a character.
            message.content = jsontext.ascii_only(step.message)
        self._follow(step, message, data)

    def _follow(self, step: Step, message: WebSocketMessage, original: bytes) -> None:
        if step.turn and message.from_client:
            self._traces[step.turn] = _Trace(message, original)
        elif step.turn and not message.dropped:
            self._trace(step.turn, message)
        for data in step.to_upstream:
            self._send(data, from_client=True)
        for turn in step.answered:
            assert turn.error
            self._trace(turn, self._send(turn.error.frame(turn.lane), from_client=False))
        for turn in (*step.finished, *step.answered):
            self._account(turn)

    def _trace(self, turn: Turn, message: WebSocketMessage) -> None:
        trace = self._traces.setdefault(turn, _Trace())
        trace.last, trace.size = message.timestamp, trace.size + len(message.content)
        if self._runtime.journal.recorder and trace.size <= turn.exchange.config.max_request:
            trace.replies.append(message)

    def _send(self, data: bytes, from_client: bool) -> WebSocketMessage:
        message = WebSocketMessage(Opcode.TEXT, from_client, data, injected=True)
        if not internals.carries(self._flow):
            ctx.master.commands.call("inject.websocket", self._flow, not from_client, data)
            return message
        internals.send_after_current(self._flow, message)
        if not from_client:
            self._answers.append(message)
        return message

    def _retain(self, current: WebSocketMessage | None) -> None:
        """Later addons expect the current message to be the last, so ours go in before the next."""
        messages = self._socket.messages
        position = len(messages) - bool(current)
        messages[position:position], self._answers = self._answers, []
        self._retained += len(current.content) if current else 0
        if not self._shown:
            del messages[:-1]
        elif len(messages) > MOST_MESSAGES or self._retained > MOST_BYTES:
            # Text deltas go first: the turns stay readable without them.
            messages[:-1] = [m for m in messages[:-1] if b'.delta"' not in m.content[:80]]
            self._retained = sum(len(m.content) for m in messages)
            while len(messages) > 1 and (
                len(messages) > MOST_MESSAGES // 2 or self._retained > MOST_BYTES // 2
            ):
                self._retained -= len(messages.pop(0).content)

    def _account(self, turn: Turn) -> None:
        flow, trace = self._flow, self._traces.pop(turn, _Trace())
        report = self._runtime.journal.enter(turn.exchange)
        marked = flow.marked
        journal.annotate(flow, report)
        flow.marked = flow.marked or marked  # One bad turn marks the socket for good.
        stamps = [trace.request.timestamp if trace.request else None, trace.last]
        self._reports = [
            *self._reports[1 - _MOST_REPORTS :],
            {**report.plain(), "messages": stamps},
        ]
        flow.metadata["relay"]["turns"] = self._reports
        if trace.request and not turn.error:
            # Like an HTTP flow, it shows what the client sent, now that mitmproxy has sent it on.
            trace.request.content, trace.request.dropped = trace.original, False
        self._record(trace, report, turn.exchange.config.max_request)

    def _record(self, trace: _Trace, report: Report, limit: int) -> None:
        """Each turn is a flow of its own, so that it is on disk before the socket closes."""
        if not (recorder := self._runtime.journal.recorder):
            return
        record = http.HTTPFlow(self._flow.client_conn, self._flow.server_conn)
        record.request, record.response = self._flow.request, self._flow.response
        sent = trace.request and WebSocketMessage(
            trace.request.type, True, trace.original, trace.request.timestamp
        )
        messages = [sent, *trace.replies] if sent else trace.replies
        record.websocket = WebSocketData(messages, True, 1000, "", time.time())
        journal.annotate(record, report)
        record.metadata["relay"]["truncated"] = trace.size > limit
        recorder.add(record, limit)

    def end(self) -> None:
        self._retain(None)
        cut = Cut.CLIENT_LEFT if self._socket.closed_by_client else Cut.BETWEEN_EVENTS
        for turn in self._session.interrupt(Cut.IDLE if flows.timed_out(self._heard) else cut):
            self._account(turn)


_TAP = flows.Slot[_Tap]("tap")


class SocketHooks:
    name = "relay-sockets"

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def websocket_start(self, flow: http.HTTPFlow) -> None:
        if flow.live and flows.is_upgrade(flow.request):
            _TAP.set(flow, _Tap(self._runtime, flow))

    async def websocket_message(self, flow: http.HTTPFlow) -> None:
        if not _TAP.get(flow):  # The script was reloaded, or loaded, while this socket was open.
            self.websocket_start(flow)
        if (tap := _TAP.get(flow)) and flow.websocket:
            with bugs.contained():
                await tap.message(flow.websocket.messages[-1])

    def websocket_end(self, flow: http.HTTPFlow) -> None:
        if tap := _TAP.get(flow):
            _TAP.set(flow, None)
            with bugs.contained():
                tap.end()

"""Trying our stream on this mitmproxy: one flow through its real HTTP layer, with no network."""

from collections import deque
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from mitmproxy import connection, ctx, http
from mitmproxy.proxy import commands, context, events
from mitmproxy.proxy.layers import http as layer

from responses_relay.proxy.compat.channel import (
    CHANNEL,
    Buffer,
    Channel,
    HoldHead,
    ReadFrom,
    Restart,
    StreamPart,
)

_REQUEST = b"POST / HTTP/1.1\r\nhost: a\r\ncontent-length: 3\r\n\r\n"
_REPLY = b"HTTP/1.1 201 Created\r\ncontent-length: 2\r\n\r\nno"
_SUPPLIED = b"HTTP/1.1 200 OK\r\ncontent-length: 3\r\n\r\nyes"
_OPEN = connection.ConnectionState.OPEN
_MOST_EVENTS = 100


def _act(hook: str, flow: http.HTTPFlow, channel: Channel) -> None:
    """Edit a buffered request, hold and replace two attempts, and supply the third's reply."""

    async def supply() -> list[StreamPart]:
        return [http.Response.make(200, b"yes"), b"yes", None]

    async def again() -> None:
        if flow.request.raw_content == b"two":
            channel.commands.append(ReadFrom(supply))
        flow.request.raw_content = b"two"

    def refuse(chunk: bytes) -> list[bytes]:
        channel.commands.append(Restart(again))
        return []

    if hook == "requestheaders":
        channel.commands.append(Buffer(100))
        flow.request.stream = False
    elif hook == "request" and channel.buffers:
        flow.request.raw_content = b"one"
    elif hook == "responseheaders" and flow.response and flow.response.status_code == 201:
        channel.commands.append(HoldHead())
        flow.response.stream = refuse


class _Trial:
    def __init__(self) -> None:
        self.to_client = b""
        self.to_upstream = b""
        self._client = connection.Client(peername=("a", 1), sockname=("a", 1), state=_OPEN)
        self._pending = deque(
            [events.Start(), events.DataReceived(self._client, _REQUEST + b"own")]
        )

    def run(self) -> None:
        values = {name: getattr(ctx.options, name) for name in ctx.options.keys()}  # noqa: SIM118
        values |= {"stream_large_bodies": "1", "body_size_limit": None, "proxy_debug": False}
        options: Any = SimpleNamespace(**values)
        top = layer.HttpLayer(context.Context(self._client, options), layer.HTTPMode.transparent)
        top.context.server.address = ("a", 1)
        for _ in range(_MOST_EVENTS):
            if not self._pending:
                return
            for command in top.handle_event(self._pending.popleft()):
                self._carry_out(command)

    def _carry_out(self, command: commands.Command) -> None:
        if isinstance(command, commands.OpenConnection):
            command.connection.state = _OPEN
            self._pending.append(events.OpenConnectionCompleted(command, None))
        elif isinstance(command, commands.CloseConnection):
            command.connection.state = connection.ConnectionState.CLOSED
        elif isinstance(command, commands.SendData) and command.connection is self._client:
            self.to_client += command.data
        elif isinstance(command, commands.SendData):
            self.to_upstream += command.data
            if command.data.endswith((b"one", b"two")):
                self._pending.append(events.DataReceived(command.connection, _REPLY))
        elif isinstance(command, commands.StartHook):
            (subject,) = command.args()
            if command.name == "relay_job":
                with suppress(StopIteration):
                    subject.run().send(None)
            else:
                _act(command.name, subject, CHANNEL.get(subject) or Channel())
            self._pending.append(events.HookCompleted(command))


def problem() -> str | None:
    trial = _Trial()
    trial.run()
    if not trial.to_upstream.startswith(_REQUEST + b"one"):
        return "a trial request was sent before it could be edited"
    if trial.to_upstream != _REQUEST + b"one" + _REQUEST + b"two":
        return "a trial request could not be sent again"
    if trial.to_client != _SUPPLIED:
        return "a trial reply could not be held and replaced"
    return None

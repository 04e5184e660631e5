"""Trying `Stream` on this mitmproxy: one flow through its real HTTP layer, with no network."""

from collections import deque
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from mitmproxy import connection, ctx, http
from mitmproxy.proxy import commands, context, events
from mitmproxy.proxy.layers import http as layer

from responses_relay.proxy.control import CONTROL, Control, Part

_REQUEST = b"POST / HTTP/1.1\r\nhost: a\r\ncontent-length: 3\r\n\r\n"
_REPLY = b"HTTP/1.1 201 Created\r\ncontent-length: 2\r\n\r\nno"


def _act(name: str, flow: http.HTTPFlow, control: Control) -> None:
    """Edit a buffered request, hold and replace two attempts, and supply the third's reply."""

    async def supply() -> list[Part]:
        return [http.Response.make(200, b"yes"), b"yes", None]

    async def again() -> None:
        control.source = supply if flow.request.raw_content == b"two" else None
        flow.request.raw_content = b"two"

    def refuse(chunk: bytes) -> list[bytes]:
        control.start_over = again
        return []

    if name == "requestheaders":
        control.limit, flow.request.stream = 100, False
    elif name == "request":
        flow.request.raw_content = b"one"
    elif name == "responseheaders" and flow.response and not control.source:
        control.hold_head, flow.response.stream = True, refuse


def works() -> bool:
    opened = connection.ConnectionState.OPEN
    client = connection.Client(peername=("a", 1), sockname=("a", 1), state=opened)
    values = {name: getattr(ctx.options, name) for name in ctx.options.keys()}  # noqa: SIM118
    values |= {"stream_large_bodies": "1", "body_size_limit": None, "proxy_debug": False}
    options: Any = SimpleNamespace(**values)
    top = layer.HttpLayer(context.Context(client, options), layer.HTTPMode.transparent)
    top.context.server.address = ("a", 1)
    pending = deque([events.Start(), events.DataReceived(client, _REQUEST + b"own")])
    sent: dict[bool, bytes] = {True: b"", False: b""}
    for _ in range(100):
        for command in top.handle_event(pending.popleft()) if pending else ():
            if isinstance(command, commands.OpenConnection):
                command.connection.state = opened
                pending.append(events.OpenConnectionCompleted(command, None))
            elif isinstance(command, commands.CloseConnection):
                command.connection.state = connection.ConnectionState.CLOSED
            elif isinstance(command, commands.SendData):
                sent[command.connection is client] += command.data
                if command.data.endswith((b"one", b"two")):
                    pending.append(events.DataReceived(command.connection, _REPLY))
            elif isinstance(command, commands.StartHook):
                (subject,) = command.args()
                if command.name == "relay_job":
                    with suppress(StopIteration):
                        subject.run().send(None)
                else:
                    _act(command.name, subject, CONTROL.get(subject) or Control())
                pending.append(events.HookCompleted(command))
    upstream_got = _REQUEST + b"one" + _REQUEST + b"two"
    return sent == {True: b"HTTP/1.1 200 OK\r\ncontent-length: 3\r\n\r\nyes", False: upstream_got}

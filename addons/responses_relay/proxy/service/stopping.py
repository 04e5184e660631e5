"""Stopping gently: new turns are refused in a way that clients retry, and the others finish."""

import asyncio
import logging
import time
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakSet

from mitmproxy import connection, ctx, http, tls
from mitmproxy.flow import Error

from responses_relay import flows
from responses_relay.api import jsontext
from responses_relay.exchange.waits import STOPPING
from responses_relay.proxy import socket_adapter
from responses_relay.proxy.compat.unsent import Unsent
from responses_relay.proxy.log import warn
from responses_relay.proxy.runtime import Runtime
from responses_relay.support import worker

logger = logging.getLogger(__name__)

MOST_SECONDS = 30.0
_POLL_SECONDS = 0.02


@dataclass
class _ClientSocket:
    flow: http.HTTPFlow
    refusals: list[bytes] = field(default_factory=list)
    hooks: asyncio.Task[Any] | None = None
    """The task that takes the latest message through every addon, and then sends it on."""

    @property
    def is_busy(self) -> bool:
        if self.hooks and not self.hooks.done():
            return True
        adapter = socket_adapter.SOCKET_ADAPTER.get(self.flow)
        return adapter is not None and adapter.has_open_turn

    def send_refusals(self) -> None:
        """Send the refusals once the earlier turns are over, or they would pass for their ends."""
        while self.refusals and not self.is_busy:
            refusal = self.refusals.pop(0)
            ctx.master.commands.call("inject.websocket", self.flow, True, refusal)


class Stopping:
    name = "relay-stopping"

    def __init__(self) -> None:
        self._begun = False
        self._requests: WeakSet[http.HTTPFlow] = WeakSet()
        self._sockets: dict[str, _ClientSocket] = {}
        self._unsent = Unsent()

    def stop(self) -> None:
        """Begin to stop gently. A second call stops the relay at once."""
        if self._begun:
            ctx.master.shutdown()
        else:
            self._begun = True
            runtime = ctx.master.addons.get(Runtime.name)
            if runtime:
                runtime.services.is_stopping = True
            worker.start(self._finish())

    async def _finish(self) -> None:
        try:
            if self._is_busy():
                logger.info(
                    f"relay: stopping. Turns in flight have up to {MOST_SECONDS:g} s to finish, "
                    "or until a second signal."
                )
                # This closes the listeners, and leaves their connections open.
                ctx.options.update(server=False)
                await self._wait()
        finally:
            ctx.master.shutdown()

    async def _wait(self) -> None:
        deadline = time.monotonic() + MOST_SECONDS
        while self._is_busy():
            if time.monotonic() > deadline:
                warn("the time is up, so the turns in flight are cut.")
                return
            await asyncio.sleep(_POLL_SECONDS)
            for socket in list(self._sockets.values()):
                socket.send_refusals()

    def _is_busy(self) -> bool:
        if any(flow.live and not flow.websocket for flow in self._requests):
            return True
        if any(socket.is_busy for socket in self._sockets.values()):
            return True
        return self._unsent.remains()

    def client_connected(self, client: connection.Client) -> None:
        self._unsent.watch_connection(client)

    def tls_established_client(self, data: tls.TlsData) -> None:
        self._unsent.watch_http2(data)

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        if not self._begun:
            self._requests.add(flow)
        elif flow.live:
            _refuse(flow)

    def websocket_start(self, flow: http.HTTPFlow) -> None:
        if flow.live and flows.is_upgrade(flow.request):
            self._sockets[flow.id] = _ClientSocket(flow)

    def websocket_message(self, flow: http.HTTPFlow) -> None:
        socket = self._sockets.get(flow.id)
        if not (socket and flow.websocket):
            return
        socket.hooks = asyncio.current_task()
        message = flow.websocket.messages[-1]
        if self._begun and flows.starts_turn(message):
            message.drop()
            lane = jsontext.string_at(jsontext.load_object(message.content), "stream_id")
            socket.refusals.append(STOPPING.frame(lane))

    def websocket_end(self, flow: http.HTTPFlow) -> None:
        self._sockets.pop(flow.id, None)


def _refuse(flow: http.HTTPFlow) -> None:
    request = flow.request
    may_grow = ctx.options.stream_large_bodies and "content-length" not in request.headers
    if request.stream or may_grow:
        flow.kill()  # mitmproxy cannot answer a request whose body it streams.
        return
    flow.response = flows.error_response(STOPPING)
    flow.response.headers["retry-after"] = "1"
    if request.is_http11:
        flow.response.headers["connection"] = "close"
    # The relay leaves a flow with an error alone. In a recording, this reply would be replayed.
    flow.error = Error(STOPPING.message)

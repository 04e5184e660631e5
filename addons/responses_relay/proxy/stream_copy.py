"""A bounded copy of a streamed reply, for a UI, a recording or `-w`. mitmproxy keeps none."""

import asyncio
import time

from mitmproxy import http

from responses_relay import flows
from responses_relay.proxy.compat import master

_UI_REFRESH = 0.5


class StreamCopy:
    def __init__(self, flow: http.HTTPFlow, head: http.Response, limit: int) -> None:
        self._flow = flow
        self._head = head
        self._room = limit
        self._data = bytearray()
        self._is_truncated = False
        self._is_watched = flows.has_ui()
        self._next_refresh = 0.0
        self._refresh: asyncio.TimerHandle | None = None

    def add(self, data: bytes) -> None:
        if len(data) > self._room:
            self._is_truncated = True
        self._data += data[: self._room]
        self._room = max(0, self._room - len(data))
        # By a timer, since no more may come for long.
        if data and self._is_watched and not self._refresh:
            wait = self._next_refresh - time.monotonic()
            self._refresh = asyncio.get_running_loop().call_later(wait, self._show)

    def _show(self) -> None:
        # Less often as it grows, since the UI renders all of it each time.
        self._next_refresh = time.monotonic() + _UI_REFRESH * (1 + len(self._data) / 500_000)
        self._refresh = None
        self._head.raw_content = bytes(self._data)
        master.refresh(self._flow)

    def close(self) -> bool:
        """Leave the copy in the flow. Returns whether it stops short."""
        if self._refresh:
            self._refresh.cancel()
        self._head.raw_content = bytes(self._data)
        return self._is_truncated

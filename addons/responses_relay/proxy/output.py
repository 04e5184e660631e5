"""A streamed reply as the client gets it: held or not, encoded, and copied for whoever looks."""

import asyncio
import time

from mitmproxy import http

from responses_relay.api import coding, flows
from responses_relay.proxy import filters
from responses_relay.proxy.compat import master

_UI_REFRESH = 0.5
_MOST_HELD = 64 * 1024


class Output:
    def __init__(self, flow: http.HTTPFlow, head: http.Response, copy_limit: int) -> None:
        """With a `copy_limit` of 0, no copy is kept."""
        self.head = head
        self.begun = False
        """The client has the head, or is about to."""
        self.truncated = False
        self._flow, self._room, self._copy = flow, copy_limit, bytearray() if copy_limit else None
        self._next = filters.of(head)
        self._coding = flows.content_coding(head)
        self._encoder: coding.Encoder | None = None
        self._held = b""
        self._ready: list[bytes] = []
        self._watched = flows.has_ui()
        self._next_refresh = 0.0
        self._refresh: asyncio.TimerHandle | None = None

    @property
    def is_plain(self) -> bool:
        """Whether bytes would go from `deliver` to `take` as they are, with nothing else done."""
        return self.begun and not (self._coding or self._next or self._ready) and self._copy is None

    def hold(self, data: bytes) -> None:
        self._held += data
        if self.begun or len(self._held) > _MOST_HELD:
            self.deliver(b"")

    def deliver(self, data: bytes, encoded: bool = False) -> None:
        """Data that is not `encoded` gets the coding that the head names."""
        data, self._held, self.begun = self._held + data, b"", True
        if data and self._coding and not encoded:
            self._encoder = self._encoder or coding.encoder(self._coding)
            data = self._encoder.write(data)
        self._ready.append(data)

    def take(self, last: bool = False) -> list[bytes]:
        """What to send now. It has been through the stream callback of any other addon."""
        if self._encoder and (self._ready or last):
            self._ready.append(self._encoder.finish() if last else self._encoder.flush())
            self._encoder = None if last else self._encoder
        data, self._ready = b"".join(self._ready), []
        chunks = [data] if data else []  # An empty chunk would end an HTTP/1 body.
        if self._next:
            chunks = filters.passed_through(self._next, chunks, last)
        if chunks and self._copy is not None:
            self._add_to_copy(self._copy, b"".join(chunks))
        return chunks

    def _add_to_copy(self, copy: bytearray, data: bytes) -> None:
        self.truncated |= len(data) > self._room
        copy += data[: self._room]
        self._room = max(0, self._room - len(data))
        if self._watched and not self._refresh:  # By a timer, since no more may come for long.
            wait = self._next_refresh - time.monotonic()
            self._refresh = asyncio.get_running_loop().call_later(wait, self._show, copy)

    def _show(self, copy: bytearray) -> None:
        # Less often as it grows, since the UI renders all of it each time.
        self._next_refresh = time.monotonic() + _UI_REFRESH * (1 + len(copy) / 500_000)
        self._refresh, self.head.raw_content = None, bytes(copy)
        master.refresh(self._flow)

    def close(self) -> bool:
        """Leave the copy in the flow. False if there is none."""
        self.head.stream = True
        if self._refresh:
            self._refresh.cancel()
        if self._copy is not None:
            self.head.raw_content = bytes(self._copy)
        return self._copy is not None

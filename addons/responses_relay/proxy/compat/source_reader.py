"""Handing a stream the parts of a reply that has no HTTP upstream, as they come.

A hook for each part would cost a third as much again. So one hook reads them all, and each part
goes in as the completion of a receipt that the stream has sent out.
"""

from dataclasses import dataclass
from logging import NOTSET
from typing import Any

from mitmproxy.proxy import commands, events
from mitmproxy.proxy.server import ConnectionHandler

from responses_relay.proxy.compat.channel import StreamPart, Work


class Receipt(commands.Log):
    """It does nothing. But each layer that it passes will route its completion back."""


class SourceReader:
    def __init__(self, handler: ConnectionHandler, source: Work, attempt: int) -> None:
        self.attempt = attempt
        self.has_stopped = False
        self._handler = handler
        self._source = source
        self._receipt: Receipt | None = None

    def ask(self, stream: Any) -> Receipt:
        """A receipt, which the stream sends out to have the next parts read."""
        self._receipt = Receipt("", NOTSET)
        self._receipt.blocking = stream
        return self._receipt

    async def run(self) -> None:
        """Hand the stream parts until it is busy, or wants no more."""
        while self._receipt:
            came = PartsCame(self._receipt, None, self)
            self._receipt = None
            try:
                await self._handler.drain_writers()  # As mitmproxy does between two reads.
                came.reply = await self._source()
            finally:  # A receipt that stayed out would keep its stream in memory.
                await self._handler.server_event(came)
        self.has_stopped = True


@dataclass(repr=False)
class PartsCame(events.CommandCompleted):
    command: Receipt
    reply: list[StreamPart] | None
    reader: SourceReader

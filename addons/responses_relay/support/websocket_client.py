"""The opener of every WebSocket that the relay itself asks an upstream for."""

import logging
from typing import Any

from websockets.asyncio.client import connect

# At debug level, which mitmweb shows, the library logs the handshake's credentials.
_SILENT = logging.Logger("relay-websocket", logging.CRITICAL + 1)


class Connect(connect):
    """The library's `connect`, which here logs nothing and follows no redirect."""

    def __init__(self, url: str, **options: Any) -> None:
        super().__init__(url, logger=_SILENT, **options)

    def process_redirect(self, exc: Exception) -> Exception | str:
        """Following one would hand the caller's keys to another host."""
        return exc

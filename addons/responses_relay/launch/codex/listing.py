"""Asking an upstream for its models, through the run's relay.

So the request takes the same proxy and authorities as any other. It is also recorded, and a replay
finds the window that the recorded run had, and compacts at the same turns.
"""

import http.client
import socket
import threading
from collections.abc import Mapping
from contextlib import closing, suppress
from urllib.parse import quote

from responses_relay.checking.models import LARGEST_LIST, read_models, window_of

_SECONDS = 1.5


def user_agent(model: str) -> str:
    """By this, a replay knows whether the recorded run asked for this model's window."""
    return f"responses-relay (window of {quote(model, errors='replace')})"


def ask_for_window(relay: str, target: str, headers: Mapping[str, str], model: str) -> int | None:
    """`relay` is a host and port. Whatever goes wrong, the window is just not known."""
    try:
        body = _get(relay, target, {**headers, "user-agent": user_agent(model)})
    except (OSError, ValueError, http.client.HTTPException):
        return None
    return window_of(read_models(body) or [], model)


def _get(relay: str, target: str, headers: Mapping[str, str]) -> bytes:
    with closing(http.client.HTTPConnection(relay, timeout=_SECONDS)) as connection:
        connection.connect()
        # A socket's timeout starts anew with each byte, so it would not stop a slow reply.
        deadline = threading.Timer(_SECONDS, _hang_up, [connection.sock])
        deadline.start()
        try:
            connection.request("GET", target, headers=headers)
            with connection.getresponse() as reply:
                if reply.status != 200:
                    return b""
                return reply.read(LARGEST_LIST)
        finally:
            deadline.cancel()


def _hang_up(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)

"""Keeping a client from timing out while `relay_retry` has nothing of a reply to give it.

No one signal serves all. Codex resets its idle timeout only for an event, and ignores one that it
does not know. The SDKs reset theirs for any bytes, and their stream helpers raise for any event
before `response.created`. So Codex gets the event that OpenAI itself sends, and others a comment.
"""

import math
import re

from responses_relay.api import sse
from responses_relay.api.jsontext import dumps
from responses_relay.exchange.admission import Exchange
from responses_relay.exchange.commands import MOST_HOLD

EVERY = 1.0
"""The seconds between two keepalives."""
_KIND = "keepalive"
_BRIEF = 4
"""The seconds of silence that common HTTP libraries sit through. httpx gives up after five."""
_LONGEST_SILENCE = 45
"""Proxies often give up after 50 or 60 seconds."""
_TIMEOUT_HEADERS = ("x-stainless-read-timeout", "x-stainless-timeout")


def head_is_due(exchange: Exchange) -> float:
    """When a waiting client must get the head of a stream.

    After that head an error can no longer have its status, so it goes as late as is safe. Codex
    sets no limit on the wait for a head, and OpenAI's SDKs state theirs.
    """
    if not exchange.streamed or _is_codex(exchange):
        return math.inf
    for name, value in exchange.caller.headers:
        if name in _TIMEOUT_HEADERS and re.fullmatch(r"[0-9]+(\.[0-9]+)?", value):
            return exchange.started + min(float(value) / 2, _LONGEST_SILENCE)
    if (exchange.config.retry or 0) <= _BRIEF:
        return math.inf
    return exchange.started + MOST_HOLD


def in_stream(exchange: Exchange) -> bytes:
    if _is_codex(exchange):
        return sse.encode(dumps({"type": _KIND}), _KIND)
    return sse.KEEPALIVE


def on_socket(exchange: Exchange, now: float) -> bytes | None:
    """The keepalive for a socket, or None while none is needed.

    A socket has no comments, so every client gets the event.
    """
    if now - exchange.started < _BRIEF and not _is_codex(exchange):
        return None
    lane = {} if exchange.lane is None else {"stream_id": exchange.lane}
    return dumps({"type": _KIND, **lane})


def _is_codex(exchange: Exchange) -> bool:
    """Whether the client is Codex, by its headers.

    Other programs name an `originator` too, and one that embeds Codex may give it any name.
    """
    headers = dict(exchange.caller.headers)
    is_named = headers.get("originator", "").lower().startswith("codex")
    has_its_headers = any(name.startswith("x-codex-") for name in headers)
    return (is_named or has_its_headers) and "x-stainless-lang" not in headers

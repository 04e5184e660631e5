"""What a view must know of a flow besides its report. Without a UI, none of this is kept."""

import zlib
from dataclasses import dataclass
from typing import Any

from mitmproxy import ctx, http

from responses_relay.api import flows
from responses_relay.dialects.base import Outgoing
from responses_relay.exchange.exchange import Exchange
from responses_relay.proxy.compat import mitmweb
from responses_relay.views import socket_view

# In the metadata, so that it follows the report through Duplicate and Revert.
_KEY = "relay_view"
_SAVERS = ("save_stream_file", "hardump")  # They are to get each message as it came.


@dataclass(frozen=True)
class Sent:
    """Not in the metadata, which `-w` saves: a translation may hold a key from relay_chat_body."""

    client: http.Request
    upstream: http.Request | None
    """What stands in the flow until the reply's head comes."""
    translated: Outgoing | None


SENT = flows.Slot[Sent]("sent")


def sending(flow: http.HTTPFlow, client: http.Request, exchange: Exchange) -> None:
    _note(flow, client, exchange, flow.request)


def reported(flow: http.HTTPFlow, exchange: Exchange) -> None:
    if not flows.has_ui():
        return
    if flow.websocket and not any(getattr(ctx.options, o, 0) for o in _SAVERS):
        socket_view.join_deltas(flow.websocket)
    _note(flow, flow.request, exchange, None)


def _note(
    flow: http.HTTPFlow, client: http.Request, exchange: Exchange, upstream: http.Request | None
) -> None:
    translated = exchange.dialects.outgoing if exchange.dialects else None
    SENT.set(flow, Sent(client, upstream, translated))
    flow.metadata[_KEY] = {
        "request": _checksum(client),
        "response": _checksum(flow.response),
        "cache_key": exchange.config.cache_key,
    }
    mitmweb.redraw(flow)


def loaded(flow: http.HTTPFlow) -> None:
    """A flow from a file is taken to be what its report describes."""
    sums = {"request": _checksum(flow.request), "response": _checksum(flow.response)}
    flow.metadata.setdefault(_KEY, sums)


def facts_of(flow: http.HTTPFlow) -> dict[str, Any]:
    return {**flow.metadata.get(_KEY, {}), **flow.metadata.get("relay", {})}


def edited(flow: http.HTTPFlow, message: http.Message) -> bool:
    """Whether the body is no longer the one that the flow's report describes."""
    noted = flow.metadata.get(_KEY, {})
    then = noted.get("request" if isinstance(message, http.Request) else "response")
    return then is not None and then != _checksum(message)


def _checksum(message: http.Message | None) -> int | None:
    return zlib.crc32(message.raw_content or b"") if message else None

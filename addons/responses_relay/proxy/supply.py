"""The one way in for a reply that has no HTTP upstream. It then goes on as if it had one."""

import time
from collections.abc import Callable
from functools import partial

from mitmproxy import http
from mitmproxy.net.http import status_codes

from responses_relay.api import flows
from responses_relay.api.events import Lost
from responses_relay.exchange.sources import (
    BrokenOff,
    ReplyEnd,
    ReplyHead,
    ScriptedReply,
    Source,
)
from responses_relay.proxy.compat import master
from responses_relay.proxy.compat.channel import CHANNEL, ReadFrom, StreamPart


def read_from(flow: http.HTTPFlow, source: Source, lost: Callable[[], None] | None = None) -> None:
    """`lost` is called if the source's socket closes before the upstream has begun the turn."""
    channel = CHANNEL.get(flow)
    assert channel
    channel.commands.append(ReadFrom(partial(_next_parts, flow, source, lost)))


def replay(flow: http.HTTPFlow, recorded: http.Response) -> None:
    flows.REPLAYED.set(flow, True)
    channel = CHANNEL.get(flow)
    if channel is None or channel.excess or flow.request.stream:
        flow.response = recorded
        return
    head = ReplyHead(recorded.status_code, recorded.headers)
    read_from(flow, ScriptedReply([head, recorded.raw_content or b"", ReplyEnd()]))


async def _next_parts(
    flow: http.HTTPFlow, source: Source, lost: Callable[[], None] | None
) -> list[StreamPart]:
    await master.drain(flow)
    parts: list[StreamPart] = []
    for part in await source.next_parts():
        match part:
            case bytes():
                parts.append(part)
            case ReplyHead():
                parts.append(_response(part))
            case ReplyEnd():
                parts.append(None)
            case BrokenOff(message):
                parts.append(message)
            case Lost() if lost:
                lost()
    return parts


def _response(head: ReplyHead) -> http.Response:
    headers = head.headers
    if not isinstance(headers, http.Headers):
        headers = http.Headers((name.encode(), value.encode()) for name, value in headers.items())
    reason = status_codes.RESPONSES.get(head.status, "").encode()
    return http.Response(b"HTTP/1.1", head.status, reason, headers, None, None, time.time(), None)

"""The one way in for a reply that has no HTTP upstream. It then goes on as if it had one."""

import time
from collections.abc import Callable
from functools import partial

from mitmproxy import http
from mitmproxy.net.http import status_codes

from responses_relay import flows
from responses_relay.api.events import Lost, says_sse
from responses_relay.exchange.sources import (
    BrokenOff,
    ReplyEnd,
    ReplyHead,
    ReplyScript,
    ScriptedReply,
    Source,
    WaitOver,
)
from responses_relay.proxy.compat.channel import CHANNEL, ReadFrom, StreamPart
from responses_relay.replay import reply_script

_SCRIPTED = flows.Slot[ScriptedReply]("scripted")


def read_from(
    flow: http.HTTPFlow, source: Source, no_reply: Callable[[], None] | None = None
) -> None:
    """`no_reply` is called if the source ends with none: its socket is lost, or its wait over."""
    channel = CHANNEL.get(flow)
    assert channel
    channel.commands.append(ReadFrom(partial(_next_parts, flow, source, no_reply)))


def replay(flow: http.HTTPFlow, recorded: ReplyScript) -> None:
    flows.REPLAYED.set(flow, True)
    serve(flow, recorded)


def serve(flow: http.HTTPFlow, script: ReplyScript) -> None:
    """Where the relay's stream cannot play the script, the client gets its bytes at once."""
    channel = CHANNEL.get(flow)
    if channel is None or channel.excess or flow.request.stream:
        flow.response = _response(reply_script.head_of(script))
        flows.set_body(flow.response, reply_script.body_of(script))
        return
    reply = ScriptedReply.for_client(script)
    _SCRIPTED.set(flow, reply)
    read_from(flow, reply)


def breaks_off(flow: http.HTTPFlow) -> bool:
    reply = _SCRIPTED.get(flow)
    return reply is not None and reply.breaks_off


def give_up(flow: http.HTTPFlow) -> None:
    """The flow has ended, so a reply that is stalling need not go on."""
    reply = _SCRIPTED.get(flow)
    if reply:
        reply.give_up()
        _SCRIPTED.set(flow, None)


async def _next_parts(
    flow: http.HTTPFlow, source: Source, no_reply: Callable[[], None] | None
) -> list[StreamPart]:
    parts: list[StreamPart] = []
    for part in await source.next_parts():
        match part:
            case bytes():
                parts.append(part)
            case ReplyHead():
                head = _response(part)
                if says_sse(head.headers):
                    flows.frame(head, flow.request)
                parts.append(head)
            case ReplyEnd():
                parts.append(None)
            case BrokenOff(message):
                parts.append(message)
            case Lost() | WaitOver() if no_reply:
                no_reply()
    return parts


def _response(head: ReplyHead) -> http.Response:
    headers = head.headers
    if not isinstance(headers, http.Headers):
        headers = http.Headers((name.encode(), value.encode()) for name, value in headers.items())
    reason = status_codes.RESPONSES.get(head.status, "").encode()
    return http.Response(b"HTTP/1.1", head.status, reason, headers, None, None, time.time(), None)

"""Asking a player as a client would, without a proxy."""

import asyncio

from mitmproxy import http

from responses_relay.replay import reply_script


def as_response(reply):
    """A script as the response that it adds up to. An error or a miss stays as it is."""
    if not isinstance(reply, list):
        return reply
    head = reply_script.head_of(reply)
    return http.Response.make(head.status, reply_script.body_of(reply), head.headers)


def played(player, request):
    return as_response(asyncio.run(player.reply_to(request, request.content)))

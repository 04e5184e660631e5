"""HTTP messages that the relay writes anew: for another server, translated, or redirected."""

import copy
from collections.abc import Callable

from mitmproxy import http
from mitmproxy.proxy.mode_specs import ReverseMode

from responses_relay import flows
from responses_relay.config.values import Config
from responses_relay.dialects.base import Outgoing, Reply
from responses_relay.storage import policy


def to_another_server(client: http.Request, outgoing: Outgoing) -> http.Request:
    """A translated request for a server other than the upstream.

    No header of the client's goes on but its bearer token, so no other credential can.
    """
    request = http.Request.make("POST", outgoing.target, outgoing.body)
    request.headers.update({"content-type": outgoing.content_type, "accept": "application/json"})
    token = client.headers.get("authorization", "")
    if token.lower().startswith("bearer "):
        request.headers["authorization"] = token
    request.host_header = flows.authority(request.scheme, request.host, request.port)
    if not (client.is_http11 or client.is_http10):
        # mitmproxy then closes an HTTP/1 connection that it will not use again.
        request.http_version = client.http_version
        request.authority = request.headers.pop("host")
    return request


def translated_reply(original: http.Response, reply: Reply) -> http.Response:
    content_type = reply.content_type or "application/json"
    if reply.streamed:
        content_type = "text/event-stream"
    made = http.Response.make(reply.status, reply.body or b"", {"content-type": content_type})
    for name, value in original.headers.items(multi=True):
        if name.lower().startswith(("retry-after", "x-")):
            made.headers.add(name, value)
    return made


def keep_redirect_here(flow: http.HTTPFlow, config_for: Callable[[http.HTTPFlow], Config]) -> None:
    """Point a redirect to where the store policy still holds, or else refuse it.

    A client follows a redirect with its own `store`, which must meet the same policy again.
    """
    response = flow.response
    store = config_for(flow).store
    if not (response and "location" in response.headers and store.fails_closed):
        return

    def holds_at(url: str) -> bool:
        there = copy.copy(flow)
        there.request = flows.twin(flow.request)
        there.request.url = url
        return config_for(there).store.fails_closed

    reverse = isinstance(flow.client_conn.proxy_mode, ReverseMode)
    location = policy.redirect(flow.request.url, response.headers["location"], reverse, holds_at)
    if location is None:
        flow.response = flows.error_response(policy.redirect_refused(store))
    else:
        response.headers["location"] = location

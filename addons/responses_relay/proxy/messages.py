"""The HTTP messages that a driver makes: for the upstream, and for the client."""

import copy
from collections.abc import Callable

from mitmproxy import http
from mitmproxy.proxy.mode_specs import ReverseMode

from responses_relay.api import flows
from responses_relay.api.config import Policy, Transport
from responses_relay.api.errors import ApiError
from responses_relay.dialects.base import Outgoing, Reply
from responses_relay.exchange.commands import Send
from responses_relay.exchange.exchange import Exchange
from responses_relay.exchange.stream import LateError, Stream
from responses_relay.storage import policy


def upstream_request(client: http.Request, send: Send, exchange: Exchange) -> http.Request:
    if not client.raw_content:  # There is no body, or mitmproxy has streamed it already.
        return client
    translated = send.translated
    if translated and not translated.target.startswith("/"):
        return _to_another_server(client, translated)
    request = flows.twin(client)
    if translated:
        request.path, request.headers["content-type"] = translated.target, translated.content_type
    if translated or exchange.transport is Transport.BRIDGE:
        request.headers.pop("content-encoding", None)
    if send.body is not client.raw_content:
        flows.set_body(request, send.body)
    if exchange.streamed:  # Compression makes some servers hold events back.
        request.headers["accept-encoding"] = "identity"
    return request


def _to_another_server(client: http.Request, outgoing: Outgoing) -> http.Request:
    """No header of the client's goes on but its bearer token, so no other credential can."""
    request = http.Request.make("POST", outgoing.target, outgoing.body)
    request.headers.update({"content-type": outgoing.content_type, "accept": "application/json"})
    if (token := client.headers.get("authorization", "")).lower().startswith("bearer "):
        request.headers["authorization"] = token
    request.host_header = flows.authority(request.scheme, request.host, request.port)
    if not (client.is_http11 or client.is_http10):
        # mitmproxy then closes an HTTP/1 connection that it will not use again.
        request.http_version = client.http_version
        request.authority = request.headers.pop("host")
    return request


def stream_for(
    response: http.Response, exchange: Exchange, continues: bool
) -> Stream | LateError | None:
    """What reads this reply as it arrives, if anything does. Its headers are made to fit."""
    coding = flows.content_coding(response)
    if not flows.is_stream(response, exchange.streamed):
        return LateError(exchange, response.status_code, coding) if continues else None
    translator = exchange.dialects.stream() if exchange.dialects else None
    if exchange.dialects and not translator:
        return None
    stream = Stream(exchange, coding, translator, continues)
    if not stream.as_is:
        response.headers.pop("content-length", None)
    if translator:
        response.headers.pop("content-encoding", None)
        response.headers["content-type"] = "text/event-stream; charset=utf-8"
    return stream


def frame(response: http.Response, request: http.Request) -> None:
    """Without framing, an HTTP/1 client could not tell a cut stream from its end."""
    if request.is_http11 and "content-length" not in response.headers:
        response.headers.setdefault("transfer-encoding", "chunked")
        if response.is_http10:
            response.http_version = "HTTP/1.1"


def translated_reply(response: http.Response, exchange: Exchange) -> http.Response:
    if not exchange.dialects:
        return response
    body = flows.body_of(response, exchange.config.max_request).data
    given = Reply(response.status_code, body, flows.says_sse(response))
    if (reply := exchange.dialects.reply(given)) is given:
        return response
    kind = "text/event-stream" if reply.streamed else "application/json"
    made = http.Response.make(reply.status, reply.body or b"", {"content-type": kind})
    for name, value in response.headers.items(multi=True):
        if name.lower().startswith(("retry-after", "x-")):
            made.headers.add(name, value)
    return made


def no_reply(exchange: Exchange, request: http.Request, problem: str) -> http.Response | None:
    """A dialect's answer, in place of mitmproxy's error page."""
    if not (error := exchange.dialects and exchange.dialects.no_reply(problem)):
        return None
    response = flows.error_response(error)
    if request.is_http11:  # mitmproxy would not try that server again for this connection.
        response.headers["connection"] = "close"
    return response


def too_large() -> http.Response:
    message = "The upstream's reply is over relay_max_request, so it cannot be translated."
    return flows.error_response(ApiError(502, message, "bad_gateway", "api_error"))


def keep_redirect_here(flow: http.HTTPFlow, store_for: Callable[[http.HTTPFlow], Policy]) -> None:
    """A client follows a redirect with its own `store`, which must meet the same policy again."""
    response = flow.response
    if not (
        response and "location" in response.headers and (store := store_for(flow)).fails_closed
    ):
        return

    def holds_at(url: str) -> bool:
        there = copy.copy(flow)
        there.request = flows.twin(flow.request)
        there.request.url = url
        return store_for(there).fails_closed

    reverse = isinstance(flow.client_conn.proxy_mode, ReverseMode)
    location = policy.redirect(flow.request.url, response.headers["location"], reverse, holds_at)
    if location is None:
        flow.response = flows.error_response(policy.redirect_refused(store))
    else:
        response.headers["location"] = location

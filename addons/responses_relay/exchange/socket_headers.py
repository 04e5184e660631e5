"""An HTTP request as a message on a socket, whose own headers were sent only once.

Every header's name here is in lower case.
"""

import re
from collections.abc import Collection
from functools import lru_cache

from responses_relay.api import jsontext
from responses_relay.api.credentials import Headers
from responses_relay.api.request import Request

# The headers that change from turn to turn, under the names that Codex's backend looks for in
# `client_metadata`.
_CARRIED = {
    "x-codex-turn-state": "x-codex-turn-state",
    "x-codex-turn-metadata": "x-codex-turn-metadata",
    "x-codex-window-id": "x-codex-window-id",
    "traceparent": "ws_request_header_traceparent",
    "tracestate": "ws_request_header_tracestate",
    "x-openai-internal-codex-responses-lite": (
        "ws_request_header_x_openai_internal_codex_responses_lite"
    ),
}
ABOUT_THIS_HOP = re.compile(
    r"accept|accept-encoding|connection|content-(encoding|length|type)|expect|host|keep-alive|te"
    r"|trailer|transfer-encoding|upgrade|(proxy|sec-websocket)-.*"
)
"""The headers that describe an HTTP connection or its framing, which a socket replaces."""
_ABOUT_ONE_REQUEST = re.compile(r"idempoten|^content-")
_TRACING_AND_RETRIES = re.compile(
    r"traceparent|tracestate|baggage|b3|x-b3-.*|x-datadog-.*|sentry-trace|uber-trace-id|newrelic"
    r"|x-amzn-trace-id|x-cloud-trace-context|langsmith-trace|x-stainless-retry-count"
)


def as_message(headers: Headers, request: Request) -> dict[str, bytes | None]:
    """The changes to the request's JSON."""
    changes: dict[str, bytes | None] = dict.fromkeys(("stream", "background", "stream_id"))
    changes["type"] = b'"response.create"'
    carried = {_CARRIED[name]: jsontext.dumps(value) for name, value in _in_body(headers, request)}
    if carried:
        given = request.fields.get("client_metadata", {})
        raw = request.document.raw("client_metadata") if given else None
        added = {name: value for name, value in carried.items() if name not in given}
        changes["client_metadata"] = jsontext.scan(raw or b"{}").edit(added)
    return changes


def _in_body(headers: Headers, request: Request) -> Headers:
    """The headers that travel in `client_metadata`."""
    carried = [header for header in headers if header[0] in _CARRIED]
    # Tracing headers are common, and another server may refuse the field.
    from_codex = "client_metadata" in request.fields or any("x-codex" in h[0] for h in carried)
    has_room = isinstance(request.fields.get("client_metadata", {}), dict)
    return carried if from_codex and has_room else []


def for_upgrade(headers: Headers, request: Request) -> Headers | None:
    """The headers that a socket must have been opened with, to carry this request.

    None if no socket can, since a header such as `Idempotency-Key` is about one request alone.
    """
    in_body = _in_body(headers, request)
    needed = []
    for name, value in headers:
        if _is_incidental(name):
            continue
        if _ABOUT_ONE_REQUEST.search(name):
            return None
        if name == "cookie":
            needed += [(name, cookie.strip()) for cookie in value.split(";")]
        elif (name, value) not in in_body:
            needed.append((name, value))
    return sorted(needed, key=lambda header: header[0])


@lru_cache(256)  # Every turn asks about the same few names.
def _is_incidental(name: str) -> bool:
    return bool(ABOUT_THIS_HOP.fullmatch(name) or _TRACING_AND_RETRIES.fullmatch(name))


def differing(opened_with: Headers, needed: Headers, cookies_set: Collection[str]) -> list[str]:
    """The names of the headers that a socket lacks, or has with other values.

    `cookies_set` names the cookies that the upstream set as it opened the socket. It knows those.
    """
    return sorted(
        {
            name
            for name, value in set(opened_with) ^ set(needed)
            if name != "cookie" or value.partition("=")[0] not in cookies_set
        }
    )

"""A copy of a flow with its credentials replaced, wherever in it they stand."""

import hmac
import secrets
from typing import Any

from mitmproxy import http

from responses_relay.core import credentials
from responses_relay.proxy import flows

# Placeholders keep callers apart. With a key of this process's own, they cannot be guessed back.
_KEY = secrets.token_bytes(32)


def _placeholder(secret: str) -> str:
    return "redacted-" + hmac.digest(_KEY, _bytes(secret), "sha256")[:8].hex()


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def scrubbed(flow: http.HTTPFlow, limit: int) -> http.HTTPFlow:
    state = flow.get_state()
    state["backup"] = None
    state["metadata"] = {"relay": flow.metadata["relay"]} if "relay" in flow.metadata else {}
    copy = _from_state(state)
    messages = _messages(copy)
    headers = [pair for m in messages for f in _fields(m) for pair in flows.header_pairs(f)]
    found = {s: _placeholder(s) for s in credentials.secrets(copy.request.path, headers)}
    copy.request.path = credentials.replace_in_target(copy.request.path, _placeholder)
    for message in messages:
        for fields in _fields(message):
            fields.fields = tuple(
                (_bytes(name), _bytes(credentials.replace_in_header(name, value, _placeholder)))
                for name, value in flows.header_pairs(fields)
            )
        if flows.content_coding(message):  # What cannot be decoded cannot be searched, so it goes.
            message.raw_content = flows.body_of(message, limit).data
            del message.headers["content-encoding"]

    copy = _from_state(_replaced(copy.get_state(), found))
    for message in _messages(copy):
        if message.raw_content is not None and "content-length" in message.headers:
            flows.set_body(message, message.raw_content)
    return copy


def _from_state(state: Any) -> http.HTTPFlow:
    flow = http.HTTPFlow.from_state(state)
    assert isinstance(flow, http.HTTPFlow)
    return flow


def _messages(flow: http.HTTPFlow) -> list[http.Message]:
    return [flow.request, flow.response] if flow.response else [flow.request]


def _fields(message: http.Message) -> list[http.Headers]:
    return [message.headers, message.trailers] if message.trailers else [message.headers]


def _replaced(value: Any, found: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _replaced(member, found) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_replaced(element, found) for element in value)
    for secret, placeholder in found.items():
        if isinstance(value, str):
            value = value.replace(secret, placeholder)
        elif isinstance(value, bytes):
            value = value.replace(_bytes(secret), placeholder.encode())
    return value

"""A copy of a flow with its credentials replaced, wherever in it they stand."""

import hmac
import secrets
from collections.abc import Callable
from typing import Any

from mitmproxy import http

from responses_relay.api import credentials, flows
from responses_relay.api.credentials import HeaderNames
from responses_relay.api.outcome import Result

type BodyEdit = Callable[[bytes], bytes]

# Placeholders keep callers apart. With a key of this process's own, they cannot be guessed back.
_KEY = secrets.token_bytes(32)


def _placeholder(secret: str) -> str:
    return "redacted-" + hmac.digest(_KEY, ascii(secret).encode(), "sha256")[:8].hex()


def scrubbed(state: Any, limit: int, more: HeaderNames) -> http.HTTPFlow:
    """`state` is a flow's `get_state()`, which this uses up. It may run in any thread."""
    facts = state["metadata"].get("relay", {})
    metadata = {}
    if facts:
        metadata["relay"] = facts
    flow = _from_state(state | {"backup": None, "metadata": metadata})
    noted: set[str] = set()

    def replace(secret: str) -> str:
        noted.add(secret)
        return _placeholder(secret)

    flow.request.path = credentials.replace_in_target(flow.request.path, replace)
    for message in _messages(flow):
        for fields in filter(None, (message.headers, message.trailers)):
            fields.fields = tuple(
                (_bytes(name), _bytes(credentials.replace_in_header(name, value, replace, more)))
                for name, value in flows.header_pairs(fields)
            )
        if flows.content_coding(message):  # What cannot be decoded cannot be searched, so it goes.
            message.raw_content = flows.body_of(message, limit).data
            del message.headers["content-encoding"]
    _edit_bodies(flow, lambda data: credentials.replace_in_body(data, replace))

    found = credentials.spellings(noted)
    failed = facts.get("outcome") == Result.FAILED
    if failed or (flow.response and flow.response.status_code >= 400):
        # An error may quote any key. Elsewhere, one that is a word is part of the conversation.
        _edit_bodies(flow, _replacing(found), from_client=False)
    edit = _replacing([secret for secret in found if not credentials.is_word(secret)])
    flow = _from_state(_edited(flow.get_state(), edit))
    for message in _messages(flow):
        if message.raw_content is not None and "content-length" in message.headers:
            flows.set_body(message, message.raw_content)
    return flow


def _replacing(found: list[str]) -> BodyEdit:
    return lambda data: credentials.replace_in_text(data, found, _placeholder)


def _edit_bodies(flow: http.HTTPFlow, edit: BodyEdit, from_client: bool = True) -> None:
    for message in _messages(flow):
        if message.raw_content and (from_client or message is flow.response):
            message.raw_content = edit(message.raw_content)
    if flow.websocket is None:
        return
    for frame in flow.websocket.messages:
        if from_client or not frame.from_client:
            frame.content = edit(frame.content)


def _edited(value: Any, edit: BodyEdit) -> Any:
    if isinstance(value, dict):
        return {key: _edited(member, edit) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_edited(element, edit) for element in value)
    if isinstance(value, str):
        return edit(_bytes(value)).decode(errors="surrogateescape")
    if isinstance(value, bytes):
        return edit(value)
    return value


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _from_state(state: Any) -> http.HTTPFlow:
    flow = http.HTTPFlow.from_state(state)
    assert isinstance(flow, http.HTTPFlow)
    return flow


def _messages(flow: http.HTTPFlow) -> list[http.Message]:
    if flow.response is None:
        return [flow.request]
    return [flow.request, flow.response]

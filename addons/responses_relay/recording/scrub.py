"""A copy of a flow with its credentials and other secrets replaced, wherever in it they stand."""

import hmac
import re
import secrets
from collections.abc import Callable
from functools import partial
from typing import Any

from mitmproxy import http

from responses_relay import flows
from responses_relay.api import credentials, text_secrets
from responses_relay.api.credentials import PLACEHOLDER, HeaderNames
from responses_relay.api.outcome import Result
from responses_relay.api.text_secrets import KnownSecrets
from responses_relay.recording.split_secrets import SplitSecrets
from responses_relay.recording.streamed_texts import EventBody, TextEdit
from responses_relay.support.search import replaced, search

type BodyEdit = Callable[[bytes], bytes]

# Placeholders keep callers apart. With a key of this process's own, they cannot be guessed back.
_KEY = secrets.token_bytes(32)
# An error's words in a reply that began well: a member of an event, or a line that is not JSON.
_ERROR_TEXT = re.compile(
    rb'"(?:message|detail|error)"\s{0,64}:\s{0,64}"(?:[^"\\]|\\.){0,4000}+'
    rb"|^(?:data|error): ?+[^{\n][^\n]{0,4000}+",
    re.MULTILINE,
)
_ESCAPE = re.compile(r"\\+[nr]?|\s")
# Each secret that is looked for by its value costs a search of the whole flow.
_MOST_QUOTED = 100
_NO_SECRETS = KnownSecrets()


def _placeholder(secret: str) -> str:
    if PLACEHOLDER.fullmatch(secret):  # The flow is from a recording.
        return secret
    return "redacted-" + hmac.digest(_KEY, ascii(secret).encode(), "sha256")[:8].hex()


def _shape_placeholder(secret: str) -> str:
    """A key of several lines gets the same one, however its line breaks are escaped."""
    return _placeholder(_ESCAPE.sub("", secret))


def scrubbed(
    state: Any, limit: int, more: HeaderNames, known: KnownSecrets = _NO_SECRETS
) -> http.HTTPFlow:
    """A flow with no secrets, from its `get_state()`, which this uses up. Any thread may call."""
    facts = state["metadata"].get("relay", {})
    metadata = {}
    if facts:
        metadata["relay"] = facts
    flow = _from_state(state | {"backup": None, "metadata": metadata})
    noted = list(known.values)

    def replace(secret: str) -> str:
        noted.append(secret)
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
    _edit_bodies(flow, lambda data: credentials.replace_in_form(data, replace))

    # Every spelling gets the same placeholder, so that deltas still add up to the whole text.
    spelt = credentials.spelt_credentials([*noted, *_quotable(flow)])
    placeholders = {spelling: _placeholder(secret) for spelling, secret in spelt.items()}
    words = {text: new for text, new in placeholders.items() if credentials.is_word(text)}
    keys = {text: new for text, new in placeholders.items() if text not in words}
    keys |= _replace_split(flow, SplitSecrets(keys, partial(_shape_edits, known)))
    # An error may quote any credential. Elsewhere, one that is a word is part of the conversation.
    if flow.response and flow.response.status_code >= 400:
        _edit_bodies(flow, _replacing(placeholders), from_client=False)
    elif words and facts.get("outcome") == Result.FAILED:
        _edit_bodies(flow, _in_errors(_replacing(placeholders)), from_client=False)
    edit = _replacing(keys)
    flow = _from_state(_edited(flow.get_state(), lambda data: _without_shapes(known, edit(data))))
    for message in _messages(flow):
        if message.raw_content is not None and "content-length" in message.headers:
            flows.set_body(message, message.raw_content)
    return flow


def _quotable(flow: http.HTTPFlow) -> list[str]:
    """Secrets that a request shows by their surroundings, and that a reply may quote bare."""
    sent = [flow.request.raw_content or b""]
    if flow.websocket:
        sent += [message.content for message in flow.websocket.messages if message.from_client]
    found = (data[start:end] for data in sent for start, end in text_secrets.spans_in(data))
    distinct = dict.fromkeys(secret.decode(errors="replace") for secret in found)
    return [secret for secret in distinct if not _ESCAPE.search(secret)][:_MOST_QUOTED]


def _shape_edits(known: KnownSecrets, text: str) -> list[TextEdit]:
    spans = text_secrets.spans_in(text, known.stand_ins)
    return [(start, end, _shape_placeholder(text[start:end])) for start, end in spans]


def _without_shapes(known: KnownSecrets, data: bytes) -> bytes:
    edits = (
        (start, end, _shape_placeholder(data[start:end].decode(errors="replace")).encode())
        for start, end in text_secrets.spans_in(data, known.stand_ins)
    )
    return replaced(data, edits)


def _replace_split(flow: http.HTTPFlow, split: SplitSecrets) -> dict[str, str]:
    """Returns the beginnings of credentials that are still to be replaced where they are whole."""
    if flow.response and flow.response.raw_content:
        body = EventBody(flow.response.raw_content)
        flow.response.raw_content = body.with_events(split.replaced_in(body.events))
    if flow.websocket:
        messages = flow.websocket.messages
        events = {index: m.content for index, m in enumerate(messages) if not m.from_client}
        for index, data in split.replaced_in(events).items():
            messages[index].content = data
    return split.beginnings


def _replacing(placeholders: dict[str, str]) -> BodyEdit:
    return lambda data: credentials.replace_in_text(data, placeholders, placeholders.__getitem__)


def _in_errors(edit: BodyEdit) -> BodyEdit:
    def in_errors(data: bytes) -> bytes:
        errors = search(_ERROR_TEXT, data, longest=8200)
        return replaced(data, ((*error.span(), edit(error[0])) for error in errors))

    return in_errors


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

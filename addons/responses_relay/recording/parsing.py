"""Parsing a request to any endpoint: its route, and its body as fields, whatever its form."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from email.message import Message
from email.parser import HeaderParser
from email.utils import collapse_rfc2231_value
from typing import Any
from urllib.parse import parse_qsl, urlencode

from mitmproxy import http

from responses_relay import flows
from responses_relay.api import credentials, endpoints, jsontext, text_secrets
from responses_relay.api.caller import FETCHING
from responses_relay.api.credentials import CREDENTIAL, PLACEHOLDER
from responses_relay.api.jsontext import Object
from responses_relay.recording.parsed_request import ParsedRequest
from responses_relay.support.search import replaced

type LoadObject = Callable[[bytes], Object | None]
type _FormField = tuple[str, Any]

# These say which server or client is speaking, not what it asks.
_ADDRESSING = ("api-version", "beta", "client_version")
# Far more than an upload needs. A form with more parts is compared as one text.
_MOST_PARTS = 1000
_LONGEST_HEAD = 16 * 1024


def parse_request(
    request: http.Request, data: bytes, load: LoadObject = jsontext.load_object
) -> ParsedRequest:
    """Parse a request whose decoded body is `data`. The host is left out, as it may change."""
    caller = flows.caller_of(request)
    known = flows.known_secrets()
    secrets = [*caller.secrets, *known.spellings, *credentials.sound_alikes(caller.headers)]
    secrets.sort(key=len, reverse=True)
    body = load(data) if data else {}
    if body is None:
        content_type = request.headers.get("content-type", "")
        body = _fields_in(content_type, _without_credentials(data, secrets))
    route = _route(request.method, request.path)
    return ParsedRequest(route, body, secrets, caller.conversation, stand_ins=known.stand_ins)


def parse_message(
    upgrade: http.Request, data: bytes, load: LoadObject = jsontext.load_object
) -> ParsedRequest:
    """Parse a socket's `response.create` as the request that it would have been over HTTP."""
    parsed = parse_request(upgrade, data, load)
    route = f"POST {endpoints.bare_path(upgrade.path)}"
    return replace(parsed, route=route, body=parsed.body | {"stream": True})


def _route(method: str, target: str) -> str:
    route = f"{method} {endpoints.bare_path(target)}"
    query = [pair for pair in _pairs(target.partition("?")[2]) if _counts(method, target, *pair)]
    if not query:
        return route
    # The values of a repeated name keep their order, which a server may go by.
    query.sort(key=lambda pair: pair[0])
    return f"{route}?{urlencode(query, safe='/:,[]', errors='surrogateescape')}"


def _pairs(query: str) -> list[tuple[str, str]]:
    return parse_qsl(query, keep_blank_values=True, errors="surrogateescape")


def _counts(method: str, target: str, name: str, value: str) -> bool:
    if (name, value) == ("stream", "false"):
        return False
    if _is_about_responses(target):
        return method == "GET" and name in FETCHING
    return not credentials.holds_credential(name) and name not in _ADDRESSING


def _is_about_responses(target: str) -> bool:
    """Whether it is an endpoint to which a provider's configuration may add any query."""
    if endpoints.api_at(target) in ParsedRequest.MODEL_APIS or endpoints.stored_response_at(target):
        return True
    return endpoints.bare_path(target).endswith("/models")


def _without_credentials(data: bytes, secrets: Sequence[str]) -> bytes:
    """The body with its credentials masked, so that a live one reads as its recorded copy does."""
    found = list(secrets)

    def mask(secret: str) -> str:
        found.append(secret)
        return CREDENTIAL

    data = credentials.replace_in_form(credentials.replace_in_body(data, mask), mask)
    data = replaced(data, ((*span, CREDENTIAL.encode()) for span in text_secrets.spans_in(data)))
    placeholders = PLACEHOLDER.findall(data.decode("latin-1"))
    keys = [text for text in credentials.spellings(found) if not credentials.is_word(text)]
    return credentials.replace_in_text(data, [*keys, *set(placeholders)], lambda _: CREDENTIAL)


def _fields_in(content_type: str, data: bytes) -> Object:
    head = Message()
    head["content-type"] = content_type
    boundary = head.get_boundary()
    if boundary:
        return _multipart(data, boundary.encode(errors="surrogateescape"))
    if head.get_content_type() == "application/x-www-form-urlencoded":
        return _by_name(_pairs(data.decode(errors="surrogateescape")))
    return {"body": content_of(data)}


def _multipart(data: bytes, boundary: bytes) -> Object:
    """A form's fields. mitmproxy's reader would drop a file's name, and its line breaks."""
    parts = (b"\r\n" + data).split(b"\r\n--" + boundary, _MOST_PARTS + 1)
    fields = [_field(part) for part in parts[1:-1]]
    is_whole = parts[-1].rstrip() == b"--"
    if not is_whole or None in fields:
        return {"body": content_of(data.replace(boundary, b"<boundary>"))}
    return _by_name(filter(None, fields))


def _field(part: bytes) -> _FormField | None:
    """A part's name and value, without a file's media type, which machines guess differently."""
    lines, gap, content = part.partition(b"\r\n\r\n")
    if not gap or len(lines) > _LONGEST_HEAD:
        return None
    head = HeaderParser().parsestr(lines.lstrip().decode(errors="backslashreplace"))
    name = collapse_rfc2231_value(head.get_param("name", "", "content-disposition"))
    filename = head.get_filename()
    if filename is None:
        return name, content_of(content)
    return name, {"filename": filename, "content": content_of(content)}


def content_of(data: bytes) -> str:
    """A file's text, or words that tell it from any other file."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return f"({len(data)} bytes, SHA-256 {hashlib.sha256(data).hexdigest()})"


def _by_name(fields: Iterable[_FormField]) -> Object:
    """The fields as an object, in which a name that is repeated has a list."""
    values: dict[str, list[Any]] = defaultdict(list)
    for name, value in fields:
        values[name].append(value)
    single = {name: listed[0] for name, listed in values.items() if len(listed) == 1}
    return {**values, **single}

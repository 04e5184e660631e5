"""Reading a HAR or a cassette entry by entry, so that a damaged one costs only itself."""

import base64
import json
import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from mitmproxy import http
from mitmproxy.io.har import request_to_flow

from responses_relay import flows
from responses_relay.api.coding import Body, coding_of
from responses_relay.api.jsontext import Object, integer_at, list_at, object_at, string_at
from responses_relay.recording import cassette, limits
from responses_relay.support.text import counted, inert

logger = logging.getLogger(__name__)

_HEX = re.compile(r"(?:[0-9a-f]{2})*+")
# Hex or base64, perhaps in a list: no model sends that, and no client asks it.
_STILL_ENCODED = re.compile(rb'[\w+/=\s\[\]",]{32,}')
_MOST_NAMED = 5


def flows_in(document: Any, name: str) -> Iterator[http.HTTPFlow]:
    """The flows of a HAR or a cassette. Raises `ValueError` if it is neither, and `OverLimit`."""
    problems = []
    decoded = 0
    for number, entry in enumerate(_entries_in(document), 1):
        url = string_at(object_at(entry, "request"), "url")
        if url and not url.lower().startswith(("http", "ws")):  # Such as `data:`, never sent.
            continue
        try:
            flow = _flow_of(entry)
        # For a damaged entry, mitmproxy raises whatever its constructors do.
        except Exception:
            problems.append(f"entry {number} cannot be read, and is left out")
            continue
        for side, message in (("request", flow.request), ("response", flow.response)):
            assert message
            try:
                decoded += _decode_body(flow, message, entry[side])
            except (ValueError, LookupError, TypeError):
                message.raw_content = None
                problems.append(f"the body of the {side} in entry {number} cannot be decoded")
            limits.check_size(decoded, limits.LARGEST_BODIES, "the sum of its decoded bodies")
        yield flow
    if problems[_MOST_NAMED:]:
        problems[_MOST_NAMED:] = [counted(len(problems) - _MOST_NAMED, "more problem")]
    if problems:
        logger.warning(f"relay: in {inert(name)}, {'; '.join(problems)}.")


def _entries_in(document: Any) -> Iterable[Any]:
    if not isinstance(document, dict):
        raise ValueError("it is no object")
    is_cassette = "interactions" in document
    entries = document["interactions"] if is_cassette else object_at(document, "log").get("entries")
    if not isinstance(entries, list):
        raise ValueError("it has no entries")
    limits.check_count(len(entries), limits.MOST_ENTRIES, "it", "requests")
    return cassette.entries_of(entries) if is_cassette else entries


def _flow_of(entry: Object) -> http.HTTPFlow:
    """The entry's flow with no bodies, since mitmproxy would guess at their encoding."""
    request = entry["request"] | {"postData": {"text": ""}}
    request["url"] = re.sub("^ws", "http", request["url"])
    response = entry["response"] | {"content": {}}
    for message in (request, response):
        message.setdefault("httpVersion", "HTTP/1.1")
        message["headers"] = [
            pair for pair in _header_pairs(message) if pair[0].lower() != "content-encoding"
        ]
    return request_to_flow({"time": 0} | entry | {"request": request, "response": response})


def _header_pairs(message: Any) -> list[tuple[str, str]]:
    pairs = []
    for header in list_at(message, "headers"):
        if isinstance(header, dict):
            header = (header["name"], header["value"])
        pairs.append((str(header[0]), str(header[1])))
    return pairs


def _decode_body(flow: http.HTTPFlow, message: http.Message, written: Object) -> int:
    """Give a message of this flow the body that its entry has, and return the body's length."""
    headers = {name.lower(): value for name, value in _header_pairs(written)}
    content = object_at(written, "postData" if message is flow.request else "content")
    data = _body(content, headers)
    if flows.api_of(flow.request):
        _check_models_body(data, content)
    flows.set_body(message, data)
    return len(data)


def _check_models_body(data: bytes, content: Object) -> None:
    if not data and integer_at(content, "size"):
        raise ValueError("the body was left out")
    if data.startswith(b'["') or (_STILL_ENCODED.fullmatch(data) and b" " not in data):
        raise ValueError("the body is still encoded")


def _body(content: Object, headers: dict[str, str]) -> bytes:
    """The standard has a body decoded. Polly keeps a compressed one, as a list of its chunks."""
    text = content.get("text") or ""
    if not isinstance(text, str):
        raise TypeError("not text")
    coding = coding_of(headers.get("content-encoding", ""))
    is_base64 = content.get("encoding") == "base64"
    if text.startswith(('["1f8b', '["H4sI')):  # The header may have been redacted.
        coding = coding or "gzip"
    if text.startswith('["') and (coding or is_base64):
        with suppress(ValueError, TypeError):  # The server may really have sent a list.
            limits.check_json(text.encode(), "one of its bodies")
            chunks = [_chunk(chunk, is_base64) for chunk in json.loads(text)]
            return _decompressed(b"".join(chunks), coding)
    if is_base64 or content.get("_isBinary"):
        return _perhaps_compressed(_chunk(text, is_base64), coding, headers)
    if coding and text.startswith("\x1f"):  # These are gzip's own bytes, taken for text.
        return _decompressed(text.encode("latin-1"), coding)
    return _encoded(text, content.get("encoding"), headers)


def _chunk(text: str, is_base64: bool) -> bytes:
    if not is_base64 and _HEX.fullmatch(text):
        return bytes.fromhex(text)
    return base64.b64decode("".join(str.split(text)), validate=True)


def _decompressed(data: bytes, coding: str) -> bytes:
    if not coding:
        return data
    body = Body.read(data, coding, limits.LARGEST_INFLATED)
    if body.oversized:
        raise limits.too_large("one of its bodies, decompressed,", limits.LARGEST_INFLATED)
    if body.data is None:
        raise ValueError(body.problem)
    return body.data


def _perhaps_compressed(data: bytes, coding: str, headers: dict[str, str]) -> bytes:
    """Tools differ on whether a body in base64 is still compressed."""
    try:
        return _decompressed(data, coding)
    except ValueError:
        if re.search("json|text/", headers.get("content-type", "")):
            data.decode()
        return data


def _encoded(text: str, encoding: str | None, headers: dict[str, str]) -> bytes:
    """A HAR's text as bytes, in the charset that the entry names, or else in UTF-8."""
    if encoding:
        return text.encode(encoding)
    named = re.search(r"charset=\"?([\w-]+)", headers.get("content-type", ""))
    return text.encode(named[1] if named else "utf-8", errors="surrogateescape")

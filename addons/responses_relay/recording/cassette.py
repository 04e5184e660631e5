"""A cassette of vcrpy's, as the entries of a HAR.

vcrpy writes YAML or JSON. Its YAML may have Python's tags, so the values are built from the
parser's events: no tag is ever followed, and an alias counts as all that it stands for.
"""

import base64
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from ruamel import yaml

from responses_relay.api.jsontext import Object, list_at, object_at
from responses_relay.recording import limits

_INTERACTIONS = re.compile(rb"""^(?:\xef\xbb\xbf)?["']?interactions["']? *+:""", re.MULTILINE)
_DEEPEST = 100
_BINARY = ("tag:yaml.org,2002:binary", "tag:yaml.org,2002:python/bytes")
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_NUMBER = re.compile(r"-?(0|[1-9]\d{,30})(\.\d{1,30}(e[-+]\d{1,3})?)?", re.ASCII)
_GZIP = b"\x1f\x8b"


class BadCassette(Exception):
    """The message completes the sentence "FILE cannot be read, since …"."""


def is_yaml_cassette(head: bytes) -> bool:
    return _INTERACTIONS.search(head) is not None


def load_yaml(data: bytes) -> Any:
    """Raises `BadCassette` or `OverLimit`."""
    try:
        return _CassetteLoader(yaml.YAML(typ="safe").parse(data)).document()
    except yaml.error.MarkedYAMLError as error:
        line = error.problem_mark.line + 1
        raise BadCassette(f"line {line} is not YAML: {error.problem}") from None
    except yaml.reader.ReaderError:
        raise BadCassette("it is not UTF-8 text") from None


class _CassetteLoader:
    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        """Each anchor's value, with how many values and characters it stands for."""
        self._count = 0
        self._length = 0

    def document(self) -> Any:
        nodes = (event for event in self._events if isinstance(event, yaml.NodeEvent))
        return next((self._value(node, 0) for node in nodes), None)

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise _mistake(event, "has an alias with no anchor before it")
            value, count, length = self._anchors[event.anchor]
            self._add(count, length)
            return value
        if depth > _DEEPEST:
            raise _mistake(event, f"is nested more than {_DEEPEST} deep")
        count = self._count
        length = self._length
        self._add(1, len(getattr(event, "value", "")))
        value = self._built(event, depth)
        if event.anchor:
            self._anchors[event.anchor] = (value, self._count - count, self._length - length)
        return value

    def _built(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.ScalarEvent):
            return _scalar(event)
        members = []
        while not isinstance(member := next(self._events), yaml.CollectionEndEvent):
            members.append(self._value(member, depth + 1))
        if isinstance(event, yaml.SequenceStartEvent):
            return members
        return dict(zip(map(_text, members[::2]), members[1::2], strict=True))

    def _add(self, count: int, length: int) -> None:
        self._count += count
        self._length += length
        limits.check_count(self._count, limits.MOST_YAML_VALUES, "it")
        limits.check_size(self._length, limits.LARGEST_EXPORT, "what its aliases stand for")


def _scalar(event: Any) -> Any:
    text = event.value
    if event.tag in _BINARY:
        try:
            return base64.b64decode(text)
        except ValueError:
            raise _mistake(event, "has binary data that is not base64") from None
    if event.style or event.tag:
        return text
    if _NUMBER.fullmatch(text):
        return json.loads(text)
    return _WORDS.get(text, text)


def _mistake(event: Any, problem: str) -> BadCassette:
    return BadCassette(f"line {event.start_mark.line + 1} {problem}")


def _text(value: Any) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def entries_of(interactions: list[Any]) -> Iterator[Object]:
    """A HAR's entry for each interaction. It is empty for one that cannot be read."""
    moment = datetime.fromtimestamp(0, UTC)
    for interaction in interactions:
        entry = {}
        with suppress(ValueError, LookupError, TypeError):
            entry = _entry(object_at(interaction, "request"), object_at(interaction, "response"))
            # A cassette has no times but its replies' dates, and its own order must stand.
            moment = max(moment, _date_in(entry["response"]["headers"]) or moment)
            entry["startedDateTime"] = moment.isoformat()
        yield entry


def _entry(request: Object, response: Object) -> Object:
    if "status_code" in response:  # For httpx, vcrpy 4 and 5 had a layout of their own.
        status = response["status_code"]
        body = response["content"]
    else:
        status = object_at(response, "status")["code"]
        body = object_at(response, "body").get("string")
    return {
        "request": {"method": _text(request["method"]), "url": _text(request["uri"])}
        | _message(request, "postData", _request_body(request.get("body"))),
        "response": {"status": int(status)} | _message(response, "content", body),
    }


def _request_body(body: Any) -> Any:
    """vcrpy keeps what the client was given: also a file in memory, chunks, or a JSON value."""
    if not isinstance(body, dict | list):
        return body
    state = list_at(body, "state")
    if state and isinstance(state[0], bytes):
        return state[0]
    if isinstance(body, list) and all(isinstance(chunk, bytes) for chunk in body):
        return b"".join(body)
    return json.dumps(body)


def _message(message: Object, body_key: str, body: Any) -> Object:
    headers = [
        (name, _text(value))
        for name, values in object_at(message, "headers").items()
        for value in (values if isinstance(values, list) else [values])
    ]
    if not isinstance(body, bytes):
        return {"headers": headers, body_key: {"text": body, "encoding": "utf-8"}}
    names = {name.lower() for name, _ in headers}
    if body_key == "content" and body.startswith(_GZIP) and "content-encoding" not in names:
        # A project may filter out every header, and a model's reply is still gzip.
        types = [value for name, value in headers if name.lower() == "content-type"]
        if all("json" in value or "text/" in value for value in types):
            headers.append(("content-encoding", "gzip"))
    content = {"text": base64.b64encode(body).decode(), "encoding": "base64"}
    return {"headers": headers, body_key: content}


def _date_in(headers: list[tuple[str, str]]) -> datetime | None:
    for name, value in headers:
        if name.lower() == "date":
            with suppress(ValueError, OverflowError):
                return parsedate_to_datetime(value).replace(tzinfo=UTC)
    return None

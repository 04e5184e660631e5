"""Reading option values as people type them. Each parser raises `ValueError` with what it takes."""

import re
from collections.abc import Sequence
from urllib.parse import urlsplit

from responses_relay.api import jsontext
from responses_relay.api.config import Policy
from responses_relay.api.text import words

_SIZE = re.compile(r"(\d+(?:\.\d+)?)\s*(?:([kmgt])i?)?b?", re.ASCII)
_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)


def policy(text: str) -> Policy:
    try:
        return Policy(text.strip().lower())
    except ValueError:
        raise ValueError(f"takes client, never, always or local, not {text!r}") from None


def boolean(text: str) -> bool:
    try:
        return _BOOLEANS[text.strip().lower()]
    except KeyError:
        raise ValueError(f"takes true or false, not {text!r}") from None


def whole_number(text: str) -> int:
    if not re.fullmatch(r"\d{1,9}(\.0*)?", text.strip(), re.ASCII):
        raise ValueError(f"takes a whole number from 0 to 999999999, not {text!r}")
    return int(float(text))


def positive(text: str) -> int:
    if not (number := whole_number(text)):
        raise ValueError("takes a whole number above 0")
    return number


def size(text: str) -> int:
    """As in mitmproxy's own options, k, m and g are powers of 1024."""
    match = _SIZE.fullmatch(text.strip().lower())
    count = int(float(match[1][:20]) * 1024 ** " kmgt".index(match[2] or " ")) if match else 0
    if not 0 < count < 2**53:
        raise ValueError(f"takes a size such as 512k, 16m or 1g, not {text!r}")
    return count


def http_url(text: str) -> str | None:
    """The URL is never quoted in the error, since it may hold a key."""
    if not (text := text.strip()):
        return None
    try:
        parts = urlsplit(text)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or "@" in parts.netloc or not re.fullmatch(r"[!-~]+", text):
        raise ValueError("takes an http:// or https:// URL, with no user name or password in it")
    return text


def json_object(text: str) -> bytes | None:
    """The text is never quoted in the error, since it may hold a key."""
    data = text.strip().encode(errors="surrogateescape")
    try:
        return jsontext.scan(data).data if data else None
    except jsontext.Unparsable as error:
        raise ValueError(f'takes a JSON object such as {{"top_k": 20}}; this is {error}') from None


def replay_match(text: str) -> str:
    if (name := text.strip().lower()) not in ("request", "order"):
        raise ValueError(f"takes request or order, not {text!r}")
    return name


def patterns(texts: Sequence[str]) -> tuple[re.Pattern[str], ...]:
    try:
        return tuple(re.compile(text) for text in texts if text)
    except re.error as error:
        problem = f"has {error.pattern!r}, which is not a regular expression: {error}"
        raise ValueError(problem) from None


def header_names(texts: Sequence[str]) -> frozenset[str]:
    """What is not a name is never quoted, since it may be the header's value."""
    if not all(re.fullmatch(r"[\w.-]+", name, re.ASCII) for name in words(texts)):
        raise ValueError("takes the names of headers, such as x-team-pass, without their values")
    return frozenset(map(str.lower, words(texts)))

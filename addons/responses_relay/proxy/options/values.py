"""Reading option values as people type them. Each parser raises `ValueError` with what it takes."""

import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

from responses_relay.api import jsontext
from responses_relay.config.values import Policy
from responses_relay.support.text import words

_SIZE = re.compile(r"(\d+(?:\.\d+)?)\s*([a-z]*?)(?:b|bytes?)?", re.ASCII)
_UNITS = {
    "": 1,
    **dict.fromkeys(("k", "ki", "kilo", "kibi"), 1024),
    **dict.fromkeys(("m", "mi", "mega", "mebi"), 1024**2),
    **dict.fromkeys(("g", "gi", "giga", "gibi"), 1024**3),
    **dict.fromkeys(("t", "ti", "tera", "tebi"), 1024**4),
}
_BOOLEANS = {
    **dict.fromkeys(("true", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "no", "off", "0"), False),
}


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
    number = whole_number(text)
    if not number:
        raise ValueError("takes a whole number above 0")
    return number


def size(text: str) -> int:
    """As in mitmproxy's own options, k, m and g are powers of 1024."""
    match = _SIZE.fullmatch(text.strip().lower())
    count = 0
    if match and match[2] in _UNITS:
        count = int(float(match[1][:20]) * _UNITS[match[2]])
    if not 0 < count < 2**53:
        raise ValueError(f"takes a size such as 512k, 16m or 1g, not {text!r}")
    return count


def file_path(text: str) -> Path | None:
    text = text.strip()
    if not text:
        return None
    if text.endswith("/") or "\0" in text:
        raise ValueError(f"takes the path of a file, not {text!r}")
    try:
        return Path(text).expanduser()
    except RuntimeError:
        raise ValueError(f"has {text!r}, whose home folder does not exist") from None


def http_url(text: str) -> str | None:
    """The URL is never quoted in the error, since it may hold a key."""
    text = text.strip()
    if not text:
        return None
    if not _is_http_url(text):
        raise ValueError("takes an http:// or https:// URL, with no user name or password in it")
    return text


def _is_http_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
        port = parts.port
    except ValueError:
        return False
    if parts.scheme not in ("http", "https") or not parts.hostname or port == 0:
        return False
    is_printable = bool(re.fullmatch(r"[!-~]+", text))
    return is_printable and "@" not in parts.netloc


def json_object(text: str) -> bytes | None:
    """The text is never quoted in the error, since it may hold a key."""
    data = text.strip().encode(errors="surrogateescape")
    if not data:
        return None
    try:
        return jsontext.scan(data).data
    except jsontext.Unparsable as error:
        raise ValueError(f'takes a JSON object such as {{"top_k": 20}}; this is {error}') from None


def replay_match(text: str) -> str:
    name = text.strip().lower()
    if name not in ("request", "order"):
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

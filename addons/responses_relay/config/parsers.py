"""Reading option values as people type them. Each parser raises `ValueError` with what it takes."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from urllib.parse import urlsplit

from responses_relay.support.text import words

SIZE_FORM = "A size such as 512k, 16m or 1g."
_DOLLARS = r"\$? ?((?:\d{1,9}(?:\.\d*)?|\.\d+)(?:e-?\d\d?)?)"
_SIZE = r"(\d+(?:\.\d+)?)\s*([a-z]*?)(?:b|bytes?)?"
_UNITS = {
    "": 1,
    **dict.fromkeys(("k", "ki", "kilo", "kibi"), 1024),
    **dict.fromkeys(("m", "mi", "mega", "mebi"), 1024**2),
    **dict.fromkeys(("g", "gi", "giga", "gibi"), 1024**3),
    **dict.fromkeys(("t", "ti", "tera", "tebi"), 1024**4),
}
_TIME = r"(\d+\.?\d*|\.\d+) ?(s|secs?|seconds?|m|mins?|minutes?|h|hours?)?"
_SECONDS = {"s": 1, "m": 60, "h": 3600}
_MOST_SECONDS = 86400
_BOOLEANS = {
    **dict.fromkeys(("true", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "no", "off", "0"), False),
}


def optional[T](parse: Callable[[str], T]) -> Callable[[str], T | None]:
    """A parser that also takes no text, for None."""
    return lambda text: parse(text) if text.strip() else None


def one_of[T: str](choices: Iterable[T]) -> Callable[[str], T]:
    """A parser that takes one of these words, in any case."""
    by_word = {str(choice): choice for choice in choices}

    def parse(text: str) -> T:
        try:
            return by_word[text.strip().lower()]
        except KeyError:
            raise ValueError(f"takes {either(by_word)}, not {text!r}") from None

    return parse


def either(choices: Iterable[str]) -> str:
    """The choices in the form `a, b or c`."""
    *others, last = choices
    return f"{', '.join(others)} or {last}"


def boolean(text: str) -> bool:
    try:
        return _BOOLEANS[text.strip().lower()]
    except KeyError:
        raise ValueError(f"takes true or false, not {text!r}") from None


def whole_number(text: str) -> int:
    return _at_least(0, text, "a whole number from 0 to 999999999")


def positive(text: str) -> int:
    return _at_least(1, text, "a whole number above 0")


def turns(text: str) -> int:
    return _at_least(0, text, "a number of turns, such as 8")


def _at_least(least: int, text: str, form: str) -> int:
    if not re.fullmatch(r"\d{1,9}(\.0*)?", text.strip(), re.ASCII) or float(text) < least:
        raise ValueError(f"takes {form}, not {text!r}")
    return int(float(text))


def seconds(text: str) -> float:
    match = re.fullmatch(_TIME, text.strip().lower(), re.ASCII)
    count = float(match[1]) * _SECONDS[(match[2] or "s")[0]] if match else math.inf
    if count > _MOST_SECONDS:
        raise ValueError(f"takes seconds up to a day, such as 90, 10m or 1h, not {text!r}")
    return count


def dollars(text: str) -> float:
    match = re.fullmatch(_DOLLARS, text.strip().lower(), re.ASCII)
    if not match or not float(match[1]):
        raise ValueError(f"takes dollars above 0, such as 2.50, not {text!r}")
    return float(match[1])


def size(text: str) -> int:
    """A number of bytes. As in mitmproxy's own options, k, m and g are powers of 1024."""
    match = re.fullmatch(_SIZE, text.strip().lower(), re.ASCII)
    count = 0
    if match and match[2] in _UNITS:
        count = int(float(match[1][:20]) * _UNITS[match[2]])
    if not 0 < count < 2**53:
        raise ValueError(f"takes a size such as 512k, 16m or 1g, not {text!r}")
    return count


def http_url(text: str) -> str | None:
    """The URL, or None for no text. The error never quotes it, since it may hold a key."""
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


def patterns(texts: Sequence[str]) -> tuple[re.Pattern[str], ...]:
    try:
        return tuple(re.compile(text) for text in texts if text)
    except re.error as error:
        problem = f"has {error.pattern!r}, which is not a regular expression: {error}"
        raise ValueError(problem) from None


def header_names(texts: Sequence[str]) -> frozenset[str]:
    """The names in lower case. The error quotes nothing, since that may be a header's value."""
    if not all(re.fullmatch(r"[\w.-]+", name, re.ASCII) for name in words(texts)):
        raise ValueError("takes the names of headers, such as x-team-pass, without their values")
    return frozenset(map(str.lower, words(texts)))

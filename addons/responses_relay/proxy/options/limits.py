"""The values of the limits, as options and as `run`'s flags. Each parser raises `ValueError`."""

import re

from responses_relay.proxy.options import values

_DOLLARS = re.compile(r"\$? ?((?:\d{1,9}(?:\.\d*)?|\.\d+)(?:e-?\d\d?)?)", re.ASCII | re.IGNORECASE)


def cost(text: str) -> float | None:
    if not text.strip():
        return None
    match = _DOLLARS.fullmatch(text.strip())
    if not match or not float(match[1]):
        raise ValueError(f"takes dollars above 0, such as 2.50, not {text!r}")
    return float(match[1])


def count(text: str) -> int | None:
    if not text.strip():
        return None
    try:
        return values.positive(text)
    except ValueError:
        raise ValueError(f"takes a whole number above 0, not {text!r}") from None

"""How much a HAR, a cassette or a flow may hold, so that reading any file takes under 1 GB.

A value takes far more memory than its text does, so values are counted before they are parsed.
"""

import re

from responses_relay.support.text import size

LARGEST_EXPORT = 100_000_000
"""Of a HAR or a cassette, which can only be parsed whole."""
MOST_ENTRIES = 50_000
LARGEST_INFLATED = 70_000_000
"""Of one compressed body in either. It is a little over the default of `relay_max_request`."""
LARGEST_BODIES = 250_000_000
"""Of all the bodies of a HAR or a cassette, once they are decompressed."""
LARGEST_FLOW = 400_000_000
MOST_JSON_VALUES = 5_000_000
MOST_FLOW_VALUES = 2_000_000
MOST_YAML_VALUES = 1_000_000

# Each key or value but the first comes after one of these marks, outside any string.
_JSON_VALUES = re.compile(
    rb'(?:(?:[^",:\[{]++|"(?:[^"\\]++|\\.)*+")*+[,:\[{]){%d}+' % MOST_JSON_VALUES, re.DOTALL
)
_FLOW_VALUE = re.compile(rb"[\]}]*+(\d{1,12}):")


class OverLimit(Exception):
    """The message completes the sentence "FILE cannot be read, since …"."""


def too_large(subject: str, limit: int) -> OverLimit:
    return OverLimit(f"{subject} is larger than the limit of {size(limit)}")


def _too_many(subject: str, limit: int, things: str = "values") -> OverLimit:
    return OverLimit(f"{subject} holds more than the limit of {limit:,} {things}")


def check_size(length: int, limit: int, subject: str) -> None:
    if length > limit:
        raise too_large(subject, limit)


def check_count(count: int, limit: int, subject: str, things: str = "values") -> None:
    if count > limit:
        raise _too_many(subject, limit, things)


def check_json(data: bytes, subject: str) -> None:
    """Refuse JSON text, or a stream of it, that has too many values."""
    if len(data) > MOST_JSON_VALUES and _JSON_VALUES.match(data):
        raise _too_many(subject, MOST_JSON_VALUES)


def check_flow(data: bytes, subject: str) -> None:
    """Refuse a flow, in mitmproxy's tnetstrings, that has too many values.

    Raises `ValueError` if it is damaged, since what follows the damage cannot be counted.
    """
    if data.count(b":") <= MOST_FLOW_VALUES:
        return
    position = 0
    count = 0
    while count <= MOST_FLOW_VALUES and (value := _FLOW_VALUE.match(data, position)):
        count += 1
        end = value.end() + int(value[1])
        position = value.end() if data[end : end + 1] in b"]}" else end + 1
    check_count(count, MOST_FLOW_VALUES, subject)
    if data[position:].strip(b"]}"):
        raise ValueError("a value has no length")

"""About how many tokens a text has, for a tokenizer that we do not know."""

import re
from collections.abc import Iterator
from math import ceil

from responses_relay.usage.portions import Portion, SourceKind

# Tokenizers split text at these borders first, and their vocabularies hold most short words whole.
_TOKEN = re.compile(
    r" ?[A-Z]?[a-z]{1,8}"
    r"| ?[A-Z]{1,3}"
    r"|\d{1,2}"
    r"| ?[!-/:-@\[-`{-~]{1,3}"
    r"|\s{1,16}?(?= \S)|\s{1,16}"
    r"| ?[\u0080-\u07ff]{1,2}"
    r"|.",
    re.DOTALL | re.ASCII,
)
_SAMPLE = 2000
_SAMPLES = 16
_AROUND_A_MESSAGE = 5
_AROUND_A_CALL = 16
_ATTACHMENT = 500
# Encrypted content is base64, after a header of about this length.
_SEAL = 800
_SEALED_PER_TOKEN = 6
BYTES_PER_TOKEN = 4
_MOST_MARKS = 10_000
_STRETCH = 32 * 1024
_MOST_STRETCHES = 256
"""Together they hold more text than a model's window. The search runs on the event loop."""
_START_OF_STRING = 256
_STRING = re.compile(rb'\s*:\s*"')
_BASE64 = re.compile(rb"[A-Za-z0-9+/]{256}")
# The members of a request that may hold a file as bare base64.
_FILES = (b'"file_data"', b'"data"', b'"result"')


def tokens_in(text: str) -> float:
    if len(text) <= _SAMPLE * _SAMPLES:
        return len(_TOKEN.findall(text))
    step = len(text) // _SAMPLES
    sampled = sum(tokens_in(text[step * n : step * n + _SAMPLE]) for n in range(_SAMPLES))
    return sampled * step / _SAMPLE


def estimate(portion: Portion) -> float:
    """With what a prompt's template puts around it."""
    around = _AROUND_A_MESSAGE
    if portion.kind is SourceKind.TOOL_CALL:
        around = _AROUND_A_CALL
    content = max(tokens_in(portion.text), (portion.sealed - _SEAL) / _SEALED_PER_TOKEN)
    return around + content + _ATTACHMENT * len(portion.attachments)


def tokens_in_json(data: bytes) -> int:
    """For a request or a list of its items, by size alone. It is quick, since it parses nothing."""
    files = [_rest_of_string(data, start) for start in _ends_of(data, b";base64,")]
    for member in _FILES:
        files += (
            length for start, length in _values_of(data, member) if _BASE64.match(data, start)
        )
    sealed = [length for _, length in _values_of(data, b'"encrypted_content"')]
    text = max(0, len(data) - sum(files) - sum(sealed))
    reasoning = sum(max(0, length - _SEAL) for length in sealed) / _SEALED_PER_TOKEN
    return ceil(text / BYTES_PER_TOKEN + reasoning + _ATTACHMENT * len(files))


def _values_of(data: bytes, member: bytes) -> Iterator[tuple[int, int]]:
    """Where each string under this name starts, and its length."""
    for end in _ends_of(data, member):
        opening = _STRING.match(data, end)
        if opening:
            yield opening.end(), _rest_of_string(data, opening.end())


def _ends_of(data: bytes, mark: bytes) -> Iterator[int]:
    """Where the mark ends, for its first time in each string. Long strings are passed over."""
    position = marks = stretches = 0
    while position < len(data) and marks < _MOST_MARKS and stretches < _MOST_STRETCHES:
        found = data.find(mark, position, position + _STRETCH + _START_OF_STRING)
        if found < 0:
            stretches += 1
            position += _STRETCH
        else:
            marks += 1
            position = found + len(mark)
            yield position
        position += _rest_of_string(data, position)


def _rest_of_string(data: bytes, start: int) -> int:
    return max(0, data.find(b'"', start) - start)

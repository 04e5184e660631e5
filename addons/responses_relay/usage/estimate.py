"""About how many tokens a text has, for a tokenizer that we do not know."""

import re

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

"""An earlier call's arguments, in a form that a server can parse.

Many servers parse the arguments of every call in a history. One call that was cut off would spoil
its conversation for good.
"""

import json
import re
from typing import Any

from responses_relay.api import jsontext
from responses_relay.api.jsontext import Literal
from responses_relay.dialects.chat.values import encode
from responses_relay.support import pacing

_SURROGATE = re.compile(r"[\ud800-\udfff]")
# Python's parser takes these, and most others do not.
_DOUBTFUL = ("NaN", "Infinity", "\\ud", "\\uD")
_CONSTANTS = ("NaN", "Infinity", "-Infinity")
_DECODER = json.JSONDecoder(parse_constant=Literal)


def is_object(text: str) -> bool:
    try:
        if len(text) > pacing.PIECE:
            value = jsontext.loads_unambiguous(text)
        else:
            value = _DECODER.decode(text)
    except (ValueError, RecursionError):
        return False
    if not isinstance(value, dict):
        return False
    if any(word in text for word in _DOUBTFUL):
        return _is_standard(value)
    return True


def wrapped(text: str) -> str:
    return encode({"invalid_arguments": text}).decode()


def _is_standard(whole: Any) -> bool:
    unseen = [whole]
    for value in unseen:
        if isinstance(value, dict):
            unseen += (*value, *value.values())
        elif isinstance(value, list):
            unseen += value
        elif _is_pythons_own(value):
            return False
    return True


def _is_pythons_own(value: Any) -> bool:
    if isinstance(value, str):
        return any(map(_SURROGATE.search, pacing.cut(value)))
    return isinstance(value, Literal) and value.text in _CONSTANTS

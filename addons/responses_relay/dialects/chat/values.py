"""Reading a client's JSON values with an error that names the field, and writing them exactly."""

import json
from typing import Any

from responses_relay.api.jsontext import Literal, Object
from responses_relay.dialects.base import Untranslatable
from responses_relay.support import pacing
from responses_relay.support.text import clip

_ENCODER = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, check_circular=False)
_NOUNS = {str: "a string", list: "a list", dict: "an object", bool: "true or false"}


def encode(value: Any) -> bytes:
    return pacing.dumps(_encode, value)


def _encode(value: Any) -> bytes:
    try:
        text = _ENCODER.encode(value)
    except TypeError:
        text = _with_literals(value)
    return text.encode(errors="backslashreplace")  # That is JSON's escape for a lone surrogate.


def _with_literals(value: Any) -> str:
    if isinstance(value, dict):
        members = [f"{_ENCODER.encode(key)}:{_with_literals(value[key])}" for key in value]
        return "{" + ",".join(members) + "}"
    if isinstance(value, list):
        return "[" + ",".join([_with_literals(element) for element in value]) + "]"
    if isinstance(value, Literal):
        return value.text
    return _ENCODER.encode(value)


def present(**fields: Any) -> Object:
    return {key: value for key, value in fields.items() if value is not None}


def optional[T](holder: Object, key: str, kind: type[T]) -> T | None:
    value = holder.get(key)
    if value is None or isinstance(value, kind):
        return value
    raise Untranslatable(key, f"`{key}` takes {_NOUNS[kind]}.", "invalid_type")


def required[T](holder: Object, key: str, kind: type[T]) -> T:
    value = optional(holder, key, kind)
    if value is None:
        raise Untranslatable(key, f"`{key}` is missing.", "missing_required_parameter")
    return value


def objects(holder: Object, key: str) -> list[Object]:
    values = optional(holder, key, list) or []
    if not all(isinstance(value, dict) for value in values):
        raise Untranslatable(key, f"`{key}` takes a list of objects.", "invalid_type")
    return values


def quoted(name: object) -> str:
    return f"`{clip(str(name), 100)}`"


def unsupported(param: str, what: str, advice: str = "") -> Untranslatable:
    message = f"relay_chat cannot serve {what} from a chat-completions server. {advice}"
    return Untranslatable(param, message.rstrip(), "unsupported_parameter")


def not_stored(param: str, what: str) -> Untranslatable:
    advice = "Set relay_store=local to have the relay keep conversations, or send every item whole."
    return unsupported(param, what, advice)

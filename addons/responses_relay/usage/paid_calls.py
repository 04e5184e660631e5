"""Calls that are billed but are no exchange, such as a request for embeddings.

The relay never plans, edits or resends one. It reads the request and the reply once they have
passed, and counts the call with the turns. Another kind needs a member of `Api`, and a row of
`_USAGE_READERS` that says how to read its counts.
"""

import re
from dataclasses import dataclass

from responses_relay.api import endpoints, jsontext
from responses_relay.api.caller import Caller
from responses_relay.api.endpoints import Api
from responses_relay.api.jsontext import integer_at
from responses_relay.api.outcome import Usage
from responses_relay.exchange.record import Decision, Record

# Such a reply is mostly numbers, which are slow to parse. No string can hold these bytes.
_MODEL = re.compile(rb'"model"\s*:\s*"([^"\\]{1,200})"')
_USAGE = re.compile(rb'"usage"\s*:\s*(\{(?:[^{}]|\{[^{}]{0,999}\}){0,999}\})')


@dataclass(frozen=True, slots=True)
class PaidCall:
    """A call that succeeded. Its fields mean what those of a `Record` do."""

    api: Api
    caller: Caller
    started: float
    ended: float
    size: int
    decision: Decision
    """`WHOLE` or `REPLAYED`."""
    model: str | None
    served_by: str | None
    usage: Usage


type Billed = Record | PaidCall
"""What a turn is counted from."""


def _embeddings_usage(counts: jsontext.Object | None) -> Usage:
    for name in ("prompt_tokens", "input_tokens", "total_tokens"):
        if integer_at(counts, name) is not None:
            return Usage(input=integer_at(counts, name), output=0)
    return Usage()


_USAGE_READERS = {Api.EMBEDDINGS: _embeddings_usage}


def api_at(path: str) -> Api | None:
    """The kind of paid call that a path is for. Each path ends with its API's name."""
    bare = endpoints.bare_path(path)
    return next((api for api in _USAGE_READERS if bare.endswith(f"/{api}")), None)


def model_in(body: bytes) -> str | None:
    found = _MODEL.search(body)
    return found[1].decode(errors="replace") if found else None


def usage_in(api: Api, reply: bytes) -> Usage:
    found = _USAGE.match(reply, max(0, reply.rfind(b'"usage"')))
    return _USAGE_READERS[api](jsontext.load_object(found[1])) if found else Usage()

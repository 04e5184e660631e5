"""Calls that are billed but are no exchange, such as a request for embeddings or an image.

The relay never plans, edits or resends one. It reads the request and the reply once they have
passed, and counts the call with the turns. One of `Api.OTHER` is only named. To price another kind,
give it a member of `Api`, a row of `_PRICED`, and a way to read its counts in `read_counts`.
"""

import re
from dataclasses import dataclass, field, replace
from math import ceil

from responses_relay.api import jsontext
from responses_relay.api.caller import Caller
from responses_relay.api.chat_outcome import ChatUsage
from responses_relay.api.endpoints import Api
from responses_relay.api.jsontext import integer_at, object_at
from responses_relay.api.outcome import Usage
from responses_relay.exchange.record import Decision, Record
from responses_relay.usage.estimate import BYTES_PER_TOKEN

# Such a reply is mostly numbers or base64, which are slow to parse. No string can hold these bytes.
_MODEL = re.compile(rb'"model"(?:\s*:\s*"|\r\n(?:[^\r\n]{1,200}\r\n){0,4}\r\n)([^"\\\r]{1,200})')
_USAGE = re.compile(rb'"usage"\s*:\s*(\{(?:[^{}]|\{[^{}]{0,999}\}){0,999}\})')
_TEXT = re.compile(rb'"text"\s*:\s*"((?:[^"\\]++|\\.)*+)')
_MOST_READ = 1024**2
_PRICED = {
    "embeddings": Api.EMBEDDINGS,
    "completions": Api.COMPLETIONS,
    "images/generations": Api.IMAGES,
    "images/edits": Api.IMAGES,
    "images/variations": Api.IMAGES,
}


@dataclass(frozen=True, slots=True)
class PaidCall:
    """A call that ran. Its fields mean what those of a `Record` do."""

    name: str
    """Its endpoint, such as `audio/speech`."""
    caller: Caller
    started: float
    ended: float
    size: int
    decision: Decision
    """`WHOLE` or `REPLAYED`."""
    model: str | None
    served_by: str | None
    usage: Usage = field(default_factory=Usage)
    is_estimate: bool = False
    """The reply gave no counts, so `usage` comes from sizes."""
    image_input: int = 0
    image_output: int = 0
    """The parts of `usage` that are images, which have prices of their own."""

    @property
    def api(self) -> Api:
        return _PRICED.get(self.name, Api.OTHER)


type Billed = Record | PaidCall
"""What a turn is counted from."""


def model_in(body: bytes) -> str | None:
    """The model that a JSON body or a multipart form names."""
    found = _MODEL.search(body)
    return found[1].decode(errors="replace") if found else None


def read_counts(call: PaidCall, reply: bytes) -> PaidCall:
    """The call with the counts of its reply, or of the last event of its stream."""
    if call.api is Api.OTHER:
        return call
    found = _USAGE.match(reply, max(0, reply.rfind(b'"usage"')))
    counts = (jsontext.load_object(found[1]) if found else None) or {}
    reader = ChatUsage()
    reader.see({"usage": counts})
    usage = reader.read()
    if call.api is Api.IMAGES:
        of_output = integer_at(object_at(counts, "output_tokens_details"), "image_tokens")
        return replace(
            call,
            usage=usage,
            image_input=integer_at(object_at(counts, "input_tokens_details"), "image_tokens") or 0,
            image_output=(usage.output or 0) if of_output is None else of_output,
        )
    if call.api is Api.EMBEDDINGS:
        tokens = reader.total if usage.input is None else usage.input
        usage = Usage() if tokens is None else Usage(input=tokens, output=0)
    if usage.reported:
        return replace(call, usage=usage)
    written = _written_in(reply) if call.api is Api.COMPLETIONS else 0
    usage = Usage(input=ceil(call.size / BYTES_PER_TOKEN), output=ceil(written / BYTES_PER_TOKEN))
    return replace(call, usage=usage, is_estimate=True)


def _written_in(reply: bytes) -> float:
    """About how many bytes of text a completion has."""
    read = sum(map(len, _TEXT.findall(reply, 0, _MOST_READ)))
    return read * max(1, len(reply) / _MOST_READ)

"""The id of the conversation that a recorded flow was part of."""

from mitmproxy import http

from responses_relay.api.jsontext import string_at
from responses_relay.support.text import clip, inert

_LONGEST_ID = 100


def recorded_id(flow: http.HTTPFlow) -> str | None:
    """A recording has no credentials, so an id that is made from it again is not the same."""
    name = string_at(flow.metadata.get("relay"), "conversation")
    if not name:
        return None
    return inert(clip(name, _LONGEST_ID))

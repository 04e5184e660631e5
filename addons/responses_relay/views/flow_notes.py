"""What a view must know of a flow besides its report. Without a UI, none of this is kept."""

import zlib
from typing import Any

from mitmproxy import http

from responses_relay import flows
from responses_relay.api.jsontext import string_at
from responses_relay.dialects.base import Outgoing
from responses_relay.recording import comments
from responses_relay.support.text import clip, inert

# This is in the metadata, so that it follows the report through Duplicate and Revert.
_KEY = "relay_view"
_COMMENT_KEY = "relay_comment"
_LONGEST_ID = 100

TRANSLATED = flows.Slot[Outgoing]("translated")
"""Not in the metadata, which `-w` saves: a translation may hold a key from relay_chat_body."""


def note(
    flow: http.HTTPFlow, request: http.Request, translated: Outgoing | None, cache_key: bool
) -> None:
    """Note a live flow as it is now. `cache_key` says whether `relay_cache_key` applies to it."""
    TRANSLATED.set(flow, translated)
    flow.metadata[_KEY] = {
        "request": _checksum(request),
        "response": _checksum(flow.response),
        "cache_key": cache_key,
    }


def note_comment(flow: http.HTTPFlow, written: str) -> None:
    """Note the relay's words, since a user may type in the middle of them."""
    if flows.has_ui():
        flow.metadata[_COMMENT_KEY] = written


def own_comment(flow: http.HTTPFlow) -> str:
    """The words that the relay last gave this flow's comment. Empty if it gave none."""
    noted = string_at(flow.metadata, _COMMENT_KEY)
    if noted or not flow.comment:
        return noted or ""
    return comments.relays_part(flow.comment, string_at(flow.metadata.get("relay"), "conversation"))


def loaded(flow: http.HTTPFlow) -> None:
    """A flow from a file is taken to be what its report describes."""
    if flows.has_ui() and flows.api_of(flow.request):
        sums = {"request": _checksum(flow.request), "response": _checksum(flow.response)}
        flow.metadata.setdefault(_KEY, sums)
        note_comment(flow, own_comment(flow))


def facts_of(flow: http.HTTPFlow) -> dict[str, Any]:
    return {**flow.metadata.get(_KEY, {}), **flow.metadata.get("relay", {})}


def recorded_id(flow: http.HTTPFlow) -> str | None:
    """The id of the conversation that a flow was recorded in.

    A recording has no credentials, so an id that is made from it again is not the same.
    """
    name = string_at(flow.metadata.get("relay"), "conversation")
    return inert(clip(name, _LONGEST_ID)) if name else None


def edited(flow: http.HTTPFlow, message: http.Message) -> bool:
    """Whether the body is no longer the one that the flow's report describes."""
    side = "response"
    if isinstance(message, http.Request):
        side = "request"
    then = flow.metadata.get(_KEY, {}).get(side)
    return then is not None and then != _checksum(message)


def _checksum(message: http.Message | None) -> int | None:
    if message is None:
        return None
    return zlib.crc32(message.raw_content or b"")

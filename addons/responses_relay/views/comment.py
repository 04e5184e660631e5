"""The ids of a recorded flow, by which `~comment` finds its conversation."""

from mitmproxy import http

from responses_relay.api.jsontext import list_at, string_at
from responses_relay.support.text import clip, inert

_OURS = "relay: "
_LONGEST_ID = 100


def add_missing_ids(flow: http.HTTPFlow) -> None:
    """Earlier releases saved a comment with no id, or with only the last of a socket's."""
    if not flow.comment.startswith(_OURS):
        return
    facts = flow.metadata.get("relay")
    ids = dict.fromkeys(string_at(one, "conversation") for one in (*list_at(facts, "turns"), facts))
    flow.comment += _bracketed([one for one in ids if one and one not in flow.comment])


def recorded_id(flow: http.HTTPFlow) -> str | None:
    """A recording has no credentials, so an id that is made from it again is not the same."""
    name = string_at(flow.metadata.get("relay"), "conversation")
    if not name:
        return None
    return inert(clip(name, _LONGEST_ID))


def _bracketed(ids: list[str]) -> str:
    return "".join(f" [{one}]" for one in ids)

"""Which of a flow's request headers and notes the text form keeps: those that are read again.

A dry run works the rest of the relay's notes out afresh, and nothing reads the other headers.
"""

import re

from mitmproxy import http

from responses_relay.api import credentials
from responses_relay.api.jsontext import Object, list_at, object_at, string_at
from responses_relay.recording import comments

_HEADERS = re.compile(
    # How to read the request, and what a server needs if it is sent again.
    r"host|content-(type|length|encoding)|transfer-encoding|upgrade|openai-beta"
    # Which client, deployment and conversation it is from.
    r"|originator|azureml-model-deployment|thread-id|session[-_]id"
    r"|x-codex-(parent-thread-id|turn-metadata)"
)
# A conversation's id is made from the caller's credentials, which a recording does not have.
_FACTS = ("conversation", "truncated", "why", "added_attempts")


def headers(request: http.Request) -> http.Headers:
    """The headers to keep. A credential's placeholder stays, since it tells callers apart."""
    fields = [field for field in request.headers.fields if _is_read(*field)]
    return http.Headers(fields)


def _is_read(name: bytes, value: bytes) -> bool:
    lowered = name.decode("latin-1").lower()
    if _HEADERS.fullmatch(lowered) or credentials.kind_of(lowered):
        return True
    if lowered == "user-agent":  # By its own, `run` finds that it asked for a model's window.
        return value.startswith(b"responses-relay ")
    return credentials.PLACEHOLDER.search(value.decode("latin-1")) is not None


def facts(flow: http.HTTPFlow) -> Object:
    """What only the relay that made the recording could see."""
    return _unseen(object_at(flow.metadata, "relay"))


def _unseen(noted: Object) -> Object:
    found = {key: noted[key] for key in _FACTS if noted.get(key)}
    if noted.get("store") not in (None, "client"):
        found["store"] = noted["store"]
    if noted.get("dialect"):
        found |= {
            key: noted[key] for key in ("dialect", "served_by", "service_tier") if key in noted
        }
    turns = [(turn, _unseen(turn)) for turn in list_at(noted, "turns") if isinstance(turn, dict)]
    listed = [kept | {"messages": turn.get("messages")} for turn, kept in turns if kept]
    if listed:  # A whole socket, as `-w` saves it.
        found["turns"] = listed
    return found


def notes(flow: http.HTTPFlow) -> Object:
    """The mark, and as much of the comment as is the user's own."""
    conversation = string_at(flow.metadata.get("relay"), "conversation")
    relays = comments.relays_part(flow.comment, conversation)
    comment = flow.comment.replace(relays, "", 1).strip() if relays else flow.comment
    found = {"comment": comment, "marked": flow.marked}
    return {name: note for name, note in found.items() if note}

"""A reply as a stream if it was recorded whole, or the other way, for a client that has changed."""

from responses_relay.api import jsontext
from responses_relay.api.endpoints import Api
from responses_relay.api.jsontext import Object, list_at, object_at, string_at
from responses_relay.api.writer import events_of
from responses_relay.recording.replies import RecordedReply
from responses_relay.recording.text import framing, handwritten, spelling


def as_stream(api: Api, whole: Object) -> bytes:
    if api is Api.CHAT:
        entries = handwritten.completion_chunks({"choices": []} | whole)
    else:
        entries = events_of({"output": []} | whole)
    return framing.stream_of(entries, spelling.COMPACT)


def as_whole(reply: RecordedReply) -> bytes:
    events = reply.events or []
    if reply.api is not Api.CHAT:
        responses = [object_at(event, "response") for event in events]
        last = next(filter(None, reversed(responses)), {})
        return jsontext.dumps(last | {"output": reply.output})
    first = next(iter(events), {})
    messages = [{key: part for key, part in one.items() if part} for one in reply.output]
    whole = handwritten.completion(messages, string_at(first, "id") or "", first)
    for event in events:
        whole["usage"] = object_at(event, "usage") or whole["usage"]
    for choice, reason in zip(whole["choices"], _finish_reasons(events), strict=False):
        choice["finish_reason"] = reason or choice["finish_reason"]
    return jsontext.dumps(whole)


def _finish_reasons(chunks: list[Object]) -> list[str | None]:
    """Why each choice of a chat stream ended, in the order that the choices began."""
    reasons: dict[str, str | None] = {}
    for chunk in chunks:
        for choice in list_at(chunk, "choices"):
            if isinstance(choice, dict):
                index = str(choice.get("index", 0))
                reasons[index] = string_at(choice, "finish_reason") or reasons.get(index)
    return list(reasons.values())

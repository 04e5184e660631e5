"""A reply as a stream if it was recorded whole, or the other way, for a client that has changed."""

from responses_relay.api import jsontext
from responses_relay.api.endpoints import Api
from responses_relay.api.jsontext import Object, object_at, string_at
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
    return jsontext.dumps(whole)

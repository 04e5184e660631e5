"""Turning a reply that has the form of HTTP into the messages of one turn on a socket."""

from responses_relay.api import jsontext, sse
from responses_relay.api.errors import ApiError
from responses_relay.api.jsontext import Unparsable, dumps
from responses_relay.api.observers import DONE


def messages_of(status: int, body: bytes, lane: str | None) -> list[bytes]:
    """The messages for an error or a stream. An event that the stream breaks off in gives none."""
    if status >= 300:
        return [_on_lane(_error_frame(status, body), lane)]
    frames = sse.Framer(len(body)).feed(body)
    events = [frame.data for frame in frames if isinstance(frame, sse.Message)]
    return [_on_lane(data, lane) for data in events if data != DONE]


def _error_frame(status: int, body: bytes) -> bytes:
    fields = jsontext.load_object(body) or {}
    if fields.get("type") == "error" and fields.keys() & {"status", "status_code"}:
        return body
    if isinstance(fields.get("error"), dict):
        return dumps({"type": "error", "status": status, "error": fields["error"]})
    return ApiError(status, body.decode(errors="replace")).frame(None)


def _on_lane(data: bytes, lane: str | None) -> bytes:
    if lane is None and b'"stream_id"' not in data:
        return data
    name = None if lane is None else dumps(lane)
    try:
        return jsontext.scan(data).edit({"stream_id": name})
    except Unparsable:
        return data

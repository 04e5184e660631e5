"""What a flow shows of billed tokens beyond its own exchange. Live flows are read the same way.

- A paid call, such as one for embeddings, is no exchange, but it is billed.
- A fetched response may be the end of a background turn.
- A recorded flow's metadata has what the client never saw, such as the relay's own attempts.
"""

from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any

from responses_relay import flows
from responses_relay.api import endpoints, jsontext
from responses_relay.api.jsontext import Object, integer_at, list_at, object_at, string_at
from responses_relay.api.observers import ResponsesObserver, observe_stream
from responses_relay.api.outcome import Cut, Usage
from responses_relay.exchange.record import Decision, Record
from responses_relay.recording.turns import RecordedTurn
from responses_relay.usage import paid_calls
from responses_relay.usage.conversations import CountedTurn, Tracker
from responses_relay.usage.paid_calls import PaidCall

_KEY_HEADERS = ("authorization", "api-key", "x-api-key", "x-goog-api-key")


def count_side_request(
    tracker: Tracker, side: RecordedTurn, finished: Callable[[PaidCall, CountedTurn], object]
) -> None:
    """Count what a flow that is no exchange was billed. A paid call is handed to `finished`."""
    is_accepted = side.status is not None and (side.status == 101 or 200 <= side.status < 300)
    call = _paid_call_in(side) if is_accepted or _was_left(side) else None
    if call:
        finished(call, tracker.count_call(call))
        return
    awaited = awaited_in(tracker, side)
    if awaited and is_accepted:
        tracker.background.see_fetched(*awaited, _fetched_in(side), _ended(side))


def awaited_in(tracker: Tracker, side: RecordedTurn) -> tuple[bytes, str] | None:
    """The caller and the id of the background turn that a request fetches or cancels."""
    if not tracker.background:
        return None
    request = flows.twin(side.flow.request)
    if request.method == "POST":
        path, mark, query = request.path.partition("?")
        request.path = path.removesuffix("/cancel") + mark + query
    stored = endpoints.stored_response_at(request.path)
    if stored is None or stored.input_items:
        return None
    caller = flows.caller_of(request).digest
    if not tracker.background.awaits(caller, stored.id):
        return None
    return caller, stored.id


def _fetched_in(side: RecordedTurn) -> ResponsesObserver:
    observer = ResponsesObserver(side.limit)
    data = side.reply_body or b""
    whole = jsontext.load_object(data)
    if whole is None:
        observe_stream(observer, data)
    else:
        observer.see_reply(whole, data)
    return observer


def _ended(side: RecordedTurn) -> float:
    response = side.flow.response
    if response is None:
        return side.flow.request.timestamp_start
    return response.timestamp_end or response.timestamp_start


def _was_left(side: RecordedTurn) -> bool:
    """Whether the client gave up waiting for the reply, which does not stop a server's work."""
    error = side.flow.error
    return side.status is None and error is not None and error.msg.startswith("Client disconnected")


def is_free(side: RecordedTurn) -> bool:
    """Whether a request that is no exchange is known to cost nothing."""
    request = side.flow.request
    is_upgrade = "websocket" in request.headers.get("upgrade", "").lower()
    return endpoints.is_free(request.method, request.path, is_upgrade)


def is_for_upstream(side: RecordedTurn) -> bool:
    """Whether it came to a reverse proxy, all of whose requests go to a model's server."""
    return side.flow.client_conn.proxy_mode.type_name == "reverse"


def paid_name(side: RecordedTurn) -> str | None:
    """The endpoint of a paid call: one that is known to be billed, or a request that names a model.

    A regular proxy also carries other traffic, where `model` may be a phone's. So it needs a key.
    """
    request = side.flow.request
    if flows.api_of(request) or is_free(side):
        return None
    known = endpoints.paid_endpoint(request.path)
    has_key = any(name in request.headers for name in _KEY_HEADERS)
    if known is None and (has_key or is_for_upstream(side)) and _model_of(side):
        return endpoints.last_word(request.path)
    return known


def _model_of(side: RecordedTurn) -> str | None:
    return paid_calls.model_in(side.request_body or b"") or side.flow.request.query.get("model")


def _paid_call_in(side: RecordedTurn) -> PaidCall | None:
    """The paid call that a flow is, if any. One with no model and no counts is none."""
    name = paid_name(side)
    if name is None:
        return None
    request = side.flow.request
    caller = flows.caller_of(request)
    reply = side.reply_body or b""
    is_replayed = flows.REPLAYED.get(side.flow) or side.flow.is_replay == "response"
    call = PaidCall(
        name=caller.redact(name),
        caller=caller,
        started=request.timestamp_start,
        ended=_ended(side),
        size=len(side.request_body or b""),
        decision=Decision.REPLAYED if is_replayed else Decision.WHOLE,
        model=_model_of(side),
        served_by=paid_calls.model_in(reply),
    )
    call = paid_calls.read_counts(call, reply)
    return None if call.is_estimate and not (call.model or call.served_by) else call


def as_noted(record: Record, recorded: RecordedTurn) -> Record:
    """A dry run's record, with what only the relay that made the recording could see."""
    facts = _facts_of(recorded)
    added = tuple(map(_usage_of, list_at(facts, "added_attempts")))
    record = replace(record, added=added)
    if (
        record.outcome
        and record.outcome.why is Cut.NO_REPLY
        and facts.get("why") == Cut.CLIENT_LEFT
    ):
        record = replace(record, outcome=replace(record.outcome, why=Cut.CLIENT_LEFT))
    if facts.get("dialect") and "served_by" in facts:  # The reply only echoes the request's.
        served_by = string_at(facts, "served_by")
        return replace(record, served_by=served_by, service_tier=string_at(facts, "service_tier"))
    return record


def _facts_of(recorded: RecordedTurn) -> Object:
    """A whole socket, as `-w` saves it, has the facts of each turn with the time of its request."""
    facts = object_at(recorded.flow.metadata, "relay")
    if "turns" not in facts:
        return facts
    if recorded.socket is None or recorded.socket.request is None:
        return {}
    for turn in list_at(facts, "turns"):
        if list_at(turn, "messages")[:1] == [recorded.socket.request.timestamp]:
            return dict(turn)
    return {}


def _usage_of(counts: Any) -> Usage:
    return Usage(**{field.name: integer_at(counts, field.name) for field in fields(Usage)})

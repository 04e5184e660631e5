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
from responses_relay.api.outcome import Usage
from responses_relay.exchange.record import Decision, Record
from responses_relay.recording.turns import RecordedTurn
from responses_relay.usage import paid_calls
from responses_relay.usage.conversations import CountedTurn, Tracker
from responses_relay.usage.paid_calls import PaidCall


def count_side_request(
    tracker: Tracker, side: RecordedTurn, finished: Callable[[PaidCall, CountedTurn], object]
) -> None:
    """Count what a flow that is no exchange was billed. A paid call is handed to `finished`."""
    if side.status is None or not 200 <= side.status < 300:
        return
    call = _paid_call_in(side)
    if call:
        finished(call, tracker.count_call(call))
        return
    awaited = awaited_in(tracker, side)
    if awaited:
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
    assert response
    return response.timestamp_end or response.timestamp_start


def _paid_call_in(side: RecordedTurn) -> PaidCall | None:
    """None also if the bodies name no model and give no counts."""
    request = side.flow.request
    api = paid_calls.api_at(request.path) if request.method == "POST" else None
    if api is None:
        return None
    reply = side.reply_body or b""
    is_replayed = flows.REPLAYED.get(side.flow) or side.flow.is_replay == "response"
    call = PaidCall(
        api=api,
        caller=flows.caller_of(request),
        started=request.timestamp_start,
        ended=_ended(side),
        size=len(request.raw_content or b""),
        decision=Decision.REPLAYED if is_replayed else Decision.WHOLE,
        model=paid_calls.model_in(side.request_body or b""),
        served_by=paid_calls.model_in(reply),
        usage=paid_calls.usage_in(api, reply),
    )
    return call if call.model or call.served_by or call.usage.reported else None


def as_noted(record: Record, recorded: RecordedTurn) -> Record:
    """A dry run's record, with what only the relay that made the recording could see."""
    facts = _facts_of(recorded)
    added = tuple(map(_usage_of, list_at(facts, "added_attempts")))
    record = replace(record, added=added)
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

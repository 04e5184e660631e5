"""What a flow shows of billed tokens beyond its own exchange. Live flows are read the same way.

- An embeddings request is no exchange, but it is billed.
- A fetched response may be the end of a background turn.
- A recorded flow's metadata has what the client never saw, such as the relay's own attempts.
"""

import re
from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any

from responses_relay import flows
from responses_relay.api import endpoints, jsontext
from responses_relay.api.caller import Caller
from responses_relay.api.coding import Body
from responses_relay.api.endpoints import Api
from responses_relay.api.events import Transport
from responses_relay.api.jsontext import Object, integer_at, list_at, object_at, string_at
from responses_relay.api.observers import ResponsesObserver, observe_stream
from responses_relay.api.outcome import Outcome, Result, Usage
from responses_relay.config.values import Config
from responses_relay.exchange.admission import Exchange
from responses_relay.exchange.record import AttemptRecord, Decision, Record, UnreadEvents
from responses_relay.recording.turns import RecordedTurn
from responses_relay.usage.conversations import CountedTurn, Tracker

# An embeddings reply is mostly numbers, which are slow to parse. No string can hold these bytes.
_MODEL = re.compile(rb'"model"\s*:\s*"([^"\\]{1,200})"')
_USAGE = re.compile(rb'"usage"\s*:\s*(\{(?:[^{}]|\{[^{}]{0,999}\}){0,999}\})')


def count_side_request(
    tracker: Tracker, side: RecordedTurn, finished: Callable[[Record, CountedTurn], object]
) -> None:
    """For a flow that is no exchange. `finished` is called if it is a turn in itself."""
    if side.status is None or not 200 <= side.status < 300:
        return
    request = side.flow.request
    if request.method == "POST" and endpoints.bare_path(request.path).endswith("/embeddings"):
        _count_embeddings(tracker, side, finished)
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


def _count_embeddings(
    tracker: Tracker, side: RecordedTurn, finished: Callable[[Record, CountedTurn], object]
) -> None:
    model = _model_in(side.request_body)
    served_by = _model_in(side.reply_body)
    usage = _embedding_usage(side.reply_body or b"")
    if not (model or served_by or usage.reported):
        return
    caller = flows.caller_of(side.flow.request)
    record = replace(_bare_record(side, caller), model=model, served_by=served_by, usage=usage)
    exchange = Exchange(caller, record.config, Body(b"", 0), record.api, started=record.started)
    finished(record, tracker.count(tracker.place(exchange), record))


def _model_in(body: bytes | None) -> str | None:
    found = _MODEL.search(body or b"")
    if found is None:
        return None
    return found[1].decode(errors="replace")


def _embedding_usage(body: bytes) -> Usage:
    found = _USAGE.match(body, max(0, body.rfind(b'"usage"')))
    if found is None:
        return Usage()
    counts = jsontext.load_object(found[1])
    for name in ("prompt_tokens", "input_tokens", "total_tokens"):
        if integer_at(counts, name) is not None:
            return Usage(input=integer_at(counts, name), output=0)
    return Usage()


def _bare_record(side: RecordedTurn, caller: Caller) -> Record:
    request = side.flow.request
    size = len(request.raw_content or b"")
    decision = Decision.WHOLE
    attempts: tuple[AttemptRecord, ...] = (AttemptRecord(Transport.HTTP, size, None, 0, Usage()),)
    if flows.REPLAYED.get(side.flow) or side.flow.is_replay == "response":
        decision = Decision.REPLAYED
        attempts = ()
    return Record(
        started=request.timestamp_start,
        ended=_ended(side),
        first_event_seconds=None,
        caller=caller,
        config=Config(),
        api=Api.EMBEDDINGS,
        transport=Transport.HTTP,
        request=None,
        size=size,
        model=None,
        decision=decision,
        miss=None,
        translation=None,
        remarks=(),
        attempts=attempts,
        outcome=Outcome(Result.COMPLETED),
        usage=Usage(),
        response_id=None,
        served_by=None,
        service_tier=None,
        output=(),
        unread=UnreadEvents(0, 0, 0),
        kept=None,
        lost_history=False,
        stored_regardless=False,
    )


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

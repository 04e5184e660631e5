"""What an exchange's span says, by OpenTelemetry's conventions for generative AI. No text."""

import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from responses_relay.api.caller import shown
from responses_relay.api.jsontext import object_at, string_at
from responses_relay.api.outcome import Result
from responses_relay.exchange.record import Record
from responses_relay.proxy.sinks.base import Finished
from responses_relay.usage.exchange_report import Report
from responses_relay.usage.names import conversation_name
from responses_relay.usage.paid_calls import Billed

type Attributes = dict[str, str | int | float]

_CODE = re.compile(r"[\w.-]{1,64}", re.ASCII)
_STATUS = re.compile(r"HTTP (\d{3})")


@dataclass(frozen=True, slots=True)
class SpanContents:
    name: str
    started: int
    ended: int
    """Both in nanoseconds of Unix time."""
    parent: dict[str, str]
    """The client's `traceparent` and `tracestate`."""
    attributes: Attributes
    failed: bool


def of(finished: Finished, run: str, session: str | None) -> SpanContents:
    record = finished.record
    report = finished.report
    caller = record.caller
    rate = finished.turn.rate
    conversation = conversation_name(report.conversation)
    operation = "chat" if isinstance(record, Record) else str(record.api)
    response_id = record.response_id if isinstance(record, Record) else None
    error = _error_type(report)
    attributes = {
        "gen_ai.operation.name": operation,
        "gen_ai.provider.name": "openai",  # It names the API's flavour, whoever serves it.
        "gen_ai.request.model": rate.model,
        "gen_ai.response.model": rate.served_by,
        "gen_ai.response.id": shown(caller, response_id),
        "gen_ai.response.time_to_first_chunk": report.first_event_seconds,
        "gen_ai.conversation.id": shown(caller, caller.conversation),
        "gen_ai.usage.input_tokens": report.input_tokens,
        "gen_ai.usage.output_tokens": report.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": report.cached_tokens,
        "gen_ai.usage.cache_write.input_tokens": report.cache_write_tokens,
        "gen_ai.usage.reasoning.output_tokens": report.reasoning_tokens,
        # Phoenix knows the last two counts only by these names.
        "gen_ai.usage.cache_creation.input_tokens": report.cache_write_tokens,
        "llm.token_count.completion_details.reasoning": report.reasoning_tokens,
        "relay.estimated.input_tokens": report.estimated_input_tokens,
        "relay.estimated.output_tokens": report.estimated_output_tokens,
        "server.address": shown(caller, urlsplit(caller.upstream).netloc),
        "error.type": error,
        "session.id": session or conversation,
        "relay.run": run,
        "relay.caller": caller.name,
        "relay.conversation": conversation,
        "relay.decision": str(report.decision),
        "relay.outcome": str(report.outcome or "unknown"),
    }
    return SpanContents(
        name=f"{operation} {rate.model or ''}".strip(),
        started=round(record.started * 1e9),
        ended=round(record.ended * 1e9),
        parent=_parent(record),
        attributes={name: value for name, value in attributes.items() if value is not None},
        failed=error is not None,
    )


def _error_type(report: Report) -> str | None:
    """A failed exchange's code, and never its message, which may quote the conversation."""
    if report.outcome not in (Result.FAILED, Result.INTERRUPTED):
        return None
    for code in (report.error_code, report.error_type):
        if code and _CODE.fullmatch(code):
            return code
    status = _STATUS.fullmatch(report.why or "")
    if status:
        return status[1]
    return str(report.outcome)


def _parent(record: Billed) -> dict[str, str]:
    """The client's trace context.

    On a socket, the headers are those of its opening, so Codex names a parent in each turn.
    """
    names = ("traceparent", "tracestate")
    if isinstance(record, Record) and record.request:
        metadata = object_at(record.request.fields, "client_metadata")
        own = {name: string_at(metadata, f"ws_request_header_{name}") or "" for name in names}
        if own["traceparent"]:
            return own
    return {name: value for name, value in record.caller.headers if name in names}

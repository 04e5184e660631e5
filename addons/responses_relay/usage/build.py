"""The report of an exchange, and the warnings that it calls for."""

from collections.abc import Callable

from responses_relay.api.config import Api
from responses_relay.api.observer import ResponsesObserver
from responses_relay.api.outcome import Failure
from responses_relay.api.text import clip, inert
from responses_relay.delta.misses import Cause, Miss
from responses_relay.exchange.exchange import Exchange
from responses_relay.exchange.retries import MAX_CODE, MAX_MESSAGE
from responses_relay.usage.facts import Decision, Report

LOST_HISTORY = (
    "the upstream accepted a delta but counted fewer input tokens than for its parent, so that "
    "turn probably lost its history. Deltas are off for this caller."
)
STORED_REGARDLESS = "the upstream was sent store=false, but answered store=true."


def report_of(exchange: Exchange) -> Report:
    def shown(
        text: str | None,
        limit: int = MAX_CODE,
        redact: Callable[[str], str] = exchange.caller.redact,
    ) -> str | None:
        return clip(inert(clip(redact(text), limit)), limit) if text else None

    observer, delta, dialects = exchange.observer, exchange.delta, exchange.dialects
    outcome, miss = observer.outcome, exchange.miss or _miss_without_plan(exchange)
    failure = (outcome and outcome.failure) or Failure()
    count = len(exchange.request.history) if exchange.request else 0
    turn, tally = exchange.turn, exchange.place.conversation.tally
    totals, broke = (turn.totals, turn.cache_break) if turn else (tally.tokens, None)
    return Report(
        api=exchange.api,
        transport=exchange.transport,
        store=exchange.config.store,
        conversation=tally.id,
        decision=Decision.DELTA if delta else exchange.decision,
        cause=miss.cause if miss else None,
        reason=shown(miss.text, 300) if miss else None,
        resent=len(exchange.sent) > 1,
        parent=shown(delta.parent) if delta else None,
        items=count,
        items_sent=0 if exchange.decision.is_synthetic else count - (delta.held if delta else 0),
        bytes_received=exchange.body.length,
        bytes_sent=sum(exchange.sent),
        outcome=outcome.result if outcome else None,
        why=shown(outcome.why) if outcome else None,
        error_code=shown(failure.code, redact=exchange.redact),
        error_type=shown(failure.type),
        error_message=shown(failure.message, MAX_MESSAGE, exchange.redact),
        input_tokens=observer.usage.input,
        cached_tokens=observer.usage.cached,
        output_tokens=observer.usage.output,
        first_event_seconds=None if exchange.recorded else exchange.first_event,
        oversized_events=observer.oversized,
        non_utf8_events=observer.not_utf8,
        non_json_events=observer.not_json,
        kept=exchange.storage.kept,
        dialect=dialects.name if dialects else None,
        remarks=shown("; ".join(dialects.remarks), 300) if dialects else None,
        cache_write_tokens=observer.usage.cache_write,
        reasoning_tokens=observer.usage.reasoning,
        turn=turn.number if turn else None,
        conversation_input_tokens=totals.input,
        conversation_cached_tokens=totals.cached,
        conversation_output_tokens=totals.output,
        cache_break=broke.change.cause if broke else None,
        cache_break_reason=broke.change.reason if broke else None,
        cache_break_item=broke.change.item if broke else None,
        lost_tokens=broke.lost_tokens if broke else None,
    )


def _miss_without_plan(exchange: Exchange) -> Miss | None:
    whole = exchange.decision is Decision.WHOLE and not exchange.delta
    if not whole or exchange.api is not Api.RESPONSES or exchange.dialects:
        return None
    if exchange.request is None:
        return Miss.of(Cause.NOT_READ, f"it is {exchange.problem}")
    if not exchange.request.comparable:
        return Miss.of(Cause.NOT_READ, "it repeats a key, or its input is odd or too long")
    return None


def stored_regardless(exchange: Exchange) -> bool:
    """The upstream says that it stored what it was told not to. The edit hides that."""
    observer = exchange.observer
    stored = isinstance(observer, ResponsesObserver) and observer.response.get("store") is True
    return stored and exchange.storage.policy.fails_closed and not exchange.recorded

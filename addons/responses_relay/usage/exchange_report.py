"""An exchange's report: its facts in plain values, for its log line and its flow's metadata."""

from dataclasses import asdict, dataclass, field
from functools import cached_property

from responses_relay.api.caller import shown
from responses_relay.api.events import Transport
from responses_relay.api.outcome import Failure, Outcome, Result, Usage
from responses_relay.config.values import Policy
from responses_relay.exchange.record import FORWARDED, Decision, Record
from responses_relay.exchange.retries import MAX_MESSAGE
from responses_relay.support.text import clip, counted, size
from responses_relay.usage.breaks import describe
from responses_relay.usage.conversations import CountedTurn, Place
from responses_relay.usage.paid_calls import Billed, PaidCall

FORMAT = 1
_MAX_REASON = 300
_MAX_REMARKS = 600

type Plain = str | int | float | bool | list[dict[str, int | None]] | None


@dataclass(kw_only=True)
class Report:
    """The facts of an exchange or a paid call.

    Text from traffic is already clipped, inert and free of credentials here.
    """

    api: str
    transport: str = Transport.HTTP
    store: str = Policy.CLIENT
    conversation: str
    decision: Decision
    resent: bool = False
    waits: int = 0
    waited_seconds: float = 0
    """The pauses for a busy server, in all."""
    bytes_received: int
    bytes_sent: int = 0
    input_tokens: int | None
    cached_tokens: int | None
    cache_write_tokens: int | None
    output_tokens: int | None
    reasoning_tokens: int | None
    estimated_input_tokens: int | None = None
    estimated_output_tokens: int | None = None
    """What a reply that gave no counts is charged for. The counts above leave these out."""
    first_event_seconds: float | None = None
    oversized_events: int = 0
    non_utf8_events: int = 0
    non_json_events: int = 0
    kept: bool | None = None
    conversation_input_tokens: int
    conversation_cached_tokens: int
    conversation_output_tokens: int
    """The conversation's running totals, with this turn's tokens once it has ended."""
    items: int = 0
    items_sent: int = 0
    parent: str | None = None
    cause: str | None = None
    reason: str | None = None
    outcome: Result | None = None
    why: str | None = None
    error_code: str | None = None
    error_type: str | None = None
    error_message: str | None = None
    dialect: str | None = None
    remarks: str | None = None
    """What was left out or mended."""
    turn: int | None = None
    """Its number in the conversation, once it has ended."""
    cache_break: str | None = None
    cache_break_reason: str | None = None
    cache_break_item: int | None = None
    lost_tokens: int | None = None
    model: str | None = None
    served_by: str | None = None
    service_tier: str | None = None
    parent_conversation: str | None = None
    added_attempts: list[dict[str, int | None]] = field(default_factory=list)
    """Each model call whose reply the client did not get. The counts above include these."""

    def plain(self) -> dict[str, Plain]:
        """Data that a flow file can hold, which an enum's member is not."""
        values: dict[str, Plain] = {"format": FORMAT, **vars(self)}
        values.pop("line", None)
        for key in ("api", "transport", "store", "decision", "cause", "outcome", "cache_break"):
            if values[key] is not None:
                values[key] = str(values[key])
        return values

    @cached_property
    def line(self) -> str:
        parts = [_with_detail(self.decision, self.reason)]
        if self.api != "responses":
            parts.append(self.api)
        elif self.dialect:
            parts.append(_with_detail(f"as {self.dialect}", self.remarks))
        elif self.remarks:
            parts.append(self.remarks)
        if self.transport != "http":
            parts.append(self.transport)
        if self.decision is Decision.DELTA:
            parts.append(f"{self.items_sent} of {counted(self.items, 'item')}")
        elif self.items:
            parts.append(counted(self.items, "item"))
        parts.append(f"{size(self.bytes_received)} → {size(self.bytes_sent)}")
        if self.waits:
            parts.append(f"{counted(self.waits, 'wait')} ({self.waited_seconds:.1f} s)")
        parts.append(self.ending())
        if self.kept is False:
            parts.append("not kept")
        for count, what in (
            (self.oversized_events, "over relay_max_event"),
            (self.non_utf8_events, "not UTF-8"),
            (self.non_json_events, "not JSON"),
        ):
            if count:
                parts.append(f"{counted(count, 'event')} {what}")
        if self.lost_tokens:
            found = describe(self.cache_break, self.cache_break_reason, self.lost_tokens)
            parts.append(f"cache break: {found}")
        return "relay: " + ", ".join(parts)

    @property
    def brief(self) -> str:
        """The model and the tokens, as far as they are known."""
        parts = [self.model or "no model"]
        if self.input_tokens is not None:
            cached = None
            if self.cached_tokens:
                cached = f"{self.cached_tokens:,} cached"
            parts.append(_with_detail(f"{self.input_tokens:,} in", cached))
        if self.output_tokens is not None:
            parts.append(f"{self.output_tokens:,} out")
        if self.estimated_input_tokens is not None:
            sizes = f"{self.estimated_input_tokens:,} in and {self.estimated_output_tokens:,} out"
            parts.append(f"about {sizes} (estimated)")
        return ", ".join(parts)

    @property
    def comment(self) -> str:
        """The flow's comment. A long reason goes last, or a list of flows would show only that."""
        line = f"{self.line}; {self.brief}"
        reason = f"({self.reason})"
        if not self.cause or self.reason == self.cause or reason not in line:
            return line
        line = line.replace(reason, f"({self.cause})", 1)
        return f"{line}; {self.reason}"

    def ending(self) -> str:
        if self.outcome is None:
            return "in progress"
        details = (
            self.why,
            self.error_code or self.error_type,
            clip(self.error_message or "", 200),
        )
        return _with_detail(self.outcome, ": ".join(filter(None, details)))


def _with_detail(text: str, detail: str | None) -> str:
    if detail:
        return f"{text} ({detail})"
    return text


def report_of(billed: Billed, place: Place, turn: CountedTurn | None) -> Report:
    """The report of an exchange or a paid call. `turn` is None while an exchange runs."""
    totals = turn.totals if turn else place.conversation.tally.tokens
    usage = sum(billed.added, billed.usage) if isinstance(billed, Record) else billed.usage
    if isinstance(billed, PaidCall) and billed.is_estimate:
        usage = Usage()
    report = Report(
        api=billed.api,
        conversation=place.conversation.tally.id,
        decision=billed.decision,
        bytes_received=billed.size,
        input_tokens=usage.input,
        cached_tokens=usage.cached,
        cache_write_tokens=usage.cache_write,
        output_tokens=usage.output,
        reasoning_tokens=usage.reasoning,
        conversation_input_tokens=totals.input,
        conversation_cached_tokens=totals.cached,
        conversation_output_tokens=totals.output,
        model=shown(billed.caller, billed.model or billed.served_by),
        served_by=shown(billed.caller, billed.served_by),
        parent_conversation=place.conversation.tally.parent,
    )
    if isinstance(billed, Record):
        _add_exchange(report, billed)
    else:
        report.outcome = Result.COMPLETED
        report.bytes_sent = billed.size if billed.decision in FORWARDED else 0
    if turn:
        _add_turn(report, turn)
    return report


def _add_exchange(report: Report, record: Record) -> None:
    report.transport = record.transport
    report.store = record.config.store
    report.resent = len(record.attempts) > 1
    report.waits = len(record.waits)
    report.waited_seconds = round(sum(record.waits), 3)
    report.bytes_sent = sum(attempt.size for attempt in record.attempts)
    report.first_event_seconds = record.first_event_seconds
    report.oversized_events = record.unread.oversized
    report.non_utf8_events = record.unread.not_utf8
    report.non_json_events = record.unread.not_json
    report.kept = record.kept
    report.service_tier = shown(record.caller, record.service_tier)
    report.added_attempts = [asdict(one) for one in record.added]
    _add_request(report, record)
    if record.outcome:
        _add_outcome(report, record, record.outcome)


def _add_request(report: Report, record: Record) -> None:
    if record.request:
        report.items = len(record.request.history)
    if record.decision in FORWARDED:
        report.items_sent = report.items
    if record.decision is Decision.DELTA:
        report.items_sent -= record.attempts[-1].items_left_out
        report.parent = shown(record.caller, record.attempts[-1].parent)
    if record.miss:
        report.cause = record.miss.cause
        report.reason = shown(record.caller, record.miss.text, _MAX_REASON)
    if record.translation:
        report.dialect = record.translation.dialect
    if record.remarks:
        report.remarks = shown(record.caller, "; ".join(record.remarks), _MAX_REMARKS)


def _add_outcome(report: Report, record: Record, outcome: Outcome) -> None:
    failure = outcome.failure or Failure()
    report.outcome = outcome.result
    report.why = shown(record.caller, str(outcome.why or ""))
    report.error_code = shown(record.caller, failure.code)
    report.error_type = shown(record.caller, failure.type)
    report.error_message = shown(record.caller, failure.message, MAX_MESSAGE)


def _add_turn(report: Report, turn: CountedTurn) -> None:
    report.turn = turn.number
    if turn.estimate:
        report.estimated_input_tokens = turn.estimate.input
        report.estimated_output_tokens = turn.estimate.output
    found = turn.cache_break
    if found:
        report.cache_break = found.change.cause
        report.cache_break_reason = found.change.reason
        report.cache_break_item = found.change.item
        report.lost_tokens = found.lost_tokens

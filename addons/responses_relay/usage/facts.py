"""What happened to one exchange: the source of its log line, comment, metadata and metrics."""

from dataclasses import dataclass
from enum import StrEnum

from responses_relay.api.outcome import Result
from responses_relay.api.text import clip, counted, size
from responses_relay.usage.breaks import describe

FORMAT = 1

type Plain = str | int | float | bool | None


class Decision(StrEnum):
    DELTA = "delta"
    WHOLE = "whole"
    REJECTED = "rejected"
    RETRY_STOPPED = "retry stopped"
    REPLAYED = "replayed"
    PETALS = "petals"
    OTHER_ADDON = "answered by another addon"

    @property
    def is_synthetic(self) -> bool:
        return self not in (Decision.DELTA, Decision.WHOLE, Decision.PETALS)


@dataclass(frozen=True)
class Report:
    """Text from traffic is already clipped, inert and free of credentials here."""

    api: str
    transport: str
    store: str
    conversation: str
    decision: Decision
    cause: str | None
    reason: str | None
    resent: bool
    parent: str | None
    items: int
    items_sent: int
    bytes_received: int
    bytes_sent: int
    outcome: Result | None
    why: str | None
    error_code: str | None
    error_type: str | None
    error_message: str | None
    input_tokens: int | None
    cached_tokens: int | None
    output_tokens: int | None
    first_event_seconds: float | None
    oversized_events: int
    non_utf8_events: int
    non_json_events: int
    kept: bool | None
    dialect: str | None
    remarks: str | None
    """What a dialect left out or mended."""
    cache_write_tokens: int | None
    reasoning_tokens: int | None
    turn: int | None
    """Its number in the conversation, once it has ended."""
    conversation_input_tokens: int
    conversation_cached_tokens: int
    conversation_output_tokens: int
    """The conversation's running totals, with this turn's tokens once it has ended."""
    cache_break: str | None
    cache_break_reason: str | None
    cache_break_item: int | None
    lost_tokens: int | None

    def plain(self) -> dict[str, Plain]:
        """Data that a flow file can hold."""
        values = vars(self).items()
        return {"format": FORMAT} | {k: str(v) if isinstance(v, str) else v for k, v in values}

    def line(self) -> str:
        parts = [f"{self.decision} ({self.reason})" if self.reason else self.decision]
        if self.api != "responses":
            parts.append(self.api)
        elif self.dialect:
            parts.append(f"as {self.dialect}" + (f" ({self.remarks})" if self.remarks else ""))
        if self.transport != "http":
            parts.append(self.transport)
        if self.decision is Decision.DELTA:
            parts.append(f"{self.items_sent} of {counted(self.items, 'item')}")
        elif self.items:
            parts.append(counted(self.items, "item"))
        parts += (f"{size(self.bytes_received)} → {size(self.bytes_sent)}", self.ending())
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

    def ending(self) -> str:
        message = self.error_message and clip(self.error_message, 200)
        details = ": ".join(filter(None, (self.why, self.error_code or self.error_type, message)))
        return f"{self.outcome} ({details})" if details else self.outcome or "in progress"

"""How a reply ended, and what it counted."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from responses_relay.api import error_text
from responses_relay.api.jsontext import Object, integer_at, object_at


class Result(StrEnum):
    COMPLETED = "completed"
    INCOMPLETE = "incomplete"
    FAILED = "failed"
    INTERRUPTED = "interrupted"

    @property
    def answered(self) -> bool:
        """Whether the model gave a reply, even if a limit cut it short."""
        return self in (Result.COMPLETED, Result.INCOMPLETE)


class Cut(StrEnum):
    """Why an exchange was interrupted."""

    BETWEEN_EVENTS = "ended between events"
    INSIDE_EVENT = "cut inside an event"
    IDLE = "idle timeout"
    CLIENT_LEFT = "client left"
    RELAY_STOPPED = "the relay was stopped"
    NO_REPLY = "no reply from the upstream"
    UNREADABLE = "unreadable reply"
    NOT_RECORDED = "reply body not recorded"


@dataclass(frozen=True)
class Failure:
    code: str | None = None
    type: str | None = None
    message: str = ""

    @classmethod
    def read(cls, holder: Object) -> "Failure":
        """Errors come under `error`, under `response.error`, or flat; some are just a string."""
        error = holder.get("error") or object_at(holder, "response").get("error")
        if isinstance(error, str):
            return cls(as_word(holder.get("code")), None, error)
        fields = holder
        kind = None  # A flat error's `type` is that of its event.
        if isinstance(error, dict):
            fields = error
            kind = as_word(error.get("type"))
        return cls(as_word(fields.get("code")), kind, error_text.message_in(fields))

    def redacted(self, redact: Callable[[str], str]) -> "Failure":
        code = redact(self.code or "") or None
        kind = redact(self.type or "") or None
        return Failure(code, kind, redact(self.message))

    def completed_by(self, other: "Failure") -> "Failure":
        return Failure(
            self.code or other.code, self.type or other.type, self.message or other.message
        )


def as_word(value: Any) -> str | None:
    if type(value) in (str, int) and value != "":
        return str(value)
    return None


@dataclass(frozen=True)
class Outcome:
    result: Result
    why: str | None = None
    failure: Failure | None = None

    @property
    def answered(self) -> bool:
        return self.result.answered


@dataclass(frozen=True)
class Usage:
    input: int | None = None
    cached: int | None = None
    output: int | None = None
    cache_write: int | None = None
    reasoning: int | None = None
    long_write: int | None = None
    """The part of `cache_write` that is kept for hours."""

    @property
    def reported(self) -> bool:
        return self.input is not None or self.output is not None

    def __add__(self, other: "Usage") -> "Usage":
        """A count that neither has stays unknown."""
        sums = {
            name: (getattr(self, name) or 0) + count
            for name, count in vars(other).items()
            if count is not None
        }
        return replace(self, **sums)

    @classmethod
    def read(cls, response: Object) -> "Usage":
        """The usage of a Responses reply. `chat_outcome.py` reads that of a chat reply."""
        usage = object_at(response, "usage")
        of_input = object_at(usage, "input_tokens_details")
        of_output = object_at(usage, "output_tokens_details")
        return cls(
            input=integer_at(usage, "input_tokens"),
            cached=integer_at(of_input, "cached_tokens"),
            output=integer_at(usage, "output_tokens"),
            cache_write=integer_at(of_input, "cache_write_tokens"),
            reasoning=integer_at(of_output, "reasoning_tokens"),
            long_write=long_write_in(usage | of_input),
        )


def long_write_in(counts: Object) -> int | None:
    return integer_at(object_at(counts, "cache_write_tokens_details"), "ttl_12h_tokens")


@dataclass(frozen=True, slots=True)
class Served:
    """What a reply says of how it was served."""

    model: str | None = None
    service_tier: str | None = None

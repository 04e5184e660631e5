"""How an exchange ended."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from responses_relay.api.jsontext import Object, integer_at, object_at


class Result(StrEnum):
    COMPLETED = "completed"
    INCOMPLETE = "incomplete"
    FAILED = "failed"
    INTERRUPTED = "interrupted"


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
            return cls(_word(holder.get("code")), None, error)
        nested = isinstance(error, dict)
        fields = error if isinstance(error, dict) else holder
        message = _word(fields.get("message")) or _word(fields.get("detail")) or ""
        return cls(
            _word(fields.get("code")), _word(fields.get("type")) if nested else None, message
        )

    def completed_by(self, other: "Failure") -> "Failure":
        return Failure(
            self.code or other.code, self.type or other.type, self.message or other.message
        )


def _word(value: Any) -> str | None:
    return str(value) if type(value) in (str, int) and value != "" else None


@dataclass(frozen=True)
class Outcome:
    result: Result
    why: str | None = None
    failure: Failure | None = None


@dataclass(frozen=True)
class Usage:
    input: int | None = None
    cached: int | None = None
    output: int | None = None
    cache_write: int | None = None
    reasoning: int | None = None

    @classmethod
    def read(cls, holder: Object, asked: str = "input", given: str = "output") -> "Usage":
        usage = object_at(holder, "usage")
        of_input = object_at(usage, f"{asked}_tokens_details")
        return cls(
            integer_at(usage, f"{asked}_tokens"),
            integer_at(of_input, "cached_tokens"),
            integer_at(usage, f"{given}_tokens"),
            integer_at(of_input, "cache_write_tokens"),
            integer_at(object_at(usage, f"{given}_tokens_details"), "reasoning_tokens"),
        )

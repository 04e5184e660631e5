"""How an exchange ended, and the tokens that it used."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from responses_relay.api.jsontext import Object, integer_at, object_at

_CACHED = (
    "cached_tokens",
    "prompt_cache_hit_tokens",
    "cache_read_input_tokens",
    "num_cached_tokens",
)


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
            return cls(_word(holder.get("code")), None, error)
        fields = holder
        kind = None  # A flat error's `type` is that of its event.
        if isinstance(error, dict):
            fields = error
            kind = _word(error.get("type"))
        message = _word(fields.get("message")) or _word(fields.get("detail")) or ""
        return cls(_word(fields.get("code")), kind, message)

    def completed_by(self, other: "Failure") -> "Failure":
        return Failure(
            self.code or other.code, self.type or other.type, self.message or other.message
        )


def _word(value: Any) -> str | None:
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

    @classmethod
    def read(cls, response: Object) -> "Usage":
        """The usage of a Responses reply. `ChatUsage` reads that of a chat reply."""
        usage = object_at(response, "usage")
        of_input = object_at(usage, "input_tokens_details")
        of_output = object_at(usage, "output_tokens_details")
        return cls(
            input=integer_at(usage, "input_tokens"),
            cached=integer_at(of_input, "cached_tokens"),
            output=integer_at(usage, "output_tokens"),
            cache_write=integer_at(of_input, "cache_write_tokens"),
            reasoning=integer_at(of_output, "reasoning_tokens"),
        )


class ChatUsage:
    """Gathers a chat reply's counts, which providers put in several places under several names."""

    def __init__(self) -> None:
        self._counts: Object = {}

    @property
    def reported(self) -> bool:
        return bool(self._counts)

    @property
    def total(self) -> int | None:
        return integer_at(self._counts, "total_tokens")

    def see(self, holder: Object) -> bool:
        """Take the counts in a chunk or in one of its choices. Returns whether it may have any."""
        if not holder.get("usage") and "x_groq" not in holder:
            return False
        self._counts |= _without_nulls(object_at(holder, "usage"))
        self._counts |= _without_nulls(object_at(object_at(holder, "x_groq"), "usage"))
        return True

    def read(self) -> Usage:
        """A count that the reply has not reported is None."""
        counts = self._counts
        of_input = counts | _without_nulls(object_at(counts, "prompt_tokens_details"))
        of_output = object_at(counts, "completion_tokens_details")
        return Usage(
            input=_count([counts], "prompt_tokens", "input_tokens"),
            cached=_count([of_input], *_CACHED),
            output=_count([counts], "completion_tokens", "output_tokens"),
            cache_write=_count([of_input], "cache_write_tokens", "cache_creation_input_tokens"),
            reasoning=_count([of_output, counts], "reasoning_tokens"),
        )


def _without_nulls(fields: Object) -> Object:
    return {key: value for key, value in fields.items() if value is not None}


def _count(holders: list[Object], *names: str) -> int | None:
    """A gateway may put a zero under the usual name, beside the provider's own count."""
    found = None
    for holder in holders:
        for name in names:
            count = integer_at(holder, name)
            if count:
                return count
            if count == 0:
                found = 0
    return found

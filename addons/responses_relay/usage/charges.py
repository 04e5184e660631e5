"""What an upstream billed for one exchange, and at which rate."""

from responses_relay.api.caller import Caller
from responses_relay.api.jsontext import string_at
from responses_relay.api.outcome import Cut, Result, Usage
from responses_relay.api.text import clip, inert
from responses_relay.exchange.record import Decision, Record
from responses_relay.usage.breaks import MAX_NAME
from responses_relay.usage.tally import CHATGPT_BACKEND, Charge, Rate, Tokens

_HALF_HOUR = 1800
_MAX_URL = 200


def rate_of(record: Record) -> Rate:
    caller = record.caller
    upstream = caller.upstream
    if record.decision is Decision.PETALS:
        upstream = ""
    return Rate(
        model=shown(caller, record.model),
        served_by=shown(caller, record.served_by),
        service_tier=shown(caller, _tier_of(record)),
        upstream=upstream[:_MAX_URL],
        at=int(record.started // _HALF_HOUR * _HALF_HOUR),
    )


def _tier_of(record: Record) -> str | None:
    """The ChatGPT backend says `default` whichever tier it served."""
    names_none = record.service_tier in (None, "default")
    if names_none and record.request and CHATGPT_BACKEND in record.caller.upstream:
        return string_at(record.request.fields, "service_tier")
    return record.service_tier


def charges_of(record: Record, rate: Rate) -> tuple[Charge, ...]:
    charges = [_charge(rate, usage, added=True) for usage in record.added]
    if record.usage.reported or _ran_uncounted(record):
        charges.append(_charge(rate, record.usage, added=False))
    return tuple(charges)


def _charge(rate: Rate, usage: Usage, added: bool) -> Charge:
    return Charge(rate, Tokens.of(usage), added, uncounted=int(not usage.reported))


def _ran_uncounted(record: Record) -> bool:
    """A failure with no counts is taken to be free. A reply that was cut is not."""
    outcome = record.outcome
    if outcome is None or outcome.result is Result.FAILED:
        return False
    if record.decision is Decision.INJECTED:
        return False
    return outcome.why is not Cut.NO_REPLY


def shown(caller: Caller, text: str | None, limit: int = MAX_NAME) -> str | None:
    """Text from traffic, made fit for a log line."""
    if not text:
        return None
    text = caller.redact(text)
    if len(text) <= limit and text.isprintable():  # As nearly all are.
        return text
    return clip(inert(clip(text, limit)), limit)

"""What one exchange or paid call was billed: its counts, or else an estimate, and its fees."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from math import ceil

from responses_relay.api import items
from responses_relay.api.caller import shown
from responses_relay.api.endpoints import Api
from responses_relay.api.item_types import SHELL, WEB_SEARCH, item_type
from responses_relay.api.jsontext import Object, object_at, string_at
from responses_relay.api.outcome import Cut, Result
from responses_relay.exchange.record import FORWARDED, Decision, Record
from responses_relay.usage.estimate import BYTES_PER_TOKEN, estimate
from responses_relay.usage.paid_calls import Billed, PaidCall
from responses_relay.usage.portions import portions_of
from responses_relay.usage.tally import CHATGPT_BACKEND, Charge, Rate, Tokens

_HALF_HOUR = 1800
_MAX_URL = 200
_MOST_ITEMS = 64
_ASKED_A_MODEL = FORWARDED | {Decision.REPLAYED, Decision.OTHER_ADDON}
# These read a page that a search has found, and only the search has a fee.
_FREE_WEB_ACTIONS = ("open_page", "find", "find_in_page")


def rate_of(billed: Billed) -> Rate:
    caller = billed.caller
    return Rate(
        model=shown(caller, billed.model),
        served_by=shown(caller, billed.served_by),
        service_tier=shown(caller, _tier_of(billed)) if isinstance(billed, Record) else None,
        upstream="" if billed.decision is Decision.PETALS else caller.upstream[:_MAX_URL],
        at=int(billed.started // _HALF_HOUR * _HALF_HOUR),
    )


def _tier_of(record: Record) -> str | None:
    """The request's tier applies if the reply was cut before it named one.

    It also does on the ChatGPT backend, which says `default` whichever tier it served.
    """
    tier = record.service_tier
    was_cut = tier is None and not record.usage.reported
    is_hidden = tier in (None, "default") and CHATGPT_BACKEND in record.caller.upstream
    if record.request and (was_cut or is_hidden):
        return string_at(record.request.fields, "service_tier")
    return tier


def charges_of(record: Record, rate: Rate, prompt: Callable[[], Tokens]) -> tuple[Charge, ...]:
    """One for each attempt that ran. `prompt` estimates the input, if the reply has no counts."""
    added = tuple(Charge.of(rate, usage, added=True) for usage in record.added)
    if record.usage.reported:
        own = Charge(rate, Tokens.of(record.usage), calls=_hosted_calls(record))
    elif not _ran(record):
        return added
    elif record.request is None or (record.outcome and record.outcome.why is Cut.NOT_RECORDED):
        own = Charge(rate, Tokens(), uncounted=1)
    else:
        estimated = replace(prompt(), output=_estimated_output(record))
        own = Charge(rate, Tokens(), estimate=estimated, calls=_hosted_calls(record))
    return (*added, own)


def charge_of_call(call: PaidCall, rate: Rate) -> Charge:
    """A call with no counts, or of a default image model, is named, as a hosted tool is."""
    if not call.usage.reported or (call.api is Api.IMAGES and rate.name is None):
        return Charge(rate, Tokens(), calls=((call.name, 1),))
    tokens = replace(
        Tokens.of(call.usage), image_input=call.image_input, image_output=call.image_output
    )
    if call.is_estimate:
        return Charge(rate, Tokens(), estimate=tokens)
    return Charge(rate, tokens)


def _ran(record: Record) -> bool:
    """Whether a model worked on a request that has no counts. One that was refused is free."""
    outcome = record.outcome
    if outcome is None or record.decision not in _ASKED_A_MODEL:
        return False
    if record.request and record.request.fields.get("generate") is False:
        return False
    if outcome.result is Result.FAILED or record.met_error:
        # A dialect's error may stand for a reply whose counts are among the added ones.
        is_counted = bool(record.attempts) and record.attempts[-1].usage.reported
        return bool(record.written or record.output) and not is_counted
    return outcome.why is not Cut.NO_REPLY or record.response_id is not None


def _estimated_output(record: Record) -> int:
    """Reasoning that a server keeps to itself shows only by the size of a finished item."""
    finished = (one for item in record.output[-_MOST_ITEMS:] for one in portions_of(item))
    return ceil(max(record.written / BYTES_PER_TOKEN, sum(map(estimate, finished))))


def _hosted_calls(record: Record) -> tuple[tuple[str, int], ...]:
    names = [_hosted_tool(item) for item in record.output if isinstance(item, dict)]
    if record.request and "web_search_options" in record.request.fields:  # Chat shows no call.
        names.append(WEB_SEARCH.name)
    if not any(names):
        return ()
    return tuple(Counter(shown(record.caller, name) or "?" for name in names if name).items())


def _hosted_tool(item: Object) -> str | None:
    """The tool that the server ran for this item of a reply, if that may have a fee."""
    name = items.type_of(item)
    row = item_type(name)
    if row.is_output and row.tool is SHELL:  # The client's own shell answers in a request.
        return SHELL.name
    if not row.is_call:
        return None
    if row.tool is None:  # A client could not answer a call that has no `call_id`.
        return None if "call_id" in item else name.removesuffix("_call")
    if row.tool is WEB_SEARCH and object_at(item, "action").get("type") in _FREE_WEB_ACTIONS:
        return None
    return row.tool.name if row.is_hosted and item.get("status") != "failed" else None

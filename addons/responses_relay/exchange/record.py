"""What an exchange leaves: one frozen record. Everything that explains traffic starts from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from responses_relay.api.caller import Caller
from responses_relay.api.endpoints import Api
from responses_relay.api.events import Transport
from responses_relay.api.outcome import Outcome, Usage
from responses_relay.api.request import Request
from responses_relay.config.values import Config
from responses_relay.delta.misses import Miss
from responses_relay.dialects.base import Outgoing


class Decision(StrEnum):
    DELTA = "delta"
    WHOLE = "whole"
    REJECTED = "rejected"
    RETRY_STOPPED = "retry stopped"
    REPLAYED = "replayed"
    INJECTED = "injected fault"
    PETALS = "petals"
    OTHER_ADDON = "answered by another addon"


FORWARDED = frozenset({Decision.DELTA, Decision.WHOLE, Decision.PETALS})
"""With any other decision, nothing went upstream."""


@dataclass(frozen=True, slots=True)
class AttemptRecord:
    transport: Transport
    size: int
    """Of the body that was sent."""
    parent: str | None
    """The response that it named, if it was a delta."""
    items_left_out: int
    usage: Usage
    """As far as its reply was read."""
    ran: bool = False
    """The upstream began a response that did not fail, or it gave counts."""


@dataclass(frozen=True, slots=True)
class Translation:
    dialect: str
    outgoing: Outgoing | None
    hosted: tuple[str, ...]
    """The hosted tools that were left out."""
    warnings: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class UnreadEvents:
    oversized: int
    not_utf8: int
    not_json: int


@dataclass(frozen=True, slots=True)
class Record:
    """Times are Unix times. What is unknown is None."""

    started: float
    ended: float
    first_event_seconds: float | None
    caller: Caller
    config: Config
    api: Api
    transport: Transport
    """Of the last attempt."""
    request: Request | None
    """Under `local`, with its conversation put in."""
    size: int
    """Of the body that the client sent."""
    model: str | None
    decision: Decision
    miss: Miss | None
    """Why it went whole."""
    translation: Translation | None
    remarks: tuple[str, ...]
    """What was left out or mended, and why the request changed its form."""
    attempts: tuple[AttemptRecord, ...]
    """Those that went upstream. The client got the reply to the last."""
    outcome: Outcome | None
    """None while it runs. A failure's text is free of the request's credentials."""
    usage: Usage
    """Of the reply that the client got."""
    response_id: str | None
    served_by: str | None
    """The model that the reply names."""
    service_tier: str | None
    output: Sequence[Any]
    """The items of a Responses reply."""
    unread: UnreadEvents
    kept: bool | None
    """Under `local`, whether the relay keeps the response."""
    lost_history: bool
    """A streamed delta was accepted, and too late its token count showed that it had failed."""
    stored_regardless: bool
    """The upstream says that it stored what it was told not to. The client does not see that."""
    met_error: bool = False
    """The last attempt got an error, even if the client left before it was given that."""
    added: tuple[Usage, ...] = ()
    """One for each model call whose reply the client did not get, as far as that was read."""
    chat_opening: str = ""
    """How a chat reply began, since `output` has none of it."""
    turned_away: bool = False
    """Its last attempt got a busy server's error, of the kind that `relay_retry` waits out."""
    waits: tuple[float, ...] = ()
    """The seconds of each pause that `relay_retry` made."""
    written: int = 0
    """The characters of text that were seen in the reply, also in items that it never finished."""

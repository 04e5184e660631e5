"""What an attempt asks of its driver, and what the driver asks of whoever carries the traffic."""

from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from responses_relay.api.errors import ApiError
from responses_relay.api.items import History
from responses_relay.dialects.base import Outgoing, Reply
from responses_relay.exchange.record import Record
from responses_relay.exchange.sources import ReplyScript, Source
from responses_relay.exchange.waits import BusyWait
from responses_relay.storage.kept import Answered
from responses_relay.storage.state.interface import Note, Notes

MOST_HOLD = 1.0
"""Clients time out on silence, so a reply's head is held for no more seconds than this."""


# From an attempt.


@dataclass(frozen=True, slots=True)
class Deliver:
    """Give the client whatever is held, and then this."""

    data: bytes


@dataclass(frozen=True, slots=True)
class Hold:
    """Keep this from the client for now, and the reply's head with it.

    It is nothing of a response, so the attempt can still be replaced after it has gone through.
    """

    data: bytes


@dataclass(frozen=True, slots=True)
class Withhold(Hold):
    """Keep this from the client until the next `Deliver` or the `End`. A `Resend` drops it.

    It opens a response, and the client must never get the openings of two.
    """


@dataclass(frozen=True, slots=True)
class Save:
    """Write this to the state before asking for the next command."""

    caller: bytes
    notes: Sequence[Note]
    answered: Answered | None
    kept_as: Callable[[str | None], None]
    """Takes the id under which `answered` was kept, or None if it was not."""
    slow: Callable[[], list[Note]] | None = None
    """Gives more notes, by a pass over a large request."""


@dataclass(frozen=True, slots=True)
class Postpone:
    """Log the notice, and send nothing until the wait is over."""

    wait: BusyWait
    notice: str


@dataclass(frozen=True, slots=True)
class Resend:
    """Give up this attempt and what is held. The attempt's `again` then makes the next."""

    first: Postpone | None = None


@dataclass(frozen=True, slots=True)
class Wait:
    """Finish this work before asking for the next command."""

    work: Callable[[], Coroutine[Any, Any, None]]


@dataclass(frozen=True, slots=True)
class End:
    """The exchange has its outcome, which the client has not yet been given."""

    record: Record
    checkpoints: Notes
    """They hold only on the socket that carried it."""
    conversation: History | None
    """What the response's id stands for on that socket."""


type AttemptCommand = Deliver | Hold | Save | Resend | Wait | End
type AttemptCommands = Iterator[AttemptCommand]


# From the driver, to begin an attempt.


@dataclass(frozen=True, slots=True)
class Send:
    """Send this body upstream. It is the client's own object if no rule changed it."""

    body: bytes
    translated: Outgoing | None = None
    """Where it goes instead, if a dialect has translated it."""
    remarks: tuple[str, ...] = ()
    """What it leaves out, if no dialect says so."""


@dataclass(frozen=True, slots=True)
class Supply:
    """Make no connection, and take the reply from this source."""

    source: Source
    message: bytes
    """What the source sends upstream, for a user to see."""


@dataclass(frozen=True, slots=True)
class Refuse:
    """Answer with this error of the relay's own."""

    error: ApiError
    closes: bool = False
    """The client should not use its connection again."""


@dataclass(frozen=True, slots=True)
class Play:
    """Send nothing upstream, and give this reply, which was recorded or made up."""

    script: ReplyScript
    is_recorded: bool = False


type Dispatch = Send | Supply | Refuse | Play | Postpone


# From the driver, while the reply comes.


@dataclass(frozen=True, slots=True)
class Write:
    """Send the client these bytes of a stream. Even with none, send the head if it is held."""

    data: bytes
    last: bool = False


@dataclass(frozen=True, slots=True)
class Edit:
    """Give the client this body, in the same coding, in place of the one that was buffered."""

    body: bytes


@dataclass(frozen=True, slots=True)
class Translate:
    """Give the client this reply in place of the one that was buffered."""

    reply: Reply


@dataclass(frozen=True, slots=True)
class StartOver:
    """Cancel the attempt, and do what `dispatch` says. No further command follows."""

    dispatch: Callable[[], Awaitable[Dispatch]]


type Command = Wait | Write | Edit | Translate | StartOver | End
type Commands = Iterator[Command]

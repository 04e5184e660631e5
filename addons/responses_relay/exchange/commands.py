"""What an exchange asks of whoever drives it: HTTP, a socket, a dry run or a test."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from responses_relay.api.items import History
from responses_relay.dialects.base import Outgoing
from responses_relay.storage.kept import Answered
from responses_relay.storage.notes import Note, Notes

# Clients time out on silence, so a reply's head and its keepalives are held for no more seconds.
MOST_HOLD = 1.0


@dataclass(frozen=True, slots=True)
class Send:
    """Send this body upstream. It is the client's own object if no rule changed it."""

    body: bytes
    translated: Outgoing | None = None
    """Where it goes instead, if a dialect has translated it."""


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
class Resend:
    """Give up this attempt and what is held. Call `Exchange.resend` for the next one."""


@dataclass(frozen=True, slots=True)
class End:
    """The exchange has its outcome."""

    checkpoints: Notes = field(default_factory=dict)
    """They hold only on the socket that carried it."""
    conversation: History | None = None
    """What the response's id stands for on that socket."""


type Command = Deliver | Hold | Save | Resend | End
type Commands = Iterator[Command]

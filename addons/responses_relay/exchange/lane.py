"""One lane of a client's socket: its turns in their order, and the steps that they call for."""

from collections import deque
from dataclasses import dataclass, field

from responses_relay.exchange.admission import Admitted, Exchange
from responses_relay.exchange.attempt import Attempt
from responses_relay.exchange.commands import Deliver, End, Postpone, Send
from responses_relay.exchange.states import Stage
from responses_relay.storage.state.interface import Notes


@dataclass(frozen=True)
class Answer:
    """Send the client this error, or other message, of the relay's own."""

    frame: bytes


type Step = tuple[Exchange | None, Send | Deliver | Answer | Postpone | End]
"""A command, and whose it is. A message that gets no `Send` or `Deliver` is dropped."""


@dataclass
class Lane:
    name: str | None
    running: deque[Attempt] = field(default_factory=deque)
    waiting: deque[Admitted] = field(default_factory=deque)
    latest: Notes = field(default_factory=dict)
    response_id: str | None = None
    """Of the first running attempt."""
    over: Attempt | None = None
    """The attempt that ended last, for which one more event may come."""
    held_end: Step | None = None
    """The `End` of `over`, while a `response.failed` with its token counts may still come."""
    withheld: list[bytes] = field(default_factory=list)
    """Events of a compaction, or the first of a response, which the client may never get."""
    withheld_size: int = 0

    @property
    def stage(self) -> Stage | None:
        return self.running[0].machine.stage if self.running else None

    @property
    def is_idle(self) -> bool:
        return not (self.running or self.waiting or self.held_end)

    @property
    def needs_keepalive(self) -> bool:
        """Whether `relay_retry` is the cause of the lane's silence.

        Before the first event of a first attempt, any silence is the upstream's own.
        """
        if not (self.running and self.running[0].needs_keepalive):
            return False
        waits = self.running[0].admitted.exchange.waits
        return self.stage is Stage.OPENING or bool(waits and waits.taken)

    def withhold(self, data: bytes, limit: int) -> None:
        """Keep an event from the client for now. Beyond the limit, only the latest is kept."""
        if self.withheld_size > limit:
            self.withheld.pop()
        self.withheld.append(data)
        self.withheld_size += len(data)

    def take_end(self) -> list[Step]:
        held = self.held_end
        self.held_end = None
        return [held] if held else []

    def take_withheld(self) -> list[bytes]:
        withheld = self.withheld
        self.withheld = []
        self.withheld_size = 0
        return withheld

    def release_withheld(self, exchange: Exchange) -> list[Step]:
        return [(exchange, Deliver(data)) for data in self.take_withheld()]

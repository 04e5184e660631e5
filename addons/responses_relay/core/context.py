"""What the exchanges of one process share. All of it is bounded, and safe to lose."""

from collections.abc import Callable

from responses_relay.core.delta.backoff import Backoff
from responses_relay.core.delta.evidence import SocketEvidence
from responses_relay.core.delta.misses import LastTurns
from responses_relay.core.dialects.chat.histories import Histories
from responses_relay.core.report.conversations import Tracker
from responses_relay.core.wire.prefixes import Prefixes


class Context:
    def __init__(self, clock: Callable[[], float], warn: Callable[[Exception], None]) -> None:
        """`warn` gets each fault in work that only explains, which must not reach the traffic."""
        self.clock = clock
        self.warn = warn
        self.prefixes = Prefixes()
        self.histories = Histories()
        self.last_turns = LastTurns()
        self.conversations = Tracker(warn)
        self.backoff = Backoff(clock)
        self.evidence = SocketEvidence(clock)

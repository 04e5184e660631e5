"""What the exchanges of one process share. All of it is bounded, and safe to lose."""

from collections.abc import Callable

from responses_relay.api.prefixes import Prefixes
from responses_relay.delta.check import Backoff
from responses_relay.delta.evidence import SocketEvidence
from responses_relay.delta.misses import EarlierRequests
from responses_relay.dialects.chat.histories import Histories
from responses_relay.usage.conversations import Tracker


class Context:
    def __init__(self, clock: Callable[[], float], warn: Callable[[Exception], None]) -> None:
        """`warn` gets each fault in work that only explains, which must not reach the traffic."""
        self.clock = clock
        self.warn = warn
        self.prefixes = Prefixes()
        self.histories = Histories()
        self.earlier_requests = EarlierRequests()
        self.conversations = Tracker(warn)
        self.backoff = Backoff(clock)
        self.evidence = SocketEvidence(clock)

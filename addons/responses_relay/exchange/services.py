"""What the exchanges of one relay share. What it holds in memory is bounded, and safe to lose."""

import asyncio
import random
import secrets
import time
from collections.abc import Callable

from responses_relay.api.prefixes import Prefixes
from responses_relay.delta.checkpoints import forget_checkpoints
from responses_relay.delta.plan import DeltaMemory
from responses_relay.dialects.chat.histories import Histories
from responses_relay.exchange.known_servers import KnownServers
from responses_relay.exchange.socket_pauses import SocketPauses
from responses_relay.storage.local import Conversations
from responses_relay.storage.state.guard import Guard


def raise_fault(error: Exception) -> None:
    raise error


class Services:
    def __init__(
        self,
        clock: Callable[[], float],
        notes: Guard,
        local: Conversations | None = None,
        report_fault: Callable[[Exception], None] = raise_fault,
    ) -> None:
        """`report_fault` gets each exception that is kept from the traffic."""
        self.clock = clock
        self.notes = notes
        self.local = local
        self.report_fault = report_fault
        self.prefixes = Prefixes()
        self.histories = Histories()
        self.known_servers = KnownServers()
        self.socket_pauses = SocketPauses(clock)
        self.deltas = DeltaMemory(clock, report_fault)
        self.is_stopping = False
        """The relay only lets the turns in flight finish, so none may wait for a busy server."""

    async def sleep(self, seconds: float) -> None:
        """Let so much time pass on the `clock`."""
        await asyncio.sleep(seconds)

    def jitter(self) -> float:
        """A random number from 0 to 1."""
        return random.random()

    def new_reply_stamp(self) -> tuple[str, int]:
        """A random name and the Unix time, for a reply that a dialect writes."""
        return secrets.token_hex(12), int(time.time())

    async def forget(self, caller: bytes) -> None:
        """Drop a caller's checkpoints."""
        await self.notes.put([forget_checkpoints(caller, secrets.token_hex(8))])

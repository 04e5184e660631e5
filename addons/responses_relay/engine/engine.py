"""The two points at which an exchange meets the state: before its plan, and after its outcome."""

import secrets
from collections.abc import Callable, Mapping

from responses_relay.core.config import Policy
from responses_relay.core.delta import checkpoints as delta
from responses_relay.core.errors import ApiError
from responses_relay.core.exchange import Context, Exchange
from responses_relay.core.report.facts import Decision
from responses_relay.core.storage.kept import UNAVAILABLE
from responses_relay.core.wire.items import History
from responses_relay.core.wire.jsontext import string_at
from responses_relay.engine.local import Keeper
from responses_relay.state.guard import Guard


class Engine:
    def __init__(self, clock: Callable[[], float], notes: Guard, keeper: Keeper | None) -> None:
        self.context = Context(clock)
        self.notes = notes
        self.keeper = keeper

    async def admit(
        self, exchange: Exchange, on_socket: Mapping[str, History] | None = None
    ) -> ApiError | None:
        """Get an exchange ready to plan, or give the error that answers it.

        `on_socket` has the conversations behind the responses that the client's socket has carried.
        """
        if error := exchange.screen():
            return exchange.answer(error)
        on_socket = on_socket or {}
        if exchange.policy is Policy.LOCAL:
            error = await self.keeper.expand(exchange, on_socket) if self.keeper else UNAVAILABLE
            if error:
                return exchange.answer(error)
        parent = string_at(exchange.request and exchange.request.fields, "previous_response_id")
        found = await self.notes.get(exchange.wanted(on_socket.get(parent or "")))
        if found is not None and (keys := exchange.wanted_further(found)):
            found = {**found, **(await self.notes.get(keys) or {})}
        for doomed in exchange.recall(found):
            if await self.notes.take(doomed.key):
                return exchange.answer(doomed.error, Decision.RETRY_STOPPED)
        return None

    async def save(self, exchange: Exchange) -> None:
        """Write what an exchange has learnt. It is no longer `unsaved`, even if this fails."""
        notes, unkept, exchange.unkept = exchange.take_notes(), exchange.unkept, False
        if unkept and self.keeper:
            await self.keeper.keep(exchange)
        elif unkept:
            exchange.distrust()
        await self.notes.put(notes)

    async def forget(self, caller: bytes) -> None:
        """Drop a caller's checkpoints."""
        await self.notes.put([delta.forget_checkpoints(caller, secrets.token_hex(8))])

"""Where an exchange meets the state: before its plan, and at each `Save`."""

import asyncio
import secrets
from collections.abc import Callable, Iterable, Mapping
from functools import partial

from responses_relay.api import worker
from responses_relay.api.coding import Body
from responses_relay.api.config import Api, Config, Policy
from responses_relay.api.errors import ApiError
from responses_relay.api.items import History
from responses_relay.api.jsontext import string_at
from responses_relay.delta.checkpoints import forget_checkpoints
from responses_relay.delta.evidence import FIRST_EVENT_WAIT
from responses_relay.delta.plan import Socket
from responses_relay.exchange.commands import Save
from responses_relay.exchange.context import Context
from responses_relay.exchange.exchange import Exchange
from responses_relay.exchange.session import Session, Step
from responses_relay.storage.kept import UNAVAILABLE
from responses_relay.storage.local import Conversations
from responses_relay.storage.state.guard import Guard
from responses_relay.usage.facts import Decision

_EVIDENCE_STEP = 0.01


def _raise(error: Exception) -> None:
    raise error


class Engine:
    def __init__(
        self,
        clock: Callable[[], float],
        notes: Guard,
        local: Conversations | None,
        warn: Callable[[Exception], None] = _raise,
    ) -> None:
        self.context = Context(clock, warn)
        self.notes = notes
        self.local = local

    async def admit(
        self, exchange: Exchange, target: str = "", on_socket: Mapping[str, History] | None = None
    ) -> ApiError | None:
        """Get an exchange ready to start, or give the error that answers it.

        `on_socket` has the conversations behind the responses that the client's socket has carried.
        """
        on_socket = on_socket or {}
        error = await worker.run(exchange.screen, exchange.large)
        if error := error or await self._expand(exchange, on_socket):
            return exchange.answer(error)
        run = partial(worker.run, large=exchange.large)
        parent = string_at(exchange.request and exchange.request.fields, "previous_response_id")
        inherited = on_socket.get(parent or "")
        found = await self.notes.get(await run(partial(exchange.wanted, inherited)))
        if found is not None:
            keys = await run(partial(exchange.wanted_further, found))
            found = {**found, **(await self.notes.get(keys) or {})}
        for retry in await run(lambda: list(exchange.recall(found))):
            if await self.notes.take(retry.key):
                return exchange.answer(retry.error, Decision.RETRY_STOPPED)
        error = await run(partial(exchange.translate, target))
        return error and exchange.answer(error)

    async def _expand(
        self, exchange: Exchange, on_socket: Mapping[str, History]
    ) -> ApiError | None:
        if exchange.config.store is not Policy.LOCAL or exchange.api is Api.CHAT:
            return None
        if not (self.local and exchange.request):
            return UNAVAILABLE if exchange.request else None
        expansion = await self.local.expand(exchange, exchange.request, on_socket)
        if isinstance(expansion, ApiError):
            return expansion
        exchange.expand(expansion)
        return await worker.run(exchange.screen, exchange.large)

    async def await_evidence(self, exchange: Exchange, socket: Socket) -> None:
        """Another socket's first event will soon show whether this upstream takes deltas."""
        for _ in range(int(FIRST_EVENT_WAIT / _EVIDENCE_STEP)):
            if not exchange.awaits_evidence(socket):
                return
            await asyncio.sleep(_EVIDENCE_STEP)

    async def run[C](self, commands: Iterable[C | Save], take: Callable[[C], None]) -> None:
        """Carry out each `Save`, and give the other commands to `take`, all in their order."""
        for command in commands:
            if not isinstance(command, Save):
                take(command)
                continue
            if command.answered and self.local:
                command.kept_as(await self.local.keep(command.caller, command.answered))
            more = await worker.run(command.slow, large=True) if command.slow else ()
            await self.notes.put([*command.notes, *more])

    async def from_client(
        self, session: Session, data: bytes, config: Config, take: Callable[[Step], None]
    ) -> Exchange | None:
        """Follow a message on a client's socket. None if it starts no turn, and so passes."""
        body = Body.read(data, "", config.max_request)
        exchange = await worker.attempt(partial(session.exchange_for, body, config))
        if not session.takes(exchange):
            return None
        if not (error := await self.admit(exchange, on_socket=session.known)):
            await self.await_evidence(exchange, session.socket_for(exchange))
        steps = session.from_client(exchange, error)
        await self.run(await worker.run(lambda: list(steps), exchange.large), take)
        return exchange

    async def forget(self, caller: bytes) -> None:
        """Drop a caller's checkpoints."""
        await self.notes.put([forget_checkpoints(caller, secrets.token_hex(8))])

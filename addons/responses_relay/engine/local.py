"""`relay_store=local` against the state: expanding requests, keeping turns, serving them back."""

import logging
import secrets
from collections.abc import Container, Mapping

from responses_relay.core.caller import Caller
from responses_relay.core.errors import ApiError
from responses_relay.core.exchange import Exchange
from responses_relay.core.reply.observer import ResponsesObserver
from responses_relay.core.storage import kept as local
from responses_relay.core.storage import listing
from responses_relay.core.storage.kept import Keeping, Line
from responses_relay.core.text import clip
from responses_relay.core.wire import jsontext
from responses_relay.core.wire.endpoints import StoredResponse
from responses_relay.core.wire.jsontext import Object, dumps, string_at
from responses_relay.state.guard import NOTE_PATIENCE, Guard
from responses_relay.state.interface import Retention, Saved, StateError

logger = logging.getLogger(__name__)

_NOT_SAVED = {
    Saved.PARENT_GONE: "its parent was deleted or evicted meanwhile",
    Saved.TOO_LARGE: "its conversation alone is larger than relay_local_size",
}


class Keeper:
    def __init__(self, guard: Guard, retention: Retention) -> None:
        self.guard = guard
        self._state = guard.state
        self._retention = retention

    async def _load(self, key: bytes, ancestors: bool = True) -> Line:
        return await self.guard.run(self._state.load(key, self._retention, ancestors))

    async def _line(self, caller: Caller, response_id: str, ancestors: bool = True) -> Line:
        line = await self._load(local.turn_key(caller.digest, response_id), ancestors)
        return line or await self._load(
            local.turn_key(caller.earlier_digest, response_id), ancestors
        )

    async def expand(self, exchange: Exchange, on_socket: Container[str]) -> ApiError | None:
        """Put the whole conversation into the exchange's request."""
        try:
            return await self._expand(exchange, on_socket)
        except StateError:
            return local.UNAVAILABLE

    async def _expand(self, exchange: Exchange, on_socket: Container[str]) -> ApiError | None:
        request, caller = exchange.request, exchange.caller
        assert request
        if not request.comparable:
            message = (
                "relay_store=local cannot keep this request: it repeats a key, "
                "or its `input` is neither a string nor a list of a usable length."
            )
            return ApiError(400, message, "invalid_value", param="input")
        parent = request.fields.get("previous_response_id")
        keeping = exchange.keeping = Keeping(
            dumps(parent), request.fields.get("store") is not False
        )
        keeping.in_doubt = self.guard.down
        line: Line = []
        if parent is not None:
            line = await self._line(caller, str(parent))
            if not local.is_whole(line):
                keeping.kept = False
                # The socket still has that response, though the client had it not kept.
                known = isinstance(parent, str) and parent in on_socket
                return None if known else local.not_found("Previous response", parent)

        references = local.references(request)
        added = local.resolve(request, references, await self._named(caller, references, line))
        if isinstance(added, ApiError):
            return added
        if line or references:
            whole = jsontext.concatenate(*local.items_of(line), added)
            exchange.read(request.document.edit({"input": whole, "previous_response_id": None}))
        keeping.input, keeping.parent = added, line[0].key if line else None
        if keeping.kept and not line:
            await self._link(exchange, keeping)
        return exchange.screen()

    async def _named(
        self, caller: Caller, references: dict[int, Object], line: Line
    ) -> dict[str, bytes]:
        """The items behind references. The conversation's own come first, as ids may repeat."""
        if not references:
            return {}
        known = local.items_by_id(local.items_of(line))
        missing = {string_at(item, "id") or "" for item in references.values()} - known.keys()
        digests = (caller.digest, caller.earlier_digest)
        names = [local.item_name(digest, name) for digest in digests for name in missing]
        keys = await self.guard.run(self._state.find(names)) if names else {}
        for key in dict.fromkeys(keys[name] for name in names if name in keys):
            known = local.items_by_id(local.items_of(await self._load(key, False))) | known
        return known

    async def _link(self, exchange: Exchange, keeping: Keeping) -> None:
        """A client that resends its whole history should not have it kept again on every turn."""
        request = exchange.request
        if not (request and request.history.from_model(1)) or self.guard.down:
            return
        if not (earlier := local.earlier_turns(exchange.caller.digest, request.history)):
            return
        try:
            if found := await self.guard.run(self._state.find([*earlier]), NOTE_PATIENCE):
                name = max(found, key=earlier.__getitem__)
                if local.is_whole(await self._load(found[name])):
                    keeping.parent, keeping.input = found[name], request.items_from(earlier[name])
        except StateError:
            pass  # The request needs nothing from the store.

    async def keep(self, exchange: Exchange) -> None:
        keeping, observer, request = exchange.keeping, exchange.observer, exchange.request
        assert keeping and request and isinstance(observer, ResponsesObserver)
        caller, response_id = exchange.caller.digest, observer.response["id"]
        saved, keeping.in_doubt = None, False
        try:
            while saved in (None, Saved.KEY_TAKEN):
                if saved:  # Some servers repeat ids, and this one names another conversation.
                    keeping.renamed = f"{response_id}_{secrets.token_hex(8)}"
                turn = keeping.turn(caller, response_id, observer.raw_response())
                names = local.names_of(caller, turn, request.history)
                saved = await self.guard.run(self._state.save(turn, names, self._retention))
        except StateError:
            pass  # The guard has warned.
        finally:
            keeping.kept = saved is Saved.YES
        if saved in _NOT_SAVED:
            logger.warning(f"relay: a response was not kept: {_NOT_SAVED[saved]}.")

    async def serve(
        self, caller: Caller, method: str, target: StoredResponse, query: Mapping[str, str]
    ) -> bytes | ApiError:
        """Answer a GET or DELETE of a kept response."""
        if query.get("stream") == "true":
            message = "relay_store=local keeps responses, not their events."
            return ApiError(400, message, "unsupported_parameter", param="stream")
        try:
            if method == "DELETE":
                digests = (caller.digest, caller.earlier_digest)
                keys = [local.turn_key(digest, target.id) for digest in digests]
                if any([await self.guard.run(self._state.delete(key)) for key in keys]):
                    return dumps({"id": target.id, "object": "response", "deleted": True})
            elif line := await self._line(caller, target.id, ancestors=target.input_items):
                if not target.input_items:
                    return line[0].whole_response()
                if local.is_whole(line):
                    return listing.input_items(line, query)
        except StateError:
            return local.UNAVAILABLE
        return ApiError(404, f"Response with id '{clip(target.id, 200)}' not found.", "not_found")

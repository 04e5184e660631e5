"""`relay_store=local` against the state: expanding requests, keeping turns, serving them back."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from itertools import batched

from responses_relay.api.caller import Caller
from responses_relay.api.endpoints import StoredResponse
from responses_relay.api.errors import ApiError
from responses_relay.api.items import History
from responses_relay.api.jsontext import DIGEST_SIZE, Object, dumps, string_at
from responses_relay.api.request import Request
from responses_relay.storage import expanding, kept, listing
from responses_relay.storage.kept import Answered, Expansion, KeptTurn, Line
from responses_relay.storage.parts import PART_ITEMS, SavedPart, parts_of
from responses_relay.storage.state.guard import Guard
from responses_relay.storage.state.interface import Retention, Saved, StateError
from responses_relay.support import worker
from responses_relay.support.lru import Lru
from responses_relay.support.pacing import PIECE
from responses_relay.support.text import clip

logger = logging.getLogger(__name__)

_NOT_SAVED = {
    Saved.PARENT_GONE: "its earlier turns were deleted or evicted",
    Saved.TOO_LARGE: "its conversation alone is larger than relay_local_size",
}


class _NotKept(Exception):
    pass


class Conversations:
    def __init__(self, guard: Guard, retention: Retention) -> None:
        self.guard = guard
        self._state = guard.state
        self._retention = retention

    async def _load(self, key: bytes, ancestors: bool = True) -> Line:
        return await self.guard.run(self._state.load(key, self._retention, ancestors))

    async def _find(self, names: Iterable[bytes]) -> dict[bytes, bytes]:
        wanted = list(names)
        if not wanted:
            return {}
        return await self.guard.run(self._state.find(wanted))

    async def _line(self, caller: Caller, response_id: str, ancestors: bool = True) -> Line:
        line = await self._load(kept.turn_key(caller.digest, response_id), ancestors)
        if line:
            return line
        return await self._load(kept.turn_key(caller.earlier_digest, response_id), ancestors)

    async def expand(
        self,
        caller: Caller,
        request: Request,
        parse: Callable[[bytes], Request],
        limit: int,
        keeps: bool,
        on_socket: Lru[str, History],
    ) -> Expansion | ApiError:
        """Put the whole conversation into a request, which may grow to `limit` bytes."""
        if not request.comparable:
            return expanding.NOT_COMPARABLE
        parent = request.fields.get("previous_response_id")
        line: Line = []
        try:
            if parent is not None:
                line = await self._line(caller, str(parent))
                if not kept.is_whole(line):
                    # The socket still has that response, though the client had it not kept.
                    if isinstance(parent, str) and parent in on_socket:
                        return Expansion(request, dumps(parent))
                    return expanding.not_found("Previous response", parent)
            references = await worker.run(partial(expanding.references, request), request.large)
            added = await self._resolve(caller, request, references, line, limit)
        except StateError:
            return kept.UNAVAILABLE
        if isinstance(added, ApiError):
            return added
        if line or references:
            join = partial(expanding.with_conversation, request, line, added, limit)
            whole = await worker.attempt(join)
            if isinstance(whole, ApiError):
                return whole
            request = await worker.attempt(partial(parse, whole))
        keep = keeps and request.fields.get("store") is not False
        above = line[0].key if line else None
        return Expansion(request, dumps(parent), keep, self.guard.down, above, added)

    async def _resolve(
        self,
        caller: Caller,
        request: Request,
        references: dict[int, Object],
        line: Line,
        limit: int,
    ) -> bytes | ApiError:
        known = {}
        if references:
            ids = {string_at(item, "id") or "" for item in references.values()}
            known = await self._named(caller, ids, line)
        resolve = partial(expanding.resolve, request, references, known, limit)
        if request.large:
            return await worker.run(resolve, large=True)
        return await worker.attempt(resolve)

    async def _named(self, caller: Caller, ids: set[str], line: Line) -> dict[str, bytes]:
        """The items behind references. The conversation's own come first, as ids may repeat."""
        known = await worker.attempt(partial(expanding.items_by_id, line))
        loaded: set[bytes] = set()
        for digest in (caller.digest, caller.earlier_digest):
            for missing in batched(ids - known.keys(), PART_ITEMS):
                found = await self._find(kept.item_name(digest, name) for name in missing)
                placed = filter(None, (kept.key_in(digest, name) for name in missing))
                for key in {*found.values(), *placed} - loaded:
                    loaded.add(key)
                    turns = await self._load(key, ancestors=False)
                    more = await worker.attempt(partial(expanding.items_by_id, turns))
                    known |= {name: raw for name, raw in more.items() if name not in known}
        return known

    async def keep(self, caller: bytes, answered: Answered) -> str | None:
        """Returns the id that the response is kept under."""
        parent = answered.expansion.parent
        added = answered.expansion.added
        request = answered.expansion.request
        name = answered.id
        try:
            if parent is None and request.history.latest_reply():
                parent = await self._keep_history(caller, request)
                added = b"[]"
            async with self._in_parts(caller, parent, added) as (above, last):
                turn = partial(answered.turn, caller, parent=above, added=last.items)
                while not await self._save(caller, turn(name), last):
                    # Some servers repeat ids, and this one names another conversation.
                    name = f"{answered.id}_{secrets.token_hex(8)}"
            return name
        except _NotKept as why:
            logger.warning(f"relay: a response was not kept: {why}.")
        except StateError:
            pass  # The guard has warned.
        return None

    async def _keep_history(self, caller: bytes, request: Request) -> bytes:
        """A client that resends its whole history should not have it kept again on every turn."""
        key = kept.history_key(caller, request.history)
        earlier = None
        held = 0
        lengths = kept.earlier_histories(caller, request.history)
        found = await self._find(lengths)
        if found:
            earlier = max(found, key=lengths.__getitem__)
            held = lengths[earlier]
        if earlier != key:
            added = await worker.attempt(partial(request.items_from, held))
            async with self._in_parts(caller, earlier, added) as (above, last):
                if not await self._save(caller, last.as_turn(key, above), last):
                    await self._discard(above, down_to=earlier)  # Another request was first.
        return key

    @asynccontextmanager
    async def _in_parts(
        self, caller: bytes, parent: bytes | None, added: bytes
    ) -> AsyncIterator[tuple[bytes | None, SavedPart]]:
        """Saves all but the last part of these items. Gives that part after its parent's key."""
        parts = await worker.attempt(partial(parts_of, caller, added))
        *leading, last = parts
        if leading and sum(part.size for part in parts) > self._retention.size:
            raise _NotKept(_NOT_SAVED[Saved.TOO_LARGE])  # Before any part evicts another turn.
        above = parent
        try:
            for part in leading:
                key = caller + kept.HISTORY + secrets.token_bytes(DIGEST_SIZE)
                await self._save(caller, part.as_turn(key, above), part)
                above = key
                if part.size > PIECE:
                    await asyncio.sleep(0)  # A state in memory never waits.
            yield above, last
        except _NotKept:
            await self._discard(above, down_to=parent)
            raise

    async def _discard(self, part: bytes | None, down_to: bytes | None) -> None:
        if part and part != down_to:
            await self.guard.run(self._state.delete(part))

    async def _save(self, caller: bytes, turn: KeptTurn, part: SavedPart) -> bool:
        """False if its key is taken. Raises `_NotKept`."""
        # An id that the client sent back goes on naming the turn that has it already.
        names = part.names - (await self._find(part.names)).keys()
        names |= {kept.item_name(caller, name) for name in kept.output_ids(turn)}
        if kept.is_history(turn.key):
            names.add(turn.key)
        save = self._state.save(turn, [*names], self._retention)
        saved = await self.guard.run(save, size=turn.size(()))
        if saved in _NOT_SAVED:
            raise _NotKept(_NOT_SAVED[saved])
        return saved is Saved.YES

    async def serve(
        self, caller: Caller, method: str, target: StoredResponse, query: Mapping[str, str]
    ) -> bytes | ApiError:
        """Answer a GET or DELETE of a kept response."""
        if query.get("stream") == "true":
            message = "relay_store=local keeps responses, not their events."
            return ApiError(400, message, "unsupported_parameter", param="stream")
        body: bytes | ApiError | None
        try:
            if method == "DELETE":
                body = await self._delete(caller, target.id)
            else:
                body = await self._fetch(caller, target, query)
        except StateError:
            return kept.UNAVAILABLE
        message = f"Response with id '{clip(target.id, 200)}' not found."
        return body or ApiError(404, message, "not_found")

    async def _delete(self, caller: Caller, response_id: str) -> bytes | None:
        body = None
        for digest in (caller.digest, caller.earlier_digest):
            if await self.guard.run(self._state.delete(kept.turn_key(digest, response_id))):
                body = dumps({"id": response_id, "object": "response", "deleted": True})
        return body

    async def _fetch(
        self, caller: Caller, target: StoredResponse, query: Mapping[str, str]
    ) -> bytes | ApiError | None:
        line = await self._line(caller, target.id, ancestors=target.input_items)
        if line and not target.input_items:
            return line[0].whole_response()
        if not kept.is_whole(line):
            return None
        large = kept.size_of(line) > PIECE
        return await worker.run(partial(listing.input_items, line, query), large)

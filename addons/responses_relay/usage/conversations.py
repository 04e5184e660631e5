"""Each exchange as a turn of a conversation: placed when it starts, and counted when it ends."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from responses_relay.api import items, jsontext, pacing
from responses_relay.api.caller import Caller
from responses_relay.api.items import History
from responses_relay.api.jsontext import object_at, string_at
from responses_relay.api.lru import Lru
from responses_relay.api.request import Request
from responses_relay.api.text import clip, inert
from responses_relay.usage import breaks
from responses_relay.usage.breaks import COMPACTIONS, MAX_NAME, CacheBreak, Predecessor, Prompt
from responses_relay.usage.lineage import Conversation, ConversationNames, Lineage
from responses_relay.usage.tally import Rate, Tally, Tokens
from responses_relay.usage.turns import CountedTurn, Place, ReplyFacts

_BUDGET = 4 * 1024**2
_MAX_CACHE_KEY = 64  # OpenAI's limit.
_MOST_UNCONFIRMED = 8
# What these find is billed as input, but is no part of the prompt that the next turn repeats.
_HOSTED_CALLS = ("web_search_call", "file_search_call", "code_interpreter_call", "mcp_call")


class Tracker:
    def __init__(self, warn: Callable[[Exception], None], budget: int = _BUDGET) -> None:
        """After a fault, which goes to `warn`, a turn stands in a conversation of its own."""
        self._warn = warn
        self._lineage = Lineage(budget)
        self._uses: Lru[bytes, int] = Lru(budget // 2048)
        self._caching: Lru[bytes, bool] = Lru(budget // 2048)
        """The callers and models for which an upstream has shown that it has a cache."""

    def place(self, caller: Caller, request: Request | None, now: float) -> Place:
        try:
            return self._place(caller, request, now)
        except pacing.TooMuch:
            raise
        except Exception as error:
            self._warn(error)
        names = ConversationNames(caller.digest)
        alone = Conversation(-1, names, "", Tally("unknown"))
        return Place(caller, None, names, alone, Prompt(), None, now)

    def _place(self, caller: Caller, request: Request | None, now: float) -> Place:
        fields = request.fields if request else {}
        # OpenAI's Conversations API keeps the history under this name.
        held = string_at(fields, "conversation") or object_at(fields, "conversation").get("id")
        key, parent = fields.get("prompt_cache_key"), fields.get("previous_response_id")
        thread = dict(caller.headers).get("thread-id") or held
        said = (thread, caller.conversation, key, parent)
        names = ConversationNames(caller.digest, *map(_digest, said))
        # Without its `details`, which do not matter here, a history takes a third less memory.
        history = History(request.history.digests, request.history.kinds) if request else History()
        instructions = request.field_digests.get("instructions") if request else None
        conversation = self._lineage.find(names, history, instructions)
        conversation = conversation or self._begin(caller, request, names)
        if parent or held:
            turns = (turn for turn in conversation.recent if turn.answered)
            before = next(
                (turn for turn in turns if held or turn.response_id == names.parent), None
            )
            history = before.ended + history if before else history
        else:
            before = conversation.predecessor_of(history)
        prompt = before.prompt if before else Prompt()
        prompt = prompt.followed_by(request, history) if request else Prompt()
        return Place(caller, request, names, conversation, prompt, before, now)

    def _begin(
        self, caller: Caller, request: Request | None, names: ConversationNames
    ) -> Conversation:
        """The cache key rests on the first request alone, so that relays agree on it."""
        key = caller.conversation or string_at(request and request.fields, "prompt_cache_key")
        if not key:
            instructions = request.field_digests.get("instructions", b"") if request else b""
            history = request.history if request else History()
            opening = history.at(history.kinds.find(items.USER))
            key = _digest((caller.digest + instructions + opening + names.parent).hex()).hex()
        elif len(key) > _MAX_CACHE_KEY or not key.isprintable():
            key = _digest(key).hex()
        use = caller.digest + _digest(key)
        uses = self._uses.get(use) or 0
        self._uses.put(use, uses + 1)
        name = _digest([key, uses]).hex() if uses else key
        return self._lineage.begin(names, key, Tally(_shown(caller, name) or ""))

    def close(self, place: Place, reply: ReplyFacts, now: float) -> CountedTurn:
        try:
            return self._close(place, reply, now)
        except Exception as error:
            self._warn(error)
        tokens = Tokens.of(reply.usage)
        return CountedTurn(place, 1, Rate(), tokens, tokens, now, ())

    def _close(self, place: Place, reply: ReplyFacts, now: float) -> CountedTurn:
        conversation, tally = place.conversation, place.conversation.tally
        rate = Rate(
            _shown(place.caller, string_at(place.request and place.request.fields, "model")),
            _shown(place.caller, string_at(reply.response, "model")),
            _shown(place.caller, string_at(reply.response, "service_tier")),
        )
        tokens = Tokens.of(reply.usage)
        tally.add_turn(rate, tokens, place.started, now)
        tally.add_items(place.largest_new(tally.turns, tally.least_large))
        found = self._confirm(place, tokens, _break_in(place, reply, tally.turns))
        for one in found:
            tally.add_break(one)
        self._lineage.remember(conversation, place.names, _predecessor(place, reply, now))
        return CountedTurn(place, tally.turns, rate, tokens, tally.tokens, now, found)

    def _confirm(
        self, place: Place, tokens: Tokens, found: CacheBreak | None
    ) -> tuple[CacheBreak, ...]:
        """Many servers with no cache report 0 cached tokens, so a break waits for one cache hit."""

        def key(prompt: Prompt) -> bytes:
            return place.names.caller + prompt.parts.get("model", b"")

        if tokens.cached or tokens.cache_write:
            self._caching.put(key(place.prompt), True)
        conversation = place.conversation
        waiting = [*conversation.unconfirmed, found] if found else conversation.unconfirmed
        if place.before and self._caching.get(key(place.before.prompt)):
            conversation.unconfirmed = []
            return tuple(waiting)
        conversation.unconfirmed = waiting[-_MOST_UNCONFIRMED:]
        return ()


def _break_in(place: Place, reply: ReplyFacts, number: int) -> CacheBreak | None:
    """A request to compact has other tools and settings, so it is not held to the turn before."""
    before, request = place.before, place.request
    if reply.compacts or not (before and request and request.comparable):
        return None
    if not (lost := breaks.lost_tokens(before, reply.usage)):
        return None
    change = breaks.explain(before, place.prompt, request, place.started)
    if not breaks.is_break(change, lost, reply.usage.cached or 0):
        return None
    reason = _shown(place.caller, change.reason, 4 * MAX_NAME) or ""
    return CacheBreak(number, lost, replace(change, reason=reason))


def _predecessor(place: Place, reply: ReplyFacts, now: float) -> Predecessor:
    prompt, before = place.prompt, place.before
    tokens = (reply.usage.input or 0) if place.request and place.request.comparable else 0
    if not reply.types.isdisjoint(_HOSTED_CALLS):
        tokens = min(tokens, before.tokens if before else 0)
    ended = prompt.history + reply.history
    if reply.compacts and reply.answered:
        ended = reply.history
        if before:
            prompt, tokens = replace(before.prompt, history=prompt.history), before.tokens
    return Predecessor(
        prompt,
        ended,
        reply.sizes,
        _digest(reply.response.get("id")),
        tokens,
        now,
        reply.answered,
        compacted=reply.compacts or not reply.types.isdisjoint(COMPACTIONS),
        chained=place.inherited > 0,
    )


def _digest(value: Any) -> bytes:
    return jsontext.digest(value) if value else b""


def _shown(caller: Caller, text: str | None, limit: int = MAX_NAME) -> str | None:
    return clip(inert(clip(caller.redact(text), limit)), limit) if text else None

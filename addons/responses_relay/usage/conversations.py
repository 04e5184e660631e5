"""Each exchange as a turn of a conversation: placed as it arrives, and counted from its record."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from heapq import nlargest
from itertools import chain, count
from operator import sub
from typing import Any

from responses_relay.api import items, jsontext
from responses_relay.api.caller import MAX_NAME, Caller, shown
from responses_relay.api.chat_outcome import ChatOpening
from responses_relay.api.endpoints import Api
from responses_relay.api.item_types import COMPACTIONS, item_type
from responses_relay.api.items import History
from responses_relay.api.jsontext import Object, object_at, string_at
from responses_relay.api.request import Request
from responses_relay.exchange.admission import Exchange
from responses_relay.exchange.record import Decision, Record
from responses_relay.support.lru import Lru
from responses_relay.support.pacing import LARGE
from responses_relay.usage import breaks
from responses_relay.usage.background import BackgroundTurns
from responses_relay.usage.breaks import BreakCause, CacheBreak, Predecessor, Prompt
from responses_relay.usage.charges import charge_of_call, charges_of, rate_of
from responses_relay.usage.estimate import BYTES_PER_TOKEN, tokens_in_json
from responses_relay.usage.lineage import Conversation, ConversationNames, Lineage
from responses_relay.usage.paid_calls import PaidCall
from responses_relay.usage.tally import LARGEST, Charge, LargeItem, Rate, Tally, Tokens

_BUDGET = 4 * 1024**2
_MAX_CACHE_KEY = 64  # OpenAI's limit.
_MOST_UNCONFIRMED = 8
_MEASURED = 64
_MOST_MODELS = 256
_TURN_METADATA = "x-codex-turn-metadata"
_PARENT_THREAD = "x-codex-parent-thread-id"
_NOT_BILLED = (Decision.REPLAYED, Decision.INJECTED, Decision.OTHER_ADDON)


@dataclass(frozen=True, slots=True, eq=False, weakref_slot=True)
class Place:
    """Where a request stands in its conversation."""

    caller: Caller
    request: Request | None
    names: ConversationNames
    conversation: Conversation
    prompt: Prompt
    before: Predecessor | None
    started: float

    @property
    def inherited(self) -> int:
        """How many items the request leaves to its parent."""
        if self.request is None:
            return 0
        return len(self.prompt.history) - len(self.request.history)

    @property
    def known(self) -> int:
        """How many first items the conversation had already."""
        if self.before is None:
            return 0
        return self.prompt.history.shared_with(self.before.ended)

    def estimated_prompt(self) -> Tokens:
        """The input tokens by the request's size. What the turn before had goes by its counts."""
        request = self.request
        before = self.before
        tally = self.conversation.tally
        if request is None:
            return Tokens(replies=1)
        if not (before and before.tokens and self.repeats(before)):
            inherited = tally.latest_size if self.inherited else 0
            return Tokens(input=inherited + tokens_in_json(request.document.data), replies=1)
        new = tokens_in_json(
            request.items_from(max(0, len(before.prompt.history) - self.inherited))
        )
        if self.inherited:
            new += sum(before.output_sizes) // BYTES_PER_TOKEN
        cached = before.tokens if tally.tokens.cached or tally.tokens.cache_write else 0
        return Tokens(input=before.tokens + new, cached=cached, replies=1)

    def repeats(self, before: Predecessor) -> bool:
        """Whether this prompt begins with the whole of that turn's."""
        earlier = before.prompt
        return self.prompt.fields == earlier.fields and self.known >= len(earlier.history)


@dataclass(frozen=True, slots=True)
class CountedTurn:
    place: Place
    number: int
    rate: Rate
    charges: tuple[Charge, ...]
    """One for each attempt that may have been billed."""
    totals: Tokens
    """The conversation's, up to and including this turn."""
    ended: float
    breaks: tuple[CacheBreak, ...]
    """Its own, after any earlier ones that its cache hit confirms."""
    replayed: bool = False
    """Its reply came from a recording or another addon, so nobody was billed this time."""

    @property
    def tokens(self) -> Tokens:
        """All that was billed, with the relay's own attempts."""
        if len(self.charges) == 1:
            return self.charges[0].tokens
        return sum((charge.tokens for charge in self.charges), Tokens())

    @property
    def estimate(self) -> Tokens | None:
        """What stands in for the counts of a reply that gave none."""
        return next((one.estimate for one in self.charges if one.estimate.replies), None)

    @property
    def reply_tokens(self) -> Tokens:
        """Those of the reply that the client got."""
        return next((charge.tokens for charge in self.charges if not charge.added), Tokens())

    @property
    def cache_break(self) -> CacheBreak | None:
        return next((one for one in self.breaks if one.turn == self.number), None)

    def add_to(self, total: Tally) -> None:
        total.add_turn(self.rate, self.charges, self.place.started, self.ended)
        for found in self.breaks:
            total.add_break(found)


class Tracker:
    def __init__(self, report_fault: Callable[[Exception], None], budget: int = _BUDGET) -> None:
        """This only labels. After a fault, a turn stands in a conversation of its own."""
        self._report_fault = report_fault
        self.background = BackgroundTurns()
        self._lineage = Lineage(budget)
        self._uses: Lru[bytes, int] = Lru(budget // 2048)
        self._caching: Lru[bytes, bool] = Lru(budget // 2048)
        """The callers and models for which an upstream has shown that it has a cache."""
        self._served_by: Lru[tuple[bytes, str | None], str] = Lru(_MOST_MODELS)
        """By caller and model, the model that the latest reply named."""

    def place(self, exchange: Exchange) -> Place:
        try:
            return self._place(exchange)
        except Exception as error:
            self._report_fault(error)
        names = ConversationNames(exchange.caller.digest)
        alone = Conversation(-1, names, "", Tally("unknown"))
        return Place(exchange.caller, None, names, alone, Prompt(), None, exchange.started)

    def count(self, place: Place, record: Record, is_over: bool = True) -> CountedTurn:
        """Call this once, and before the client can send its next request.

        If the reply is not over, counts may yet follow its error, and `amend` must be called.
        """
        try:
            return self._count(place, record, is_over)
        except Exception as error:
            self._report_fault(error)
        charges = tuple(Charge.of(Rate(), usage) for usage in (*record.added, record.usage))
        return CountedTurn(place, 1, Rate(), charges, Tokens.of(record.usage), record.ended, ())

    def count_call(self, call: PaidCall) -> CountedTurn:
        """Count a paid call as a turn. One caller's calls to one API make one conversation."""
        caller = call.caller
        names = ConversationNames(caller.digest, thread=_digest([call.name]))
        conversation = self._lineage.find(names, History(), None, lambda index: b"")
        if conversation is None:
            key = f"{call.name.replace('/', '-')}-{_digest(caller.digest.hex()).hex()[:8]}"
            conversation = self._begin(caller, names, key)
        tally = conversation.tally
        rate = rate_of(call)
        charges = (charge_of_call(call, rate),)
        tally.add_turn(rate, charges, call.started, call.ended)
        self._lineage.refresh(conversation)
        place = Place(caller, None, names, conversation, Prompt(), None, call.started)
        replayed = call.decision in _NOT_BILLED
        return CountedTurn(
            place, tally.turns, rate, charges, tally.tokens, call.ended, (), replayed
        )

    def amend(self, turn: CountedTurn, record: Record) -> CountedTurn:
        """Add the counts that came after the error at which a turn was counted, or an estimate."""
        if record.outcome is None or record.outcome.failure is None:
            return turn
        rate = self._rate_of(record)
        late = charges_of(record, rate, turn.place.estimated_prompt)[len(turn.charges) :]
        for charge in late:
            turn.place.conversation.tally.add_charge(charge)
            charges = (*turn.charges, charge)
            turn = replace(turn, rate=rate, charges=charges, totals=turn.totals + charge.tokens)
        return turn

    def _place(self, exchange: Exchange) -> Place:
        caller = exchange.caller
        request = exchange.request
        fields: Object = {}
        history = History()
        instructions = None
        if request:
            fields = request.fields
            # Without its `details`, which do not matter here, a history takes a third less memory.
            history = History(request.history.digests, request.history.kinds)
            instructions = request.field_digests.get("instructions")
        # OpenAI's Conversations API keeps the history under this name.
        held = string_at(fields, "conversation") or object_at(fields, "conversation").get("id")
        names = ConversationNames(
            caller.digest,
            thread=_digest(dict(caller.headers).get("thread-id") or held),
            session=_digest(caller.conversation),
            cache_key=_digest(fields.get("prompt_cache_key")),
            parent=_digest(fields.get("previous_response_id")),
        )
        if names.parent:
            self.background.release(caller.digest, string_at(fields, "previous_response_id"))
        conversation = self._lineage.find(
            names, history, instructions, partial(_chat_opening_at, request)
        )
        if conversation is None:
            key = _cache_key(caller, fields, names, history, instructions)
            conversation = self._begin(caller, names, key)
            conversation.tally.parent = _parent_thread(caller, fields)
        conversation.is_waiting = True

        if held or names.parent:
            before = _named_predecessor(conversation, names, any_will_do=bool(held))
            if before:
                history = before.ended + history
        else:
            before = conversation.predecessor_of(history, breaks.fields_of(request))
        prompt = Prompt()
        if request and before:
            prompt = before.prompt
        if request:
            prompt = prompt.followed_by(request, history)
        return Place(caller, request, names, conversation, prompt, before, exchange.started)

    def _begin(self, caller: Caller, names: ConversationNames, key: str) -> Conversation:
        use = caller.digest + _digest(key)
        uses = self._uses.get(use) or 0
        self._uses.put(use, uses + 1)
        name = key
        if uses:
            name = _digest([key, uses]).hex()
        return self._lineage.begin(names, key, Tally(shown(caller, name) or ""))

    def _rate_of(self, record: Record) -> Rate:
        """The record's rate. If its reply was cut and named no model, the latest reply's serves.

        The request may have only a deployment's name.
        """
        rate = rate_of(record)
        asked = (record.caller.digest, rate.model)
        if rate.served_by:
            self._served_by.put(asked, rate.served_by)
        elif not record.usage.reported:
            return replace(rate, served_by=self._served_by.get(asked))
        return rate

    def _count(self, place: Place, record: Record, is_over: bool) -> CountedTurn:
        conversation = place.conversation
        tally = conversation.tally
        rate = self._rate_of(record)
        charges = charges_of(record, rate, place.estimated_prompt)
        if not is_over and record.outcome and record.outcome.failure:
            charges = tuple(one for one in charges if one.added or one.tokens.replies)
        tokens = Tokens.of(record.usage)
        tally.add_turn(rate, charges, place.started, record.ended)
        tally.add_items(_largest_new(place, tally))
        found = self._confirm(place, tokens, _break_in(place, record, tally.turns))
        for one in found:
            tally.add_break(one)
        self._lineage.remember(conversation, place.names, _predecessor(place, record))
        replayed = record.decision in _NOT_BILLED
        return CountedTurn(
            place, tally.turns, rate, charges, tally.tokens, record.ended, found, replayed
        )

    def _confirm(
        self, place: Place, tokens: Tokens, found: CacheBreak | None
    ) -> tuple[CacheBreak, ...]:
        """Many servers with no cache report 0 cached tokens, so a break waits for one cache hit."""

        def key(prompt: Prompt) -> bytes:
            return place.names.caller + prompt.parts.get("model", b"")

        if tokens.cached or tokens.cache_write:
            self._caching.put(key(place.prompt), True)
        conversation = place.conversation
        waiting = conversation.unconfirmed
        if found:
            waiting.append(found)
        if place.before and self._caching.get(key(place.before.prompt)):
            conversation.unconfirmed = []
            return tuple(waiting)
        conversation.unconfirmed = waiting[-_MOST_UNCONFIRMED:]
        return ()


def _cache_key(
    caller: Caller,
    fields: Object,
    names: ConversationNames,
    history: History,
    instructions: bytes | None,
) -> str:
    """It rests on the conversation's first request alone, so that relays agree on it."""
    key = caller.conversation or string_at(fields, "prompt_cache_key")
    if not key:
        opening = history.at(history.kinds.find(items.USER))
        return _digest((caller.digest + (instructions or b"") + opening + names.parent).hex()).hex()
    return _as_key(key)


def _as_key(key: str) -> str:
    if len(key) > _MAX_CACHE_KEY or not key.isprintable():
        return _digest(key).hex()
    return key


def _parent_thread(caller: Caller, fields: Object) -> str | None:
    """The id of the conversation whose subagent this is. On a socket, each message says it."""
    named = dict(caller.headers).get(_PARENT_THREAD)
    named = named or string_at(object_at(fields, "client_metadata"), _PARENT_THREAD)
    if not named or named == caller.conversation:
        return None
    return shown(caller, _as_key(named))


def _chat_opening_at(request: Request | None, index: int) -> bytes:
    if request is None or request.key != "messages" or request.size_of(index) > LARGE:
        return b""
    opening = ChatOpening()
    opening.see(request.items(index, index + 1)[0])
    return _digest(str(opening))


def _asks_for_summary(place: Place) -> bool:
    """Whether this is Codex's own compaction. A socket's headers are only of its first request."""
    if place.request is None:
        return False
    said = string_at(object_at(place.request.fields, "client_metadata"), _TURN_METADATA)
    said = said or dict(place.caller.headers).get(_TURN_METADATA, "")
    if "compaction" not in said:
        return False
    metadata = jsontext.load_object(said.encode(errors="replace"))
    return string_at(metadata, "request_kind") == "compaction"


def _named_predecessor(
    conversation: Conversation, names: ConversationNames, any_will_do: bool
) -> Predecessor | None:
    for turn in conversation.recent:
        if turn.answered and (any_will_do or turn.response_id == names.parent):
            return turn
    return None


def _largest_new(place: Place, tally: Tally) -> list[LargeItem]:
    """Candidates for the largest items, among those that no earlier turn has measured."""
    request = place.request
    if request is None:
        return []
    inherited = place.inherited
    first = 0
    if place.before:
        measured = min(place.known, len(place.before.prompt.history))
        first = max(0, measured - inherited)
    indexes = _longest(request, first, tally.least_large)
    sizes = [(request.size_of(index), inherited + index) for index in indexes]
    if inherited and place.before:  # The parent's reply is context too, though it is never sent.
        sizes += zip(reversed(place.before.output_sizes), count(inherited - 1, -1))
    history = place.prompt.history
    return [
        LargeItem(
            size, index + 1, tally.turns, _kind_at(index, history, request), history.at(index)
        )
        for size, index in sizes
    ]


def _longest(request: Request, first: int, least: int) -> list[int]:
    if not request.ends:  # The input is a string.
        return list(range(first, len(request.history)))
    ends = request.ends[first:]
    starts = chain(request.ends[first - 1 : first] or [0], ends)
    spans = zip(map(sub, ends, starts), count(first))
    return [index for span, index in nlargest(LARGEST, spans) if span > least]


def _kind_at(index: int, history: History, request: Request) -> int:
    """Chat's `tool` role counts as a system message, but comes after an assistant's."""
    kind = history.kinds[index]
    is_chat = request.key == "messages"
    if is_chat and kind == items.SYSTEM and items.ASSISTANT in history.kinds[:index]:
        return items.OTHER_OUTPUT
    return kind


def _break_in(place: Place, record: Record, number: int) -> CacheBreak | None:
    """A request to compact has other tools and settings, so it is not held to the turn before."""
    before = place.before
    request = place.request
    if record.api is Api.COMPACT or not (before and request and request.comparable):
        return None
    lost = breaks.lost_tokens(before, record.usage)
    if not lost:
        return None
    change = breaks.explain(before, place.prompt, request, place.started)
    if not breaks.is_break(change, lost, record.usage.cached or 0):
        return None
    is_summary = request.asks_for_compaction or _asks_for_summary(place)
    if is_summary and change.cause not in (BreakCause.MODEL, BreakCause.IDLE):
        change = breaks.ASKED_FOR_SUMMARY
    reason = shown(place.caller, change.reason, 4 * MAX_NAME) or ""
    return CacheBreak(number, lost, replace(change, reason=reason))


def _predecessor(place: Place, record: Record) -> Predecessor:
    prompt = place.prompt
    before = place.before
    answered = record.outcome is not None and record.outcome.answered
    compacts = record.api is Api.COMPACT
    types = {items.type_of(item) for item in record.output}
    reply, sizes = _measure(record)
    tokens = 0
    if place.request and place.request.comparable:
        tokens = record.usage.input or 0
    if any(item_type(name).is_hosted for name in types):
        # What it found is billed as input, but is no part of the prompt that the next turn repeats.
        tokens = min(tokens, before.tokens if before else 0)
    ended = prompt.history + reply
    if compacts and answered:
        ended = reply
    compacts = compacts or _asks_for_summary(place)
    if compacts and answered and before:  # The next turn goes back to the earlier tools.
        prompt = replace(before.prompt, history=prompt.history)
        tokens = before.tokens
    lifetime = None
    if place.request:
        lifetime = breaks.lifetime_of(place.request.fields)
    return Predecessor(
        prompt,
        ended,
        sizes,
        _digest(record.response_id),
        tokens,
        record.ended,
        answered,
        compacted=compacts or not types.isdisjoint(COMPACTIONS),
        chained=place.inherited > 0,
        lifetime=lifetime,
        chat_opening=_digest(record.chat_opening),
    )


def _measure(record: Record) -> tuple[History, tuple[int, ...]]:
    """The reply's items as a history, and the sizes of the last few."""
    output = record.output
    try:
        sizes = tuple(len(jsontext.dumps(item)) for item in output[-_MEASURED:])
        digests = b"".join(map(items.digest_of, output))
    except (jsontext.Unparsable, RecursionError):
        return History(), ()
    return History(digests, bytes(map(items.kind_of, output))), sizes


def _digest(value: Any) -> bytes:
    if not value:
        return b""
    return jsontext.digest(value)

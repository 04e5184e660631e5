"""A conversation's input tokens and their cost, split by source.

The upstream counts whole prompts. So what a prompt has grown by since the turn before goes to its
new items, in proportion to their estimates, and they keep that size from then on.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from responses_relay.api import items, jsontext
from responses_relay.api.caller import shown
from responses_relay.api.items import History
from responses_relay.api.jsontext import list_at, object_at, string_at
from responses_relay.api.request import Request
from responses_relay.support.pacing import with_pauses
from responses_relay.usage.conversations import CountedTurn, Place
from responses_relay.usage.estimate import estimate
from responses_relay.usage.portions import Portion, SourceKind, as_json, definitions_in, portions_of
from responses_relay.usage.prices import Prices
from responses_relay.usage.tally import LARGEST, Charge

UNSEEN = "(not in the recording)"
_HEAD = ("tools", "instructions", "prompt", "text", "response_format")
_LARGE_OUTPUT = 500
_MOST_OFF = 4
"""How many times too high or low an estimate may be. Beyond that, the upstream cut or added."""
_USUALLY_OFF = 1.3
_SLACK = 32
_HOSTED_RESULT = 3000


class Account(NamedTuple):
    """A tuple, since every turn hashes each account several times."""

    kind: SourceKind
    name: str | None = None
    output: bytes = b""
    """The digest of a large output, which is followed by itself."""


@dataclass(frozen=True, slots=True)
class OutputSeen:
    item: int
    turn: int
    call: Portion | None


class Booking(NamedTuple):
    """An account's part in the input of one charge."""

    account: Account
    charge: Charge
    tokens: float
    cached: float
    cost: float | None


@dataclass(slots=True)
class _Load:
    """A portion of a prompt, without its text."""

    account: Account
    tokens: float
    is_open: bool = False
    """Its estimate is a mere guess, so it takes what the others leave."""
    is_measured: bool = False


type _Sizes = dict[Account, float]


class Ledger:
    def __init__(self, prices: Prices, see_call: Callable[[Place, Portion], Portion]) -> None:
        """`see_call` gets each call, and gives as much of it as is worth keeping."""
        self.tokens: _Sizes = defaultdict(float)
        self.costs: _Sizes = defaultdict(float)
        """Only of the accounts that were in a turn with a price."""
        self.called: set[str | None] = set()
        self.outputs: dict[bytes, OutputSeen] = {}
        self.arrivals: dict[Account, tuple[int, float]] = {}
        """The first turn that had each, and its tokens there."""
        self.prices = prices
        self._see_call = see_call
        self._loads: dict[bytes, list[_Load]] = {}
        self._calls: dict[int, Portion] = {}
        """By the hash of the call's id, which may be of any length."""
        self._load_count = 0
        self._large: list[float] = []
        self._scale = 1.0
        """Tokens for each estimated one."""
        self._head: tuple[bytes, ...] = ()
        self._history = History()
        self._held: _Sizes = {}
        """The sizes in the last prompt that had a count."""
        self._unseen: list[_Load] = []

    def weight(self) -> int:
        """How many things it remembers, each in about 400 bytes."""
        return self._load_count + len(self._loads) + len(self.tokens)

    def add(self, turn: CountedTurn, output: list[Any]) -> list[Booking]:
        """Returns what the turn has added to the accounts."""
        try:
            held, added = self._prompt(turn)
            passing = self._see_reply(turn, output)
        except (jsontext.Unparsable, RecursionError):  # Nested too deeply to read. It still counts.
            held = {}
            added = [_Load(Account(SourceKind.USER), 1)]
            passing = []
        if not turn.tokens.input:
            return []
        size = turn.reply_tokens.input or turn.tokens.input
        held = self._measure(size, held, [*added, *passing])
        ordered = [*held.items(), *((load.account, load.tokens) for load in (*added, *passing))]
        factor = size / sum(tokens for _, tokens in ordered)
        bookings = self._book(turn, [(account, tokens * factor) for account, tokens in ordered])
        kept = ordered[: len(ordered) - len(passing)]
        self._held = _summed((account, tokens * factor) for account, tokens in kept)
        self._head = _head_of(turn.place.request)
        self._history = turn.place.prompt.history
        return bookings

    # What a prompt is made of.

    def _prompt(self, turn: CountedTurn) -> tuple[_Sizes, list[_Load]]:
        """What it has kept of the last prompt, and what follows that."""
        place = turn.place
        request = place.request
        history = place.prompt.history
        if request is None or not request.comparable:
            return {}, [_Load(Account(SourceKind.USER), 1)]
        held = self._held
        start = len(self._history)
        added: list[_Load] = []
        is_intact = _head_of(request) == self._head
        if not (held and is_intact and history.digests.startswith(self._history.digests)):
            held = {}
            start = 0
            added = self._loads_of_head(turn, request)
        for index in with_pauses(range(start, len(history))):
            added += self._loads_of_item(turn, request, index)
        if not (held or added):
            added.append(_Load(Account(SourceKind.USER), 1))
        return held, added

    def _loads_of_head(self, turn: CountedTurn, request: Request) -> list[_Load]:
        loads = []
        for name in _HEAD:
            if name not in request.fields:
                continue
            digest = name.encode() + request.field_digests[name]
            if digest not in self._loads:
                portions = _portions_of_field(name, request)
                self._loads[digest] = [self._load(turn.place, one) for one in with_pauses(portions)]
            loads += self._loads[digest]
        if request.names("previous_response_id") or request.names("conversation"):
            if turn.place.before is None:
                self._unseen = [_Load(Account(SourceKind.USER, UNSEEN), 1, is_open=True)]
            loads += self._unseen
        return loads

    def _loads_of_item(self, turn: CountedTurn, request: Request, index: int) -> list[_Load]:
        place = turn.place
        digest = place.prompt.history.at(index)
        if digest in self._loads:
            return self._loads[digest]
        position = index - place.inherited
        item = None
        if position >= 0:
            (item,) = request.items(position, position + 1)
        if item is None or items.type_of(item) == "item_reference":
            loads = [_Load(Account(SourceKind.ASSISTANT, UNSEEN), _SLACK, is_open=True)]
        else:
            loads = []
            for portion in portions_of(item):
                loads.append(self._load(place, portion))
                if portion.kind is SourceKind.TOOL_OUTPUT:
                    call = self._calls.get(hash(portion.call_id))
                    seen = OutputSeen(index + 1, turn.number, call)
                    self._see_output(digest, loads[-1], seen)
        self._loads[digest] = loads
        return loads

    def _see_output(self, digest: bytes, load: _Load, seen: OutputSeen) -> None:
        self.outputs[digest] = seen
        is_among_largest = len(self._large) < 2 * LARGEST or load.tokens > self._large[0]
        if load.tokens >= _LARGE_OUTPUT and is_among_largest:
            self._large = sorted([*self._large, load.tokens])[-2 * LARGEST :]
            load.account = load.account._replace(output=digest)

    def _load(self, place: Place, portion: Portion) -> _Load:
        self._load_count += 1
        name = shown(place.caller, portion.tool)
        call_id = hash(portion.call_id)
        if portion.kind is SourceKind.TOOL_CALL:
            self.called.add(name)
            self._calls[call_id] = self._see_call(place, replace(portion, tool=name))
        elif portion.kind is SourceKind.TOOL_OUTPUT and call_id in self._calls:
            name = self._calls[call_id].tool
        is_open = bool(portion.attachments)
        if portion.kind is not SourceKind.TOOL_CALL:
            is_open = is_open or portion.is_hosted
        return _Load(Account(portion.kind, name), estimate(portion), is_open)

    def _see_reply(self, turn: CountedTurn, output: list[Any]) -> list[_Load]:
        """Gives what hosted tools found, which is billed as input in this turn alone."""
        passing = []
        thoughts = []
        for item in with_pauses(output):
            portions = portions_of(item)
            loads = [self._load(turn.place, portion) for portion in portions]
            reference = {"type": "item_reference", "id": string_at(item, "id")}
            for digest in map(items.digest_of, (item, reference)):
                self._loads.setdefault(digest, loads)
            if items.type_of(item) == "reasoning" and not item.get("content"):
                thoughts += loads
            if portions and portions[0].is_hosted and portions[0].kind is SourceKind.TOOL_CALL:
                account = Account(SourceKind.TOOL_OUTPUT, loads[0].account.name)
                passing.append(_Load(account, _HOSTED_RESULT, is_open=True))
        if turn.reply_tokens.reasoning:  # Its text is hidden, but its length is known.
            for load in thoughts:
                load.tokens = turn.reply_tokens.reasoning / len(thoughts) / self._scale
        return passing

    # How large each portion is.

    def _measure(self, size: int, held: _Sizes, added: list[_Load]) -> _Sizes:
        """Sizes the loads that are new. Gives `held`, less any reasoning that has been dropped."""
        new = list({id(load): load for load in added if not load.is_measured}.values())
        if not new:
            return held
        for load in new:
            load.tokens *= self._scale
        rest = size - sum(held.values()) - sum(load.tokens for load in added if load.is_measured)
        expected = sum(load.tokens for load in new)
        # Many models lose their reasoning when the user speaks again.
        reasoning = Account(SourceKind.REASONING)
        thoughts = [load for load in new if load.account == reasoning]
        dropped = held.get(reasoning, 0) + sum(load.tokens for load in thoughts)
        user_spoke = any(load.account.kind is SourceKind.USER for load in new)
        if held and user_spoke and rest < expected - dropped / 2:
            held = dict(held)
            rest += held.pop(reasoning, 0)
            for load in thoughts:
                load.tokens = 0
        self._share(rest, new, is_whole=rest == size)
        for load in new:
            load.is_measured = True
        return held

    def _share(self, rest: float, new: list[_Load], is_whole: bool) -> None:
        plain = sum(load.tokens for load in new if not load.is_open)
        guessed = sum(load.tokens for load in new if load.is_open)
        # The scale may itself be off, as when the upstream adds a prompt of its own.
        least, most = sorted((plain, plain / self._scale))
        is_too_few = rest <= 0 or rest < least / _MOST_OFF - _SLACK
        is_too_many = not guessed and rest > most * _MOST_OFF + _SLACK
        if not is_whole and (is_too_few or is_too_many):
            return
        for_plain = rest
        if guessed:
            likely = min(plain, rest - min(guessed, rest / 10))
            for_plain = min(max(likely, rest * plain / (plain + guessed)), plain * _USUALLY_OFF)
        elif is_whole:
            self._scale *= rest / plain
        for load in new:
            if load.is_open:
                load.tokens *= (rest - for_plain) / guessed
            elif plain:
                load.tokens *= for_plain / plain

    # What each portion cost.

    def _book(self, turn: CountedTurn, sizes: list[tuple[Account, float]]) -> list[Booking]:
        size = sum(tokens for _, tokens in sizes)
        bookings: list[Booking] = []
        for charge in turn.charges:
            if charge.tokens.input:
                share = charge.tokens.input / size
                bookings += self._split(charge, [(account, one * share) for account, one in sizes])
        for booking in with_pauses(bookings):
            self.tokens[booking.account] += booking.tokens
            if booking.cost is not None:
                self.costs[booking.account] += booking.cost
        for account, tokens in with_pauses(sizes):
            self.arrivals.setdefault(account, (turn.number, tokens))
        return bookings

    def _split(self, charge: Charge, sizes: list[tuple[Account, float]]) -> Iterator[Booking]:
        """Each account's part in a charge. The start of the prompt gets the cached price."""
        whole = charge.tokens
        cost = self.prices.cost([charge])
        cached = float(min(whole.cached, whole.input))
        low = high = 0.0
        if cached:
            all_cached = replace(whole, cached=whole.input, cache_write=0, long_write=0)
            low = self.prices.cost([replace(charge, tokens=all_cached)]).input / whole.input
        if cached < whole.input:
            high = (cost.input - low * cached) / (whole.input - cached)
        for account, tokens in with_pauses(sizes):
            found = min(cached, tokens)
            cached -= found
            paid = found * low + (tokens - found) * high if cost.priced_replies else None
            yield Booking(account, charge, tokens, found, paid)


def _head_of(request: Request | None) -> tuple[bytes, ...]:
    if request is None:
        return ()
    return tuple(request.field_digests.get(name, b"") for name in _HEAD)


def _portions_of_field(name: str, request: Request) -> list[Portion]:
    value = request.fields[name]
    if name == "tools":
        return list(definitions_in(list_at(request.fields, name)))
    if name == "text":
        value = object_at(value, "format").get("schema")
    if not value:
        return []
    # The upstream fills in a `prompt` from one that it has stored.
    return [Portion(SourceKind.INSTRUCTIONS, as_json(value), is_hosted=name == "prompt")]


def _summed(sizes: Iterable[tuple[Account, float]]) -> _Sizes:
    summed: _Sizes = defaultdict(float)
    for account, tokens in sizes:
        summed[account] += tokens
    return summed


def rounded[K](parts: dict[K, float], total: int) -> dict[K, int]:
    """Whole numbers that add up to `total`. What is left goes to the largest remainders."""
    whole = {key: int(part) for key, part in parts.items()}
    by_remainder = sorted(parts, key=lambda key: whole[key] - parts[key])
    for key in by_remainder[: max(0, total - sum(whole.values()))]:
        whole[key] += 1
    return whole

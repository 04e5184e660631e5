"""What an upstream billed for each exchange, and the sum for a conversation.

A tally is bounded, and holds no conversation text.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from responses_relay.api.outcome import Usage
from responses_relay.usage.breaks import CacheBreak

LARGEST = 5
CHATGPT_BACKEND = "/backend-api/codex/"
"""In the URL that Codex asks under a ChatGPT login."""
_MOST_BREAKS = 50
_MOST_TIMED_RATES = 384
_MOST_RATES = 640
_MOST_CALLS = 16
# A long prompt costs more for each token. Providers set those steps at multiples of `_BAND`,
# apart from these few.
_BAND = 8000
_ODD_STEPS = (100_000, 199_999, 524_288)


@dataclass(frozen=True, slots=True)
class Tokens:
    """`cached` and `cache_write` are parts of `input`, and `reasoning` is part of `output`."""

    input: int = 0
    cached: int = 0
    cache_write: int = 0
    output: int = 0
    reasoning: int = 0
    replies: int = 0
    """How many replies reported them."""
    long_write: int = 0
    """The part of `cache_write` that is kept for hours, at twice the price of input."""
    image_input: int = 0
    image_output: int = 0
    """The parts of `input` and `output` that an image model bills as images."""
    without_cache_count: int = 0
    """How many of the `replies` did not say how many tokens were cached."""

    @classmethod
    def of(cls, usage: Usage) -> "Tokens":
        return cls(
            input=usage.input or 0,
            cached=usage.cached or 0,
            cache_write=usage.cache_write or 0,
            output=usage.output or 0,
            reasoning=usage.reasoning or 0,
            replies=int(usage.reported),
            long_write=min(usage.long_write or 0, usage.cache_write or 0),
            without_cache_count=int(usage.reported and usage.cached is None),
        )

    def __add__(self, other: "Tokens") -> "Tokens":
        return Tokens(
            self.input + other.input,
            self.cached + other.cached,
            self.cache_write + other.cache_write,
            self.output + other.output,
            self.reasoning + other.reasoning,
            self.replies + other.replies,
            self.long_write + other.long_write,
            self.image_input + other.image_input,
            self.image_output + other.image_output,
            self.without_cache_count + other.without_cache_count,
        )

    def with_intact_cache(self, lost: int) -> "Tokens":
        """What the counts would be if `lost` more had been read from the cache, and not written."""
        written = max(0, self.cache_write - lost)
        long_write = min(self.long_write, written)
        return replace(self, cached=self.cached + lost, cache_write=written, long_write=long_write)

    @property
    def uncached(self) -> int:
        return max(0, self.input - self.cached)

    @property
    def has_cache_count(self) -> bool:
        """Whether any reply said how many of its tokens were cached."""
        return self.without_cache_count < self.replies

    @property
    def hit_rate(self) -> float | None:
        """The share of the input that was cached, or None if that is not known."""
        if not (self.input and self.has_cache_count):
            return None
        return min(1, self.cached / self.input)


@dataclass(frozen=True, slots=True)
class Rate:
    """All that the price of a turn's tokens depends on."""

    model: str | None = None
    served_by: str | None = None
    """The model that the reply names."""
    service_tier: str | None = None
    upstream: str = ""
    """The URL that was asked."""
    at: int | None = None
    """The start of the turn's half hour, in Unix time. Some prices go by the time of day."""

    @property
    def name(self) -> str | None:
        return self.model or self.served_by


@dataclass(frozen=True, slots=True)
class Charge:
    """What an upstream billed for one attempt, or for several that share a price."""

    rate: Rate
    tokens: Tokens
    added: bool = False
    """The relay made this call, and the client did not get its reply."""
    uncounted: int = 0
    """How many replies gave no counts, and have no estimate either."""
    estimate: Tokens = Tokens()
    """For replies that gave no counts, what their size suggests. It is no part of `tokens`."""
    calls: tuple[tuple[str, int], ...] = ()
    """What is billed apart from tokens, such as `web_search`, and how many of each."""

    @classmethod
    def of(cls, rate: Rate, usage: Usage, added: bool = False) -> "Charge":
        """The charge for one reply."""
        return cls(rate, Tokens.of(usage), added, uncounted=int(not usage.reported))

    def __add__(self, other: "Charge") -> "Charge":
        """Both at this one's rate."""
        calls = self.calls
        if other.calls:
            counts = Counter(dict(calls))
            for name, count in other.calls:
                counts[name if name in counts or len(counts) < _MOST_CALLS else "others"] += count
            calls = tuple(counts.items())
        return Charge(
            self.rate,
            self.tokens + other.tokens,
            self.added,
            self.uncounted + other.uncounted,
            self.estimate + other.estimate if other.estimate.replies else self.estimate,
            calls,
        )


@dataclass(frozen=True, slots=True)
class LargeItem:
    size: int
    item: int
    turn: int
    """The turn that first had it."""
    kind: int
    digest: bytes


@dataclass(eq=False)
class Tally:
    id: str = ""
    parent: str | None = None
    """The id of the conversation that started this one as its subagent."""
    model: str | None = None
    turns: int = 0
    tokens: Tokens = field(default_factory=Tokens)
    added: Tokens = field(default_factory=Tokens)
    """The part of `tokens` that the relay's own attempts used."""
    estimate: Tokens = field(default_factory=Tokens)
    """For the replies that gave no counts. It is no part of `tokens`."""
    latest_size: int = 0
    """The input and output tokens of the latest reply, counted or estimated."""
    started: float = 0.0
    ended: float = 0.0
    waited: float = 0.0
    """Seconds between requests and the ends of their replies."""
    bill: dict[tuple[Rate, int, bool], Charge] = field(default_factory=dict)
    """Tokens that share a price, so that prices are needed only when the tally is shown."""
    break_count: int = 0
    lost_tokens: int = 0
    breaks: list[CacheBreak] = field(default_factory=list)
    """Those that lost the most, in the order of their turns."""
    largest: list[LargeItem] = field(default_factory=list)

    @property
    def charges(self) -> list[Charge]:
        return list(self.bill.values())

    def add_turn(self, rate: Rate, charges: Sequence[Charge], started: float, ended: float) -> None:
        if not self.turns or started < self.started:
            self.started = started
        self.ended = max(self.ended, ended)
        self.waited += max(0, ended - started)
        self.turns += 1
        self.model = rate.name or self.model
        for charge in charges:
            self.add_charge(charge)

    def add_charge(self, charge: Charge) -> None:
        self.tokens += charge.tokens
        if charge.added:
            self.added += charge.tokens
        if charge.estimate.replies:
            self.estimate += charge.estimate
        own = charge.estimate if charge.estimate.replies else charge.tokens
        self.latest_size = own.input + own.output
        rate = charge.rate
        kind = (_band_of(own.input), charge.added)
        if len(self.bill) >= _MOST_TIMED_RATES and (rate, *kind) not in self.bill:
            rate = replace(rate, at=None)
        if len(self.bill) >= _MOST_RATES and (rate, *kind) not in self.bill:
            rate = Rate()  # It has no price, which is better than a wrong one.
            kind = (0, charge.added)
        earlier = self.bill.get((rate, *kind)) or Charge(rate, Tokens(), charge.added)
        self.bill[rate, *kind] = earlier + charge

    def add_break(self, found: CacheBreak) -> None:
        self.break_count += 1
        self.lost_tokens += found.lost_tokens
        self.breaks.append(found)
        if len(self.breaks) > _MOST_BREAKS:
            self.breaks.remove(min(self.breaks, key=lambda one: one.lost_tokens))

    @property
    def least_large(self) -> int:
        """The size that an item must exceed to be among the largest."""
        if len(self.largest) < LARGEST:
            return 0
        return self.largest[-1].size

    def add_items(self, added: list[LargeItem]) -> None:
        if not added:
            return
        distinct = {one.digest: one for one in reversed([*self.largest, *added])}
        self.largest = sorted(distinct.values(), key=lambda one: (-one.size, one.item))[:LARGEST]


def _band_of(input_tokens: int) -> int:
    """A number that prompts share only if no step in price lies between their sizes."""
    return (input_tokens - 1) // _BAND + bisect_left(_ODD_STEPS, input_tokens)


def in_family_order(tallies: Sequence[Tally]) -> list[tuple[Tally, int]]:
    """Each conversation with its depth, and followed by its subagents."""
    ids = {tally.id for tally in tallies}
    children: dict[str | None, list[Tally]] = {}
    for tally in tallies:
        children.setdefault(tally.parent, []).append(tally)
    roots = [tally for tally in tallies if tally.parent not in ids]
    depths: dict[Tally, int] = {}
    # Conversations that name each other as parents have no root, and come last.
    waiting = [(tally, 0) for tally in reversed([*roots, *tallies])]
    while waiting:
        tally, depth = waiting.pop()
        if tally not in depths:
            depths[tally] = depth
            waiting += [(child, depth + 1) for child in reversed(children.pop(tally.id, []))]
    return list(depths.items())

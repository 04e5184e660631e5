"""What a conversation has used so far. A tally is bounded, and holds no conversation text."""

from dataclasses import dataclass, field

from responses_relay.api.outcome import Usage
from responses_relay.usage.breaks import CacheBreak

LARGEST = 5
_MOST_BREAKS = 50
_MOST_RATES = 256
# A long prompt costs more for each token. Providers set those steps at multiples of this.
_BAND = 8000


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

    @classmethod
    def of(cls, usage: Usage) -> "Tokens":
        reported = usage.input is not None or usage.output is not None
        return cls(
            input=usage.input or 0,
            cached=usage.cached or 0,
            cache_write=usage.cache_write or 0,
            output=usage.output or 0,
            reasoning=usage.reasoning or 0,
            replies=int(reported),
        )

    def __add__(self, other: "Tokens") -> "Tokens":
        return Tokens(
            self.input + other.input,
            self.cached + other.cached,
            self.cache_write + other.cache_write,
            self.output + other.output,
            self.reasoning + other.reasoning,
            self.replies + other.replies,
        )

    @property
    def uncached(self) -> int:
        return max(0, self.input - self.cached)

    @property
    def hit_rate(self) -> float | None:
        if not self.input:
            return None
        return min(1, self.cached / self.input)


@dataclass(frozen=True, slots=True)
class Rate:
    """All that the price of a turn's tokens depends on."""

    model: str | None = None
    served_by: str | None = None
    """The model that the reply names."""
    service_tier: str | None = None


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
    model: str | None = None
    turns: int = 0
    tokens: Tokens = field(default_factory=Tokens)
    started: float = 0.0
    ended: float = 0.0
    waited: float = 0.0
    """Seconds between requests and the ends of their replies."""
    bill: dict[tuple[Rate, int], Tokens] = field(default_factory=dict)
    """Tokens that share a price, so that prices are needed only when the tally is shown."""
    break_count: int = 0
    lost_tokens: int = 0
    breaks: list[CacheBreak] = field(default_factory=list)
    """Those that lost the most, in the order of their turns."""
    largest: list[LargeItem] = field(default_factory=list)

    def add_turn(self, rate: Rate, tokens: Tokens, started: float, ended: float) -> None:
        if not self.turns or started < self.started:
            self.started = started
        self.ended = max(self.ended, ended)
        self.waited += max(0, ended - started)
        self.turns += 1
        self.model = rate.model or rate.served_by or self.model
        if not tokens.replies:
            return
        self.tokens += tokens
        key = (rate, (tokens.input - 1) // _BAND)
        if key not in self.bill and len(self.bill) >= _MOST_RATES:
            key = (Rate(), 0)  # It has no price, which is better than a wrong one.
        if key in self.bill:
            self.bill[key] += tokens
        else:
            self.bill[key] = tokens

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

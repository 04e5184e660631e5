"""Live turns' input tokens as rows by source, split by the same ledger that `report` uses."""

from dataclasses import dataclass

from responses_relay.support.lru import Lru
from responses_relay.support.pacing import with_pauses
from responses_relay.usage.conversations import Place
from responses_relay.usage.file.rows import SourceRow, TurnRow
from responses_relay.usage.file.unwritten import UnwrittenTurn
from responses_relay.usage.ledger import UNSEEN, Account, Booking, Ledger
from responses_relay.usage.portions import Portion, SourceKind
from responses_relay.usage.prices import Prices

BUDGET = 60_000
"""In the weights of ledgers, so about 24 MB. An item weighs two or three."""
_WEIGHT_OF_EMPTY = 8
_MOST_ITEMS = 15_000
_DIGEST_SIZE = 6
_UNSEEN_HERE = "(not seen by the relay)"


@dataclass(slots=True)
class _Figures:
    """The fields of a `SourceRow` that follow its key."""

    turn: int
    item: int | None = None
    first: float = 0.0
    input: float = 0.0
    cached: float = 0.0
    cache_write: float = 0.0
    long_write: float = 0.0
    cost: float | None = None

    def add(self, booking: Booking) -> None:
        self.input += booking.tokens
        self.cached += booking.cached
        whole = booking.charge.tokens
        if whole.cache_write and whole.uncached:
            share = (booking.tokens - booking.cached) / whole.uncached
            self.cache_write += share * whole.cache_write
            self.long_write += share * whole.long_write
        if booking.cost is not None:
            self.cost = (self.cost or 0) + booking.cost

    def fields(self) -> tuple[int, int | None, float, float, float, float, float, float | None]:
        tokens = (self.first, self.input, self.cached, self.cache_write, self.long_write)
        return self.turn, self.item, *tokens, self.cost


type _SourceKey = tuple[str, str, str, str, str, str, str, str]
"""The first fields of a `SourceRow`."""


class SourceRows:
    """The rows that turns have added since the last write, and each conversation's ledger.

    A conversation whose ledger was forgotten gets a new one, whose rows add to the old.
    """

    def __init__(self) -> None:
        self._ledgers: Lru[int, Ledger] = Lru(BUDGET)
        self._added: dict[_SourceKey, _Figures] = {}

    def add(self, turn: UnwrittenTurn, row: TurnRow, prices: Prices) -> None:
        """Split a turn's input by source, reading only the items that its ledger has not seen.

        A prompt whose ledger could not be kept is not split, or each turn would read it all.
        """
        place = turn.counted.place
        if turn.output is None or len(place.prompt.history) > _MOST_ITEMS:
            return
        number = place.conversation.number
        ledger = self._ledgers.pop(number) or Ledger(prices, _only_tool_of)
        ledger.prices = prices
        called = set(ledger.called)
        bookings = ledger.add(turn.counted, list(turn.output))
        self._ledgers.put(number, ledger, _WEIGHT_OF_EMPTY + ledger.weight())
        for booking in with_pauses(bookings):
            key = _key(row, booking.account, is_priced=booking.cost is not None)
            if key not in self._added:
                self._added[key] = _arrival_of(booking.account, ledger)
            self._added[key].add(booking)
        # A call in the last reply is in no prompt, but still shows that its tool was used.
        for name in ledger.called - called:
            key = _key(row, Account(SourceKind.TOOL_CALL, name), is_priced=True)
            self._added.setdefault(key, _Figures(row.turn, cost=0.0))

    def take(self) -> list[SourceRow]:
        """What has been added since the last call."""
        added = self._added
        self._added = {}
        return [SourceRow(*key, *figures.fields()) for key, figures in added.items()]


def _key(row: TurnRow, account: Account, is_priced: bool) -> _SourceKey:
    name = _UNSEEN_HERE if account.name == UNSEEN else account.name or ""
    output = account.output[:_DIGEST_SIZE].hex()
    models = ("", "") if is_priced else (row.model, row.served_by)
    return row.run, row.caller, row.conversation, str(account.kind), name, output, *models


def _arrival_of(account: Account, ledger: Ledger) -> _Figures:
    turn, tokens = ledger.arrivals[account]
    if not account.output:
        return _Figures(turn, first=tokens)
    seen = ledger.outputs[account.output]
    return _Figures(seen.turn, seen.item, tokens)


def _only_tool_of(place: Place, call: Portion) -> Portion:
    return Portion(call.kind, tool=call.tool)

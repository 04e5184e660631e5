"""Everything that a report shows of a recording, gathered one exchange at a time."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from responses_relay.api import items, jsontext
from responses_relay.api.outcome import Result
from responses_relay.api.text import clip, inert
from responses_relay.usage.breaks import CacheBreak, part_of
from responses_relay.usage.conversations import CountedTurn, Place
from responses_relay.usage.facts import Report
from responses_relay.usage.prices import Prices
from responses_relay.usage.tally import Rate, Tally, Tokens
from responses_relay.views.report import excerpts
from responses_relay.views.report.excerpts import Excerpt
from responses_relay.views.report.texts import Texts

_UNANSWERED = (Result.FAILED, Result.INTERRUPTED)
_WRITTEN_OUT = ("tools", "instructions")


@dataclass(frozen=True, slots=True)
class Entry:
    """An item, or a part of the prompt, that a turn brought. Its text is under `digest`."""

    digest: bytes
    item: int | None = None
    replaces: bytes = b""


@dataclass(frozen=True, slots=True)
class Row:
    """One turn."""

    number: int
    report: Report
    rate: Rate
    tokens: Tokens
    started: float
    seconds: float
    sent: tuple[Entry, ...]
    reply: tuple[Entry, ...]
    cache_break: CacheBreak | None = None


@dataclass
class Thread:
    """One conversation."""

    tally: Tally
    rows: list[Row] = field(default_factory=list)
    parts: dict[str, bytes] = field(default_factory=dict)
    """The digest of each part of the prompt, as it was last shown."""
    seen: set[bytes | int] = field(default_factory=set)
    """The digests and aliases of the items that it has shown."""


class ReportContents:
    def __init__(self, texts: Texts, prices: Prices) -> None:
        self.texts = texts
        self.total = Tally()
        self._prices = prices
        self._threads: dict[Tally, Thread] = {}
        self._ids: set[str] = set()

    @property
    def threads(self) -> list[Thread]:
        return sorted(self._threads.values(), key=lambda thread: thread.tally.started)

    @property
    def prices(self) -> Prices:
        return replace(self._prices, at=datetime.fromtimestamp(self.total.started, UTC))

    def cost_of_break(self, row: Row) -> float | None:
        """What the turn would have saved, had the lost tokens been cached."""
        tokens = row.tokens
        lost = 0
        if row.cache_break:
            lost = row.cache_break.lost_tokens
        written = max(0, tokens.cache_write - lost)
        intact = replace(tokens, cached=tokens.cached + lost, cache_write=written)
        paid = self.prices.of_turns(row.rate, tokens)
        due = self.prices.of_turns(row.rate, intact)
        if paid is None or due is None:
            return None
        return paid - due

    def add(
        self, turn: CountedTurn, report: Report, output: list[Any], recorded_id: str | None
    ) -> None:
        place = turn.place
        thread = self._thread_of(place.conversation.tally, recorded_id)
        try:
            sent = (*self._new_parts(place, thread), *self._new_items(place, thread))
            reply = tuple(self._reply(place, thread, output))
        except (jsontext.Unparsable, RecursionError):  # Nested too deeply to show. It still counts.
            sent = ()
            reply = ()
        seconds = max(0, turn.ended - place.started)
        row = Row(turn.number, report, turn.rate, turn.tokens, place.started, seconds, sent, reply)
        thread.rows.append(row)
        turn.add_to(self.total)
        for found in turn.breaks:
            thread.rows[found.turn - 1] = replace(thread.rows[found.turn - 1], cache_break=found)

    def _thread_of(self, tally: Tally, recorded_id: str | None) -> Thread:
        if tally not in self._threads:
            self._threads[tally] = Thread(tally)
            # A recording has no credentials, so an id made from them would not be the log's.
            if recorded_id and recorded_id not in self._ids:
                tally.id = inert(clip(recorded_id, 100))
            self._ids.add(tally.id)
        return self._threads[tally]

    def _keep(self, place: Place, digest: bytes, excerpt: Excerpt) -> None:
        redact = place.caller.redact
        self.texts.put(digest, Excerpt(clip(redact(excerpt.title), 100), redact(excerpt.text)))

    def _new_parts(self, place: Place, thread: Thread) -> list[Entry]:
        earlier = thread.parts
        entries = []
        thread.parts = earlier | place.prompt.parts
        for name, digest in place.prompt.parts.items():
            if place.request and digest != earlier.get(name):
                part = part_of(place.request.fields, name)
                self._keep(place, digest, excerpts.of_part(name, part))
                if name in _WRITTEN_OUT:
                    entries.append(Entry(digest, replaces=earlier.get(name, b"")))
        return entries

    def _new_items(self, place: Place, thread: Thread) -> list[Entry]:
        """What follows the last reply is new, even if it was said before. An echo never is."""
        if place.request is None:
            return []
        history = place.prompt.history
        entries = []
        last_reply = next(iter(history.from_model(1)), len(history))
        retried = bool(thread.rows) and thread.rows[-1].report.outcome in _UNANSWERED
        for index in range(max(place.known, place.inherited), len(history)):
            digest = history.at(index)
            if digest in thread.seen and (index <= last_reply or retried):
                continue
            thread.seen.add(digest)
            position = index - place.inherited
            (item,) = place.request.items(position, position + 1)
            self._keep(place, digest, excerpts.of_item(item))
            from_model = history.kinds[index] in items.FROM_MODEL
            if not from_model or thread.seen.isdisjoint(_aliases(item)):
                entries.append(Entry(digest, index + 1))
        return entries

    def _reply(self, place: Place, thread: Thread, output: list[Any]) -> list[Entry]:
        entries = []
        for item in output:
            digest = items.digest_of(item)
            self._keep(place, digest, excerpts.of_item(item))
            thread.seen.update([digest, *_aliases(item)])
            entries.append(Entry(digest))
        return entries


def _aliases(item: Any) -> list[int]:
    """Clients echo a reply in their own spelling, or by its id alone."""
    names = (excerpts.of_echo(item), jsontext.string_at(item, "id"))
    return [hash(name) for name in names if name]

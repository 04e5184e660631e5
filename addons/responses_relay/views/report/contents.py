"""Everything that a report shows of a recording, gathered one exchange at a time."""

from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from responses_relay.api import items, jsontext
from responses_relay.api.outcome import Cut, Result
from responses_relay.support.text import clip
from responses_relay.usage.breaks import CacheBreak, part_of
from responses_relay.usage.conversations import CountedTurn, Place
from responses_relay.usage.exchange_report import Report
from responses_relay.usage.prices import Prices
from responses_relay.usage.spend import Spend
from responses_relay.usage.tally import Charge, Rate, Tally, Tokens
from responses_relay.views import sections
from responses_relay.views.report import excerpts
from responses_relay.views.report.excerpts import Excerpt
from responses_relay.views.report.explanation import Explanation
from responses_relay.views.report.shown import ShownCall, ShownItems, occurrence_at
from responses_relay.views.report.texts import Texts

_UNANSWERED = (Result.FAILED, Result.INTERRUPTED)
_WRITTEN_OUT = ("tools", "instructions")


@dataclass(frozen=True, slots=True)
class Entry:
    """An item, or a part of the prompt, that a turn brought. Its text is under `digest`."""

    digest: bytes
    anchor: str
    item: int | None = None
    replaces: bytes = b""
    answers: ShownCall | None = None
    is_message: bool = False
    """Someone said it: it is no call, result, reasoning or list of tools."""


@dataclass(frozen=True, slots=True)
class Trouble:
    """What a failed turn was told."""

    message: str = ""
    body: str = ""
    """What came in place of a reply, if the message only describes that."""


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
    charges: tuple[Charge, ...]
    error: bytes
    """The digest of a failure's whole message, if it has one."""
    body: bytes
    """The digest of what came in place of a reply, such as a web page, if anything did."""
    cache_break: CacheBreak | None = None

    @property
    def has_failed(self) -> bool:
        """A reply that the recording lacks may well have been whole."""
        return self.report.outcome in _UNANSWERED and self.report.why != Cut.NOT_RECORDED

    @property
    def cause(self) -> str:
        """Why it did not complete, such as `HTTP 401, invalid_api_key`."""
        report = self.report
        return ", ".join(filter(None, [report.why, report.error_code or report.error_type]))


@dataclass
class Thread:
    """One conversation."""

    tally: Tally
    number: int = 0
    """Its place among the run's conversations, by their starts."""
    rows: list[Row] = field(default_factory=list)
    parts: dict[str, bytes] = field(default_factory=dict)
    """The digest of each part of the prompt, as it was last shown."""
    shown: ShownItems = field(default_factory=ShownItems)
    question: str | None = None
    """The anchor of what the user said last in its first turn. Clients put their context first."""


class ReportContents:
    def __init__(self, texts: Texts, prices: Prices) -> None:
        self.texts = texts
        self.total = Tally()
        self.explanation = Explanation(texts, prices)
        self._prices = prices
        self._threads: dict[Tally, Thread] = {}
        self._ids: set[str] = set()

    @property
    def threads(self) -> list[Thread]:
        ordered = sorted(self._threads.values(), key=lambda thread: thread.tally.started)
        return [replace(thread, number=number) for number, thread in enumerate(ordered, 1)]

    @property
    def prices(self) -> Prices:
        return replace(self._prices, at=datetime.fromtimestamp(self.total.started, UTC))

    def spend_on_break(self, row: Row) -> Spend:
        """What the turn would have saved, had the lost tokens been cached."""
        lost = row.cache_break.lost_tokens if row.cache_break else 0
        paid = self.prices.of_turns(row.rate, row.tokens)
        due = self.prices.of_turns(row.rate, row.tokens.with_intact_cache(lost))
        return Spend.on(lost, None if paid is None or due is None else paid - due)

    def add(
        self,
        turn: CountedTurn,
        report: Report,
        output: list[Any],
        trouble: Trouble,
        recorded_id: str | None,
    ) -> None:
        place = turn.place
        thread = self._thread_of(place.conversation.tally, recorded_id)
        anchor = f"t{turn.number}"
        try:
            sent = (
                *self._new_parts(place, thread, anchor),
                *self._new_items(place, thread, anchor),
            )
            reply = tuple(self._reply(place, thread, anchor, output))
        except (jsontext.Unparsable, RecursionError):  # Nested too deeply to show. It still counts.
            sent = ()
            reply = ()
        row = Row(
            number=turn.number,
            report=report,
            rate=turn.rate,
            tokens=turn.tokens,
            started=place.started,
            seconds=max(0, turn.ended - place.started),
            sent=sent,
            reply=reply,
            charges=turn.charges,
            error=self._keep_text(place, trouble.message),
            body=self._keep_text(place, trouble.body),
        )
        thread.rows.append(row)
        turn.add_to(self.total)
        for found in turn.breaks:
            thread.rows[found.turn - 1] = replace(thread.rows[found.turn - 1], cache_break=found)

    def _thread_of(self, tally: Tally, recorded_id: str | None) -> Thread:
        if tally not in self._threads:
            self._threads[tally] = Thread(tally)
            if recorded_id and recorded_id not in self._ids:
                tally.id = recorded_id
            self._ids.add(tally.id)
        return self._threads[tally]

    def _keep(self, place: Place, digest: bytes, excerpt: Excerpt) -> None:
        redact = place.caller.redact
        title = clip(redact(excerpt.title), 100)
        self.texts.put(digest, Excerpt(title, redact(excerpt.text), redact(excerpt.readable)))

    def _keep_text(self, place: Place, text: str) -> bytes:
        if not text:
            return b""
        digest = jsontext.digest(["error", text])
        self._keep(place, digest, excerpts.of_error(text))
        return digest

    def _new_parts(self, place: Place, thread: Thread, turn_anchor: str) -> list[Entry]:
        earlier = thread.parts
        entries = []
        thread.parts = earlier | place.prompt.parts
        for name, digest in place.prompt.parts.items():
            if place.request and digest != earlier.get(name):
                part = part_of(place.request.fields, name)
                self._keep(place, digest, excerpts.of_part(name, part))
                if name in _WRITTEN_OUT:
                    anchor = f"{turn_anchor}-{name}"
                    replaces = earlier.get(name, b"")
                    is_message = name == "instructions"
                    entries.append(Entry(digest, anchor, replaces=replaces, is_message=is_message))
        return entries

    def _new_items(self, place: Place, thread: Thread, turn_anchor: str) -> list[Entry]:
        """What follows the last reply is new, even if it was said before. An echo never is."""
        if place.request is None:
            return []
        history = place.prompt.history
        shown = thread.shown
        entries = []
        last_reply = next(iter(history.from_model(1)), len(history))
        retried = bool(thread.rows) and thread.rows[-1].report.outcome in _UNANSWERED
        for index in range(max(place.known, place.inherited), len(history)):
            digest = history.at(index)
            occurrence = occurrence_at(history, index)
            if shown.has(digest, occurrence) and (index <= last_reply or retried):
                continue
            position = index - place.inherited
            (item,) = place.request.items(position, position + 1)
            self._keep(place, digest, excerpts.of_item(item))
            echoed = None
            if history.kinds[index] in items.FROM_MODEL:
                echoed = shown.take_echoed(item, digest)
            anchor = echoed or f"{turn_anchor}-i{index + 1}"
            shown.add(digest, occurrence, anchor)
            shown.add_calls(item, anchor, place.caller.redact)
            if history.kinds[index] == items.USER and not thread.rows:
                thread.question = anchor
            if not echoed:
                entries.append(_entry_of(item, digest, anchor, shown, index + 1))
        return entries

    def _reply(
        self, place: Place, thread: Thread, turn_anchor: str, output: list[Any]
    ) -> list[Entry]:
        entries = []
        in_reply: Counter[bytes] = Counter()
        for number, item in enumerate(output, 1):
            digest = items.digest_of(item)
            anchor = f"{turn_anchor}-r{number}"
            in_reply[digest] += 1
            occurrence = place.prompt.history.digests.count(digest) + in_reply[digest]
            self._keep(place, digest, excerpts.of_item(item))
            thread.shown.add_reply(item, digest, occurrence, anchor)
            thread.shown.add_calls(item, anchor, place.caller.redact)
            entries.append(_entry_of(item, digest, anchor, thread.shown))
        return entries


def _entry_of(
    item: Any, digest: bytes, anchor: str, shown: ShownItems, number: int | None = None
) -> Entry:
    is_message = items.type_of(item) == "message" and not sections.answered_call_id(item)
    answers = shown.call_answered_by(item)
    return Entry(digest, anchor, number, answers=answers, is_message=is_message)

"""Whether a request's latest calls and results repeat those before them.

A *round* is one reply's calls with their results. A `Streak` sums up the rounds that lead to a
request. It is remembered by the round's last item, so a turn reads only its new items, and a retry
or a second sample of a request counts nothing twice.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from operator import floordiv

from responses_relay.api import items, jsontext
from responses_relay.api.item_types import item_type
from responses_relay.api.jsontext import DIGEST_SIZE
from responses_relay.api.request import Request
from responses_relay.exchange.record import Record
from responses_relay.support.lru import Lru
from responses_relay.usage import codex_outputs, steady_output
from responses_relay.usage.conversations import Place
from responses_relay.usage.portions import (
    CallDigest,
    Portion,
    Purpose,
    SourceKind,
    digest_of_call,
    portions_of,
)

LONGEST_CYCLE = 12
_REMEMBERED = 1024
# What one turn may read, so that it holds up no other stream.
_MOST_BYTES = 1024**2
_MOST_ITEMS = 256
_TOO_DEEP = (jsontext.Unparsable, RecursionError)


@dataclass(frozen=True, slots=True)
class Round:
    digest: bytes
    calls: tuple[CallDigest, ...]

    @property
    def works(self) -> bool:
        return any(call.purpose is Purpose.WORK for call in self.calls)

    @property
    def waits(self) -> bool:
        return any(call.purpose is Purpose.WAIT for call in self.calls)


@dataclass(frozen=True, slots=True)
class Streak:
    rounds: tuple[Round, ...] = ()
    """The last few that did work, latest first."""
    matched: tuple[int, ...] = ()
    """At index N, how many rounds in a row were the same as the one N + 1 before."""
    poll: Round | None = None
    """The latest round, if it only polled or waited."""

    @property
    def repeats(self) -> int:
        """How many times the cycle has run since its first."""
        return max(map(floordiv, self.matched, range(1, len(self.matched) + 1)), default=0)

    @property
    def cycle(self) -> tuple[Round, ...]:
        """The shortest run of rounds that has repeated that often, in the order that they ran."""
        repeats = self.repeats
        for length, count in enumerate(self.matched, 1):
            if count // length == repeats:
                return self.rounds[:length][::-1]
        return ()

    def after(self, latest: Round) -> "Streak":
        """To look again after a wait is no repeat. A command is one, however often it is polled."""
        if latest.waits and not latest.works:
            return Streak(poll=latest)
        if latest.waits:
            return Streak()
        if not latest.works:
            return replace(self, poll=latest)
        matched = []
        for earlier, count in zip(self.rounds, (*self.matched, 0), strict=False):
            if earlier.digest == latest.digest:
                matched.append(count + 1)
            else:
                matched.append(0)
        return Streak((latest, *self.rounds)[:LONGEST_CYCLE], tuple(matched))

    def describe(self) -> str:
        cycle = self.cycle
        times = f"{self.repeats + 1:,} times"
        tools = ", ".join(list(dict.fromkeys(c.tool for one in cycle for c in one.calls))[:3])
        count = sum(len(one.calls) for one in cycle)
        if count == 1:
            return f"the same call to {tools} gave the same result {times}"
        return f"the same {count} calls to {tools} gave the same results {times}"


class _Reader:
    """Parses a request's items until its allowance is spent."""

    def __init__(self, request: Request, inherited: int) -> None:
        self._request = request
        self._inherited = inherited
        self._bytes = _MOST_BYTES
        self._items = _MOST_ITEMS

    def portions(self, start: int, stop: int) -> list[Portion] | None:
        """Without those that the request leaves to its parent. None if there are too many."""
        start = max(0, start - self._inherited)
        stop -= self._inherited
        if stop <= start:
            return []
        self._items -= stop - start
        if self._items < 0:
            return None
        self._bytes -= sum(map(self._request.size_of, range(start, stop)))
        if self._bytes < 0:
            return None
        return [one for item in self._request.items(start, stop) for one in portions_of(item)]


class Loops:
    def __init__(self) -> None:
        self._streaks: Lru[tuple[int, bytes, int], Streak] = Lru(_REMEMBERED)
        self._calls: Lru[tuple[int, int], CallDigest] = Lru(_REMEMBERED)
        """Those of recent replies, since a client may send back no more than a call's id."""

    def see_turn(self, place: Place, record: Record) -> Streak:
        """Its request's streak, which is read before its reply can use a call's id again."""
        streak = self.streak_of(place)
        for item in record.output[-_MOST_ITEMS:]:
            if item_type(items.type_of(item)).is_call:
                with suppress(*_TOO_DEEP):
                    self._see_call(place, portions_of(item)[0])
        return streak

    def _see_call(self, place: Place, call: Portion) -> None:
        if len(call.text) < _MOST_BYTES:
            self._calls.put(_key_of_call(place, call), digest_of_call(place.caller, call))

    def streak_of(self, place: Place) -> Streak:
        """It is the same however often it is asked for."""
        if place.request is None:
            return Streak()
        history = place.prompt.history
        reader = _Reader(place.request, place.inherited)
        streak = Streak()
        new: list[Round] = []
        end = len(history)
        while end:
            known = self._streaks.get(_key(place, end))
            if known:
                streak = known
                break
            reply = history.latest_reply(end)
            found = None
            with suppress(*_TOO_DEEP):
                found = self._read(place, reader, reply, end)
            if found is None:
                break
            new.append(found)
            end = reply.start
        for found in reversed(new):
            streak = streak.after(found)
        if new:
            self._streaks.put(_key(place, len(history)), streak)
        return streak

    def _read(self, place: Place, reader: _Reader, reply: range, end: int) -> Round | None:
        """None if it is no round, as when the model has answered and the user speaks again."""
        if not place.prompt.history.kinds[reply.stop : end].strip(bytes([items.USER])):
            return None
        sent = reader.portions(reply.stop, end) or []
        outputs = [one for one in sent if one.kind is SourceKind.TOOL_OUTPUT]
        if not outputs:
            return None
        known = {one.call_id: self._calls.get(_key_of_call(place, one)) for one in outputs}
        # An id may have been used again since, so only the latest round goes by it alone.
        if end < len(place.prompt.history) or not all(known.values()):
            for one in reader.portions(reply.start, reply.stop) or []:
                if one.kind is SourceKind.TOOL_CALL:
                    known[one.call_id] = digest_of_call(place.caller, one)
        calls = []
        pairs = []
        for output in outputs:
            call = known[output.call_id]
            if call is None:
                return None
            calls.append(call)
            if call.purpose is Purpose.WORK:
                pairs.append(call.digest + _digest_of_result(call.tool, output))
        # Some clients show the model what a call did, such as a screenshot, as the user.
        pairs += [_digest_of_result("", one) for one in sent if one.kind is SourceKind.USER]
        distinct = tuple(dict.fromkeys(calls))[:LONGEST_CYCLE]
        return Round(jsontext.digest(b"".join(sorted(pairs)).hex()), distinct)


def _key(place: Place, end: int) -> tuple[int, bytes, int]:
    """Some servers give every call one id, so an item is told from its equals by their number."""
    history = place.prompt.history
    last = history.at(end - 1)
    return place.conversation.number, last, history.digests.count(last, 0, end * DIGEST_SIZE)


def _key_of_call(place: Place, portion: Portion) -> tuple[int, int]:
    return place.conversation.number, hash(portion.call_id)


def _digest_of_result(tool: str, result: Portion) -> bytes:
    text = result.text
    if tool.startswith(codex_outputs.WRITES_INTO):
        text = codex_outputs.without_cut(codex_outputs.steadied(tool, text))
    text = steady_output.steadied(text)
    return jsontext.digest([text, list(result.attachments)])

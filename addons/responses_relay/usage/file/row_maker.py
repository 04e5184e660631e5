"""Making the usage file's rows from turns. It parses and prices, so it belongs in a thread."""

import re
from collections import deque
from collections.abc import Iterator, Sequence

from responses_relay.api.outcome import Failure
from responses_relay.support import faults
from responses_relay.support.lru import Lru
from responses_relay.support.pacing import with_pauses
from responses_relay.usage.conversations import CountedTurn, Place
from responses_relay.usage.directories import directory_in
from responses_relay.usage.file.late_prices import extra_cost, left_out_text
from responses_relay.usage.file.places import UNKNOWN_PROJECT, project_of_client
from responses_relay.usage.file.rows import BreakRow, FindingRow, RowBatch, RunRow, TurnRow
from responses_relay.usage.file.source_rows import SourceRows
from responses_relay.usage.file.unwritten import UnwrittenTurn
from responses_relay.usage.findings import Finding
from responses_relay.usage.names import conversation_name, thread_name
from responses_relay.usage.prices import Prices
from responses_relay.usage.tally import Charge, Tokens

_MOST_PROJECTS = 10_000
_MOST_WATCHED = 256
_MOST_RECENT = 16
_CODE = re.compile(r"[\w.-]{1,64}", re.ASCII)


class RowMaker:
    def __init__(self) -> None:
        self._sources = SourceRows()
        self._projects: Lru[tuple[bytes, str], str] = Lru(_MOST_PROJECTS)
        self._warm_ups: Lru[int, TurnRow] = Lru(_MOST_WATCHED)
        self._recent: Lru[int, deque[tuple[TurnRow, Charge]]] = Lru(_MOST_WATCHED)
        """Conversations' latest turns. Only a later cache hit may confirm a break in one."""

    def batch(
        self, turns: Sequence[UnwrittenTurn], run: RunRow, project: str | None, prices: Prices
    ) -> RowBatch:
        """All the rows of these turns. Without a `project`, each has that of its client."""
        rows = []
        moved: list[TurnRow] = []
        breaks: list[BreakRow] = []
        latest: dict[object, tuple[Finding, TurnRow]] = {}
        for turn in with_pauses(turns):
            row = _turn_row(turn, run.run, project or self._project_of(turn.counted.place), prices)
            rows.append(row)
            moved += self._warm_up_before(turn.counted.place, row)
            latest |= {finding.key: (finding, row) for finding in turn.findings}
            with faults.contained():  # The turn counts even if it cannot be explained.
                breaks += self._break_rows(turn.counted, row, prices)
                self._sources.add(turn, row, prices)
        findings: list[FindingRow] = []
        disproved: list[FindingRow] = []
        for finding, row in latest.values():
            (findings if finding.stands else disproved).append(_finding_row(finding, row, prices))
        return RowBatch(rows, findings, disproved, breaks, self._sources.take(), [run], moved)

    def _project_of(self, place: Place) -> str:
        """The turn's project. A conversation keeps it until a request names another directory."""
        key = (place.caller.digest, _name_of(place))
        project = self._projects.get(key)
        if place.request:
            start = max(0, place.known - place.inherited) if project else 0
            directory = directory_in(place.request, start)
            if directory:
                project = project_of_client(place.caller.redact(directory))
            self._projects.put(key, project or UNKNOWN_PROJECT)
        return project or UNKNOWN_PROJECT

    def _warm_up_before(self, place: Place, row: TurnRow) -> Iterator[TurnRow]:
        """The row of an earlier warm-up, moved to this turn's project.

        On a socket, Codex warms up before it names its directory.
        """
        if row.project != UNKNOWN_PROJECT:
            warm_up = self._warm_ups.pop(place.conversation.number)
            if warm_up:
                yield warm_up._replace(project=row.project)
        elif place.request and place.request.fields.get("generate") is False:
            self._warm_ups.put(place.conversation.number, row)

    def _break_rows(self, turn: CountedTurn, row: TurnRow, prices: Prices) -> Iterator[BreakRow]:
        number = turn.place.conversation.number
        recent = self._recent.get(number) or deque(maxlen=_MOST_RECENT)
        if row.input_tokens:
            recent.append((row, Charge(turn.rate, turn.tokens)))
            self._recent.put(number, recent)
        for found in turn.breaks:
            forgotten = (row, Charge(turn.rate, Tokens()))
            broken, paid = next((one for one in recent if one[0].turn == found.turn), forgotten)
            due = Charge(paid.rate, paid.tokens.with_intact_cache(found.lost_tokens))
            cost, unpriced = extra_cost([paid], [due], prices)
            yield BreakRow(
                *broken.waste_columns(found.turn),
                cause=str(found.change.cause),
                item=found.change.item,
                lost_tokens=found.lost_tokens,
                cost=cost,
                reason=found.change.reason,
                unpriced=unpriced,
            )


def _name_of(place: Place) -> str:
    """The conversation's name in the file: its thread's id, if the client gives one."""
    thread = dict(place.caller.headers).get("thread-id")
    if thread and place.names.session:  # A paid call has the header, but is no turn of the thread.
        return thread_name(place.caller, thread)
    return conversation_name(place.conversation.tally.id)


def _turn_row(unwritten: UnwrittenTurn, run: str, project: str, prices: Prices) -> TurnRow:
    turn = unwritten.counted
    place = turn.place
    tokens = turn.tokens
    estimate = sum((charge.estimate for charge in turn.charges), Tokens())
    cost = prices.cost(turn.charges)
    parent = place.conversation.tally.parent
    served_by = turn.rate.served_by if turn.rate.served_by != turn.rate.name else None
    outcome = unwritten.outcome
    failure = (outcome.failure if outcome else None) or Failure()
    return TurnRow(
        started=place.started,
        seconds=turn.ended - place.started,
        project=project,
        run=run,
        caller=place.caller.name,
        conversation=_name_of(place),
        turn=turn.number,
        model=turn.rate.name or "unknown",
        outcome=str(outcome.result) if outcome else "unknown",
        input_tokens=tokens.input,
        cached_tokens=tokens.cached,
        cache_write_tokens=tokens.cache_write,
        output_tokens=tokens.output,
        reasoning_tokens=tokens.reasoning,
        priced_cost=cost.priced,
        unpriced=bool(cost.left_out),
        left_out=left_out_text(cost.left_out),
        parent=thread_name(place.caller, parent) if parent else "",
        served_by=served_by or "",
        why=str(outcome.why) if outcome and outcome.why and not outcome.answered else None,
        error_code=_code_of(failure),
        long_write_tokens=tokens.long_write,
        estimated_replies=estimate.replies,
        estimated_input=estimate.input,
        estimated_cached=estimate.cached,
        estimated_output=estimate.output,
        estimated_cost=cost.estimated,
        output_cost=cost.output,
        fees=cost.fees,
    )


def _code_of(failure: Failure) -> str | None:
    """The error's code or type, unless it is a whole message, which may quote the prompt."""
    return next((one for one in (failure.code, failure.type) if one and _CODE.fullmatch(one)), None)


def _finding_row(finding: Finding, row: TurnRow, prices: Prices) -> FindingRow:
    cost, unpriced = extra_cost(finding.paid, finding.due, prices)
    return FindingRow(
        *row.waste_columns(finding.turn),
        kind=str(finding.kind),
        cost=cost,
        reason=finding.reason,
        unpriced=unpriced,
        has_estimate=any(charge.estimate.replies for charge in finding.paid),
    )

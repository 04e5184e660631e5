"""The rows of the usage file. Each field is a column."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple


class TurnRow(NamedTuple):
    started: float
    """Unix time."""
    seconds: float
    project: str
    run: str
    caller: str
    conversation: str
    turn: int
    model: str
    outcome: str
    input_tokens: int
    cached_tokens: int
    cache_write_tokens: int
    output_tokens: int
    reasoning_tokens: int
    priced_cost: float
    unpriced: bool
    """Whether the cost leaves anything out."""
    left_out: str = ""
    """What it leaves out, as `late_prices.left_out_text` writes that."""
    parent: str = ""
    """The conversation whose subagent this one is."""
    served_by: str = ""
    """The model that the reply names, if that is not `model`."""
    why: str | None = None
    error_code: str | None = None
    """Both say why it failed or was interrupted. An error's message may quote the conversation."""
    long_write_tokens: int = 0
    estimated_replies: int = 0
    estimated_input: int = 0
    estimated_cached: int = 0
    estimated_output: int = 0
    """These four are of replies that gave no counts, and are no part of the counts above."""
    estimated_cost: float = 0.0
    output_cost: float = 0.0
    fees: float = 0.0
    """These three are parts of `priced_cost`."""

    def waste_columns(self, turn: int) -> tuple[float, str, str, str, str, int, str]:
        """The first fields of a finding or a cache break that began in that turn."""
        whose = (self.project, self.run, self.caller, self.conversation)
        return self.started, *whose, turn, self.model


@dataclass(frozen=True, slots=True)
class _WasteRow:
    """The columns that place a finding or a cache break. They mean what a turn's do."""

    started: float
    project: str
    run: str
    caller: str
    conversation: str
    turn: int
    model: str


@dataclass(frozen=True, slots=True)
class FindingRow(_WasteRow):
    kind: str
    cost: float | None
    reason: str | None = None
    """It names tools, and quotes nothing."""
    unpriced: str = ""
    """If it has no cost, what `late_prices.extra_cost` kept to work one out."""
    has_estimate: bool = False
    """One of its replies gave no counts."""


@dataclass(frozen=True, slots=True)
class BreakRow(_WasteRow):
    """A cache break. Its last fields mean what those of a finding do."""

    cause: str
    item: int | None
    lost_tokens: int
    cost: float | None
    reason: str
    unpriced: str


class SourceRow(NamedTuple):
    """Input tokens of one source. Its figures are added to those that the file has already."""

    run: str
    caller: str
    conversation: str
    kind: str
    name: str
    output: str
    """A digest of a large output, which has a row of its own. Otherwise empty."""
    model: str
    served_by: str
    """Both are empty unless these tokens had no price."""
    turn: int
    """The first that had it."""
    item: int | None
    """The number of a large output in that turn."""
    first_tokens: float
    """Its size in that turn. The figures that follow are over all turns."""
    input_tokens: float
    cached_tokens: float
    cache_write_tokens: float
    long_write_tokens: float
    cost: float | None


class RunRow(NamedTuple):
    run: str
    started: float
    program: str | None
    """Without its arguments, which may hold a prompt. A standing relay has none, and no log."""
    log: str | None


@dataclass(frozen=True, slots=True)
class RowBatch:
    turns: Sequence[TurnRow]
    findings: Sequence[FindingRow] = ()
    disproved: Sequence[FindingRow] = ()
    """Findings that are to be taken out again."""
    breaks: Sequence[BreakRow] = ()
    sources: Sequence[SourceRow] = ()
    runs: Sequence[RunRow] = ()
    moved: Sequence[TurnRow] = ()
    """Turns that had no known project, with the one that they have proved to be of."""


def columns_of(kind: type[TurnRow | FindingRow | BreakRow | SourceRow | RunRow]) -> tuple[str, ...]:
    """The names of a row's fields, in the order that its constructor takes them."""
    return kind.__match_args__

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
    """Whether the cost leaves out tokens with no price, or a reply with no counts."""


class FindingRow(NamedTuple):
    """A finding's reason is not here, since it may quote the conversation."""

    started: float
    project: str
    run: str
    caller: str
    conversation: str
    turn: int
    model: str
    kind: str
    cost: float | None


@dataclass(frozen=True, slots=True)
class RowBatch:
    turns: Sequence[TurnRow]
    findings: Sequence[FindingRow] = ()
    disproved: Sequence[FindingRow] = ()
    """Findings that are to be taken out again."""

"""A conversation's input by source, as it is shown, and the unused tools that it reveals."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass

from responses_relay.support.text import counted, some_of
from responses_relay.usage.findings import FindingKind
from responses_relay.usage.portions import SourceKind
from responses_relay.usage.spend import Spend, ranked

_MOST_UNUSED = 12
_LEAST_UNUSED = 1000
_LEAST_UNUSED_SHARE = 0.05


@dataclass(frozen=True, slots=True)
class SourceShare:
    kind: SourceKind
    name: str | None
    spend: Spend

    @property
    def label(self) -> str:
        return " ".join(filter(None, [self.kind.replace("_", " "), self.name]))


@dataclass(frozen=True, slots=True)
class PricedFinding:
    kind: FindingKind
    turn: int
    spend: Spend
    reason: str


def merged(shares: Iterable[SourceShare]) -> tuple[SourceShare, ...]:
    """One for each kind and name, with the dearest first."""
    spends: dict[tuple[SourceKind, str | None], Spend] = {}
    for one in shares:
        spends[one.kind, one.name] = spends.get((one.kind, one.name), Spend()) + one.spend
    return tuple(ranked(SourceShare(*key, spend) for key, spend in spends.items() if spend.tokens))


def unused_tools(
    sources: Sequence[SourceShare],
    called: Container[str | None],
    first_turns: Mapping[str | None, int],
) -> list[PricedFinding]:
    """A finding, if they took enough of the input. `first_turns` says when each was offered."""
    defined = [one for one in sources if one.kind is SourceKind.TOOL_DEFINITION]
    unused = [one for one in defined if one.name not in called]
    spend = sum((one.spend for one in unused), Spend())
    whole = sum(one.spend.tokens for one in sources)
    if spend.tokens < max(_LEAST_UNUSED, _LEAST_UNUSED_SHARE * whole):
        return []
    names = some_of([one.name or "?" for one in unused], _MOST_UNUSED)
    reason = (
        f"about {spend.tokens:,} input tokens went to {counted(len(unused), 'tool')} "
        f"that the model never called: {names}"
    )
    turn = min(first_turns[one.name] for one in unused)
    return [PricedFinding(FindingKind.UNUSED_TOOLS, turn, spend, reason)]

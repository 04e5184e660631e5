"""A turn that waits for the usage file. It is quick to make, and its rows are made in a thread."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from responses_relay.api.outcome import Outcome, Result
from responses_relay.exchange.record import Record
from responses_relay.usage.breaks import Prompt
from responses_relay.usage.conversations import CountedTurn
from responses_relay.usage.estimate import BYTES_PER_TOKEN
from responses_relay.usage.findings import Finding
from responses_relay.usage.paid_calls import Billed


@dataclass(frozen=True, slots=True)
class UnwrittenTurn:
    counted: CountedTurn
    outcome: Outcome | None
    findings: tuple[Finding, ...]
    """Those that it began, added to or disproved."""
    output: Sequence[Any] | None
    """The items of its reply. None once it has given up its text."""

    @classmethod
    def of(
        cls, billed: Billed, counted: CountedTurn, findings: tuple[Finding, ...]
    ) -> "UnwrittenTurn":
        if isinstance(billed, Record):
            return cls(counted, billed.outcome, findings, billed.output)
        return cls(counted, Outcome(Result.COMPLETED), findings, ())

    @property
    def size(self) -> int:
        """About how many bytes it keeps in memory, of those that `without_text` frees."""
        place = self.counted.place
        if self.output is None or place.request is None:
            return 0
        # An image or sealed reasoning is one long string, of which the count of tokens says little.
        values = (value for one in self.output if isinstance(one, dict) for value in one.values())
        reply = sum(len(value) for value in values if isinstance(value, str))
        reply += BYTES_PER_TOKEN * self.counted.tokens.output
        return len(place.request.document.data) + place.prompt.history.size + reply

    def without_text(self) -> "UnwrittenTurn":
        place = replace(self.counted.place, request=None, prompt=Prompt(), before=None)
        return replace(self, counted=replace(self.counted, place=place), output=None)

"""What every sink is, and what it is given."""

from dataclasses import dataclass
from typing import Protocol

from mitmproxy import http

from responses_relay.usage.conversations import CountedTurn
from responses_relay.usage.exchange_report import Report
from responses_relay.usage.findings import Finding
from responses_relay.usage.paid_calls import Billed


@dataclass(frozen=True, slots=True)
class Finished:
    record: Billed
    turn: CountedTurn
    report: Report
    flow: http.HTTPFlow | None
    """The exchange as the client saw it, if a flow shows just that."""
    truncated: bool | None
    """Whether the flow's copy of a stream stops short. None if it has no copy."""
    findings: tuple[Finding, ...] = ()
    """Those that the turn began or added to."""


class Sink(Protocol):
    def add(self, finished: Finished) -> None: ...

    def close(self) -> None: ...

"""Noting each live turn in the usage file.

The event loop only gathers turns. A thread prices, explains and writes them, a batch at a time.
"""

import asyncio
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from mitmproxy.exceptions import OptionsError

from responses_relay.exchange.record import FORWARDED
from responses_relay.proxy.log import warn
from responses_relay.proxy.sinks.base import Finished
from responses_relay.proxy.sinks.totals import TotalsSink
from responses_relay.support import worker
from responses_relay.support.lru import Lru
from responses_relay.usage.file.places import has_sqlite
from responses_relay.usage.file.rows import RunRow
from responses_relay.usage.file.unwritten import UnwrittenTurn
from responses_relay.usage.findings import Finding, FindingKind
from responses_relay.usage.names import run_name

if TYPE_CHECKING:
    from responses_relay.usage.file.noting import UsageFile
    from responses_relay.usage.file.row_maker import RowMaker

GATHER_SECONDS = 0.25
MOST_GATHERED = 10_000
MOST_GATHERED_BYTES = 64 * 1024**2
"""Past this, a turn waits without its text, so its input is not split by source."""
_MOST_WATCHED = 256


class UsageSink:
    def __init__(self, counts: TotalsSink) -> None:
        """`counts` has the prices."""
        self._started = datetime.now()
        self.run = run_name(self._started)
        self.project: str | None = None
        """That of every turn. Without one, each conversation has the one that its client names."""
        self.program: str | None = None
        self.log: str | None = None
        self.noted_elsewhere: set[str] = set()
        """The host and port of each upstream that is itself a relay, and notes what it gets."""
        self._counts = counts
        self._file: UsageFile | None = None
        self._gathered: list[UnwrittenTurn] = []
        self._gathered_bytes = 0
        self._findings: Lru[int, dict[FindingKind, Finding]] = Lru(_MOST_WATCHED)
        """The latest of each kind, by the conversation's number."""
        self._timer: asyncio.TimerHandle | None = None
        self._writing: Future[None] | None = None
        self._thread = ThreadPoolExecutor(1, "relay-usage", worker.set_up_thread)

    def use(self, path: Path | None) -> None:
        """Raises `OptionsError`. The file itself is not touched before the first turn."""
        if self._file and self._file.path == path:
            return
        self._let_go()
        if path is None:
            return
        if not has_sqlite():
            raise OptionsError(
                "relay_usage: this Python has no sqlite3, as in mitmproxy's standalone builds; "
                "install responses-relay with pip"
            )
        from responses_relay.usage.file.noting import UsageFile

        self._file = UsageFile(path, warn)

    def add(self, finished: Finished) -> None:
        if self._file is None or not self._is_to_be_noted(finished):
            return
        if len(self._gathered) >= MOST_GATHERED:
            self._file.warn_of_loss("the disk does not keep up")
            return
        findings = self._changed_findings(finished)
        turn = UnwrittenTurn.of(finished.record, finished.turn, findings)
        if self._gathered_bytes > MOST_GATHERED_BYTES:
            turn = turn.without_text()
        self._gathered.append(turn)
        self._gathered_bytes += turn.size
        if self._gathered_bytes > MOST_GATHERED_BYTES / 4 and not self._is_writing:
            self._write()
        elif self._timer is None:
            self._write_soon()

    def close(self) -> None:
        self._let_go()
        if self._writing:
            self._writing.result()

    def _is_to_be_noted(self, finished: Finished) -> bool:
        record = finished.record
        if any(("host", relay) in record.caller.headers for relay in self.noted_elsewhere):
            return False
        if finished.turn.replayed:
            return False
        return record.decision in FORWARDED or bool(finished.turn.charges)

    def _changed_findings(self, finished: Finished) -> tuple[Finding, ...]:
        """Those that the turn began or added to, and any earlier one that it disproves."""
        number = finished.turn.place.conversation.number
        earlier = self._findings.get(number) or {}
        if not (earlier or finished.findings):
            return ()
        disproved = [one for one in earlier.values() if not one.stands]
        standing = {one.kind: one for one in (*earlier.values(), *finished.findings) if one.stands}
        self._findings.put(number, standing)
        return (*disproved, *finished.findings)

    @property
    def _is_writing(self) -> bool:
        return self._writing is not None and not self._writing.done()

    def _write_soon(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(GATHER_SECONDS, self._write_if_free)

    def _write_if_free(self) -> None:
        if self._is_writing:
            self._write_soon()
            return
        self._timer = None
        self._write()

    def _write(self) -> None:
        if self._file and self._gathered:
            run = RunRow(self.run, self._started.timestamp(), self.program, self.log)
            prices = self._counts.prices
            parts = (self._gathered, run, self.project, prices)
            self._writing = self._thread.submit(self._file.add, lambda: self._rows.batch(*parts))
            self._gathered = []
            self._gathered_bytes = 0

    @cached_property
    def _rows(self) -> "RowMaker":
        """Only the thread uses it, so neither the relay's start nor a turn waits for its import."""
        from responses_relay.usage.file.row_maker import RowMaker

        return RowMaker()

    def _let_go(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if self._file:
            self._write()
            self._file.hurry()
            self._writing = self._thread.submit(self._file.close)
            self._file = None

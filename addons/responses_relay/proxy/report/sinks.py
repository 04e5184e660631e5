"""The account of each exchange: its log line, comment, mark, metadata, totals and recording."""

import logging
import sys

from mitmproxy import ctx, http

from responses_relay.core.exchange import Exchange
from responses_relay.core.reply.outcome import Result
from responses_relay.core.report.facts import Report
from responses_relay.core.report.totals import Summary
from responses_relay.proxy import flows
from responses_relay.proxy.recording.recorder import Recorder

logger = logging.getLogger(__name__)

SYNTHETIC, FAILED, RESENT = ":no_entry_sign:", ":x:", ":repeat:"


def mark_for(report: Report) -> str:
    if report.decision.is_synthetic:
        return SYNTHETIC
    if report.outcome in (Result.FAILED, Result.INTERRUPTED):
        return FAILED
    return RESENT if report.resent else ""


def annotate(flow: http.HTTPFlow, report: Report) -> None:
    """A comment or mark of the user's own stays."""
    flow.metadata["relay"] = report.plain()
    if not flow.comment or flow.comment.startswith("relay: "):
        flow.comment = report.line()
    if flow.marked in ("", SYNTHETIC, FAILED, RESENT):
        flow.marked = mark_for(report)


def say(line: str) -> None:
    # mitmproxy's log handler raises on a character that the terminal's encoding lacks.
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    if encoding.lower() != "utf-8":
        line = line.replace("→", "->").encode(encoding, "backslashreplace").decode(encoding)
    logger.info(line)


class Journal:
    def __init__(self) -> None:
        self.summary = Summary()
        self.recorder: Recorder | None = None
        self._warned: set[str] = set()

    @property
    def wants_bodies(self) -> bool:
        """Whether anything will look at a stream once it has passed."""
        savers = ("save_stream_file", "hardump")
        return bool(
            self.recorder or flows.has_ui() or any(getattr(ctx.options, o, 0) for o in savers)
        )

    def enter(self, exchange: Exchange) -> Report:
        report = exchange.report()
        self.summary.add(report)
        say(f"{report.line()} [{report.conversation[-8:]}]")
        if exchange.lost_history:
            logger.warning(
                "relay: the upstream accepted a delta but counted fewer input tokens than for its "
                "parent, so that turn probably lost its history. Deltas are off for this caller."
            )
        if exchange.stored_regardless:
            self.warn_once("relay: the upstream was sent store=false, but answered store=true.")
        return report

    def warn_once(self, warning: str) -> None:
        if warning not in self._warned:
            self._warned.add(warning)
            logger.warning(warning)

    def close(self, title: str) -> None:
        if self.summary.exchanges:
            say(f"{title}\n{self.summary.table()}")
        if self.recorder:
            self.recorder.close()

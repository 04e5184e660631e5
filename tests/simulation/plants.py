"""Faults to plant in the relay, to show that the simulation can fail."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from unittest import mock

from responses_relay.exchange.socket_reply import SocketLost


@dataclass(frozen=True)
class Plant:
    finding: str
    target: str
    """Within `responses_relay`."""
    replacement: object

    def patch(self) -> AbstractContextManager[object]:
        return mock.patch(f"responses_relay.{self.target}", self.replacement, create=True)


def _nothing(*_: object) -> None:
    return None


def _always_lost(_: object) -> None:
    raise SocketLost


_ALWAYS_ONLY = property(lambda policy: policy == "always" or None)

PLANTS = {
    "changed-echo": Plant("wrong context", "delta.echo.difference", _nothing),
    "changed-detail": Plant("wrong context", "api.items.details_of", lambda _: bytes(8)),
    "compaction": Plant("wrong context", "delta.plan._why_unusable", _nothing),
    "no-echo": Plant("wrong context", "delta.check.Check.response", _nothing),
    "unlisted": Plant("a delta in doubt", "delta.plan.keeps_history", lambda *_: True),
    "acting-tool": Plant("a delta in doubt", "api.item_types.acts", _nothing),
    "reasoning": Plant("wrong context", "delta.check.holds_reasoning", _nothing),
    "timeout": Plant("run twice", "delta.check._NOT_REFUSALS", (429,)),
    "crossing": Plant("crossing between callers", "api.caller.digest", lambda _: bytes(16)),
    "store": Plant("escape from never", "config.values.Policy.upstream_store", _ALWAYS_ONLY),
    "background": Plant("escape from never", "storage.policy.forbidden", _nothing),
    "twice": Plant("run twice", "exchange.socket_reply.SocketReply.lost", _always_lost),
    "busy-after-output": Plant("run twice", "exchange.busy_check.has_output", _nothing),
    "busy-after-acting": Plant("run twice", "exchange.busy_check.BusyCheck._may_act", False),
    "busy-quota": Plant("a spent quota was waited out", "exchange.busy._lasts", _nothing),
    "busy-too-soon": Plant("a try sooner than", "exchange.busy.seconds_asked", _nothing),
    "no-wait": Plant("a busy server was not waited for", "exchange.busy.is_busy", _nothing),
    "no-recovery": Plant("an error that no fault explains", "delta.check.Check.status", _nothing),
    "spelling": Plant("too few deltas", "api.items.CLIENT_ONLY", frozenset()),
    "no-pool": Plant("too few deltas", "delta.pool.Pool.claim", _nothing),
}

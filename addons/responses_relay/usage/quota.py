"""How much of a subscription's quota a run has used, where the upstream reports it."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from responses_relay.api.caller import Caller
from responses_relay.api.events import Event
from responses_relay.exchange.socket_reply import limits_as_headers

USED_SUFFIX = b"-used-percent"
_USED = re.compile(r"x-([a-z0-9-]{1,60})-(primary|secondary)-used-percent")
_EVENT = b"codex.rate_limits"
_LONGEST_EVENT = 16 * 1024
_MOST_WINDOWS = 8
_CLOCK_SLACK = 60


@dataclass
class _QuotaWindow:
    limit: str
    minutes: float | None
    reset_at: float | None
    percent: float
    used_by_run: float = 0

    def see(self, percent: float, reset_at: float | None) -> None:
        """Replies overtake one another, so a lower figure counts only in a new window."""
        if self.reset_at and reset_at and reset_at < self.reset_at - _CLOCK_SLACK:
            return
        is_new = self.reset_at and reset_at and reset_at > self.reset_at + _CLOCK_SLACK
        if percent < self.percent and (is_new or 2 * percent < self.percent - 10):
            self.percent = 0
        self.used_by_run += max(0, percent - self.percent)
        self.percent = max(percent, self.percent)
        self.reset_at = reset_at

    def __str__(self) -> str:
        name = " ".join(filter(None, [_length(self.minutes), self.limit, "limit"]))
        return f"{round(self.used_by_run, 2):g}% of the {name} (now at {self.percent:g}%)"


class Quota:
    """It counts from the first reply, and whatever else uses the account counts too."""

    def __init__(self) -> None:
        self._windows: dict[tuple[str | bytes, str], _QuotaWindow] = {}

    def see_headers(self, caller: Caller, headers: Mapping[str, str]) -> None:
        for name in headers:
            named = _USED.fullmatch(name.lower())
            if named:
                self._see_window(caller, named[1], f"x-{named[1]}-{named[2]}", headers)

    def see_message(self, caller: Caller, message: bytes) -> None:
        """Any message that an upstream sends on a socket."""
        if len(message) < _LONGEST_EVENT and _EVENT in message:
            self.see_headers(caller, limits_as_headers(Event.read(message)))

    def _see_window(
        self, caller: Caller, limit: str, stem: str, headers: Mapping[str, str]
    ) -> None:
        percent = _number(headers.get(f"{stem}-used-percent"))
        minutes = _number(headers.get(f"{stem}-window-minutes"))
        reset_at = _number(headers.get(f"{stem}-reset-at"))
        if percent is None or minutes == percent == 0:  # A plan without this window reports zeros.
            return
        # A login's token is renewed now and then, which makes a new caller of the same account.
        key = (dict(caller.headers).get("chatgpt-account-id") or caller.digest, stem)
        if key in self._windows:
            self._windows[key].see(percent, reset_at)
        elif len(self._windows) < _MOST_WINDOWS:
            if limit == "codex":
                limit = ""
            self._windows[key] = _QuotaWindow(limit, minutes, reset_at, percent)

    def line(self) -> str | None:
        return ", ".join(map(str, self._windows.values())) or None

    def plain(self) -> list[dict[str, Any]]:
        return [
            {
                "name": stem.removeprefix("x-"),
                "window_minutes": window.minutes,
                "used_percent": window.percent,
                "used_by_run_percent": round(window.used_by_run, 2),
            }
            for (_, stem), window in self._windows.items()
        ]


def _number(text: str | None) -> float | None:
    try:
        number = float(text or "")
    except ValueError:
        return None
    if math.isfinite(number) and number >= 0:
        return number
    return None


def _length(minutes: float | None) -> str:
    if not minutes:
        return ""
    for unit, scale in (("day", 1440), ("hour", 60)):
        if minutes % scale == 0:
            return f"{minutes / scale:g}-{unit}"
    return f"{minutes:g}-minute"

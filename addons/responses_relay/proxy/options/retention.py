"""A lower retention waits a minute, since what it deletes cannot be brought back.

Someone who hesitates in mitmweb on the way to `2g` has set a size of two bytes.
"""

import asyncio
from collections.abc import Callable

from responses_relay.proxy.log import warn
from responses_relay.storage.state.interface import Retention

WAIT_SECONDS = 60.0


class DelayedRetention:
    def __init__(self, first: Retention, on_lowered: Callable[[], None]) -> None:
        self.in_effect = first
        self._wanted = first
        self._on_lowered = on_lowered
        self._timer: asyncio.TimerHandle | None = None

    def change(self, wanted: Retention) -> None:
        """Apply higher limits at once, and lower ones after the wait, which starts anew."""
        if wanted == self._wanted:
            return
        was_waiting = self.in_effect != self._wanted
        self.cancel()
        self._wanted = wanted
        self.in_effect = Retention(
            seconds=max(self.in_effect.seconds, wanted.seconds),
            size=max(self.in_effect.size, wanted.size),
        )
        if self.in_effect == wanted:
            return
        self._timer = asyncio.get_running_loop().call_later(WAIT_SECONDS, self._lower)
        if not was_waiting:
            warn(
                "relay_local_days or relay_local_size is now lower. If it stays so for a "
                "minute, kept conversations beyond it will be deleted."
            )

    def cancel(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _lower(self) -> None:
        self.in_effect = self._wanted
        self._on_lowered()

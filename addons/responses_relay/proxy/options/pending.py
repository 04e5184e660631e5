"""Changes of options in mitmweb, which submits a field at every keystroke.

A change applies once no option of the relay's has changed for two seconds. New requests wait for
it, and a refused text cancels it.
"""

import asyncio
from collections.abc import Callable, Iterable
from typing import Any

from mitmproxy import ctx
from mitmproxy.exceptions import OptionsError

from responses_relay.proxy.log import warn
from responses_relay.proxy.options import checks, registry
from responses_relay.support.text import inert

STILL_SECONDS = 2.0


class PendingChanges:
    """`ctx.options` holds what has been typed, and `apply` puts that into effect."""

    def __init__(self, apply: Callable[[], None]) -> None:
        self._apply = apply
        self._in_effect: dict[str, Any] = {}
        self._waits = False
        self._timer: asyncio.TimerHandle | None = None
        self._settled = asyncio.Event()

    @property
    def are_waiting(self) -> bool:
        return self._timer is not None

    def begin(self) -> None:
        """Have changes wait from now on. Until then, each applies at once."""
        self._in_effect = registry.typed()
        self._waits = True

    def end(self) -> None:
        """Apply nothing that is still waiting, and let the requests go on."""
        self._waits = False
        self._release()

    def see(self, updated: set[str]) -> None:
        """Take in a change of these options. Raises `OptionsError` if it is refused."""
        if not self._waits:
            self._apply()
            return
        changed = self._changed()
        checks.check(registry.read(), updated & changed.keys())
        self._release()
        if changed:
            self._settled.clear()
            self._timer = asyncio.get_running_loop().call_later(STILL_SECONDS, self._settle)

    def cancel(self, names: Iterable[str]) -> None:
        """Give these options back the values that are in effect."""
        changed = self._changed().keys() & names
        ctx.options.update(**{name: self._in_effect[name] for name in changed})

    async def wait(self) -> None:
        """Return once no change is waiting."""
        while self.are_waiting:
            await self._settled.wait()

    def _changed(self) -> dict[str, Any]:
        typed = registry.typed()
        return {name: typed[name] for name in typed if typed[name] != self._in_effect[name]}

    def _settle(self) -> None:
        changed = self._changed()
        self.end()
        try:
            self._apply()
        except OptionsError:
            self._apply_one_by_one(changed)
        finally:
            self.begin()

    def _apply_one_by_one(self, changed: dict[str, Any]) -> None:
        """Apply each change alone, so that one which fails costs no other, such as `never`."""
        self.cancel(changed)
        for name, value in changed.items():
            try:
                ctx.options.update(**{name: value})
            except OptionsError as error:
                warn(f"{name} stays as it was. {inert(str(error))}")

    def _release(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None
        self._settled.set()

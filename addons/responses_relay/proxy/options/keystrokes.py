"""mitmweb submits an option at every keystroke, so what is typed there waits until it is whole.

- A change is *typed* if one key could have made it. Any other, such as a paste or a call to the
  API, takes effect at once.
- A typed value is checked at once, but the old value stays in effect until the typing stops.
- If a typed value is refused, the option goes back to what it was before the typing began.
"""

import asyncio
import logging
import os.path
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mitmproxy import ctx
from mitmproxy.exceptions import OptionsError

from responses_relay.api.text import inert
from responses_relay.proxy.compat import mitmweb
from responses_relay.proxy.options import settings as options
from responses_relay.proxy.options import unfinished

logger = logging.getLogger(__name__)

PAUSE = 5.0
SHORT_PAUSE = 0.75
"""After a value that ends as usual, which the next request does not wait for either."""
_HURRY = 0.3


@dataclass(frozen=True)
class _Waiting:
    before: Any
    timer: asyncio.TimerHandle
    looks_whole: bool


class Keystrokes:
    name = "relay-keystrokes"

    def __init__(self, apply: Callable[[], None]) -> None:
        """`apply` puts the options into effect, but for those in `held`. It may refuse them."""
        self._apply = apply
        self._waiting: dict[str, _Waiting] = {}
        self._accepted: dict[str, Any] = {}
        self._submitted: dict[str, str] = {}
        self._refused: dict[str, Any] | None = None
        self._made: Path | None = None
        self._last_key: dict[str, float] = {}

    @property
    def held(self) -> dict[str, Any]:
        """The values in effect for the options that are being typed."""
        return {name: waiting.before for name, waiting in self._waiting.items()}

    def changed(self, names: set[str]) -> None:
        """Raises `OptionsError`. mitmproxy then restores the last values, and this runs again."""
        if self._refused is not None:
            before, self._refused = self._refused, None
            self._set(before)
            return
        values = {name: getattr(ctx.options, name) for name in names}
        typed = len(names) == 1 and all(self._is_typed(*given) for given in values.items())
        at_end = all(_text(v).startswith(self._submitted.get(n, "")) for n, v in values.items())
        self._submitted |= {name: _text(value) for name, value in values.items()}
        stopped = {name: self._stop(name) for name in names & self._waiting.keys()}
        try:
            if typed:
                (name,) = names
                self._last_key[name] = time.monotonic()
                unfinished.refuse(name, self._submitted[name].strip(), options.read(self.held))
                before = stopped.get(name, self._accepted[name])
                self._wait(name, before, at_end, alone=not stopped)
            else:
                self._apply()
        except OptionsError:
            self._refused = stopped
            raise
        self._accepted |= values
        if respelt := options.respelt(values):
            self._set(respelt)

    def _is_typed(self, name: str, value: Any) -> bool:
        if name not in self._submitted or isinstance(value, bool) or not mitmweb.is_running():
            return False
        new, page = _text(value), mitmweb.page_is_open()
        # After a refusal the field shows the refused text, or the option's if it was opened anew.
        olds = {self._submitted[name], _text(self._accepted[name])} - {new}
        if page:
            # Keys that outrun mitmweb's replies reach it out of order, or on a stale value.
            hurried = time.monotonic() < self._last_key.get(name, 0) + _HURRY
            return hurried or any(_one_key(old, new) for old in olds)
        # No page is connected, so this is a program unless it is plainly typing.
        starts = isinstance(value, str) and len(new) == 1
        return starts or any(new[:-1] == old or old[:-1] == new for old in olds if old)

    def _wait(self, name: str, before: Any, at_end: bool, alone: bool) -> None:
        ends = unfinished.ends_as_usual(name, self._submitted[name])
        pause = SHORT_PAUSE if ends and at_end else PAUSE
        timer = asyncio.get_running_loop().call_later(pause, self._settle, name)
        self._waiting[name] = _Waiting(before, timer, ends and (at_end or alone))

    def _stop(self, name: str) -> Any:
        waiting = self._waiting.pop(name)
        waiting.timer.cancel()
        return waiting.before

    def _settle(self, name: str) -> None:
        before = self._stop(name)
        try:
            record = options.read(self.held).record
            is_new = record and not os.path.lexists(record)
            self._apply()
            self._tidy(record, made=bool(is_new))
        except OptionsError as error:
            logger.warning(f"relay: {inert(str(error))}. The option keeps its old value.")
            self._set({name: before})

    def _tidy(self, record: Path | None, made: bool) -> None:
        """A long pause inside a name makes a recording. If that stayed empty, it goes again."""
        if self._made and self._made != record:
            with suppress(OSError):
                if not self._made.stat().st_size:
                    self._made.unlink()
            self._made = None
        self._made = record if made else self._made

    def _set(self, values: dict[str, Any]) -> None:
        """Change options as no keystroke would."""
        self._accepted |= values
        if not values:
            self._apply()
            return
        self._refused = {}
        ctx.options.update(**values)
        self._refused = None

    def requestheaders(self, flow: object) -> None:
        for name in [name for name, waiting in self._waiting.items() if waiting.looks_whole]:
            self._settle(name)

    websocket_message = requestheaders

    def done(self) -> None:
        for name in list(self._waiting):
            self._stop(name)


def _text(value: Any) -> str:
    return "\n".join(value) if isinstance(value, list) else "" if value is None else str(value)


def _one_key(old: str, new: str) -> bool:
    """Whether `new` is `old` with one stretch replaced by one character, or by none."""
    shared = next((n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), len(old))
    return old[shared:].endswith(new[shared + 1 :])

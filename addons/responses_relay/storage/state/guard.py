"""Keeps a slow or absent state from holding up traffic."""

import asyncio
import logging
from collections.abc import Awaitable, Iterator, Sequence
from contextlib import contextmanager, suppress

from responses_relay.storage.state.interface import Note, Notes, State, StateError
from responses_relay.support.pacing import LARGE
from responses_relay.support.text import inert

logger = logging.getLogger(__name__)

# A note only saves bytes, so it is not worth waiting for. A conversation is.
NOTE_PATIENCE = 0.24
TURN_PATIENCE = 2.0
_PROBE_INTERVAL = 0.2
# In bytes a second. A large save gets time for its size, and others wait behind it.
_SLOWEST_WRITE = 8 * 1024**2
_LATE = 0.05


class Guard:
    """While the state is down, notes are skipped at once and a probe waits for its return."""

    may_hold_failures = True
    """False only while it is certain that no failure has been noted in the state."""

    def __init__(self, state: State, name: str | None = None) -> None:
        """A state with no name is in memory, and can neither hang nor be down."""
        self.state = state
        self._name = name
        self._probe: asyncio.Task[None] | None = None
        self._closed = False
        self._large_saves_due: list[float] = []

    @property
    def down(self) -> bool:
        return self._probe is not None

    async def run[T](
        self, operation: Awaitable[T], patience: float = TURN_PATIENCE, size: int = 0
    ) -> T:
        """`size` is how many bytes it writes. Raises `StateError`, also for a timeout."""
        if self._name is None:
            return await operation
        try:
            async with asyncio.timeout(None) as limit:
                with self._writing(size), self._watched(limit, patience):
                    return await operation
        except (StateError, TimeoutError) as error:
            cause = str(error) or f"no answer in {patience} s"
            if not (self.down or self._closed):
                logger.warning(
                    f"relay: the state in {self._name} is unavailable ({inert(cause)}). "
                    "Until it returns, requests go whole and no conversation can be kept."
                )
                self._probe = asyncio.create_task(self._await_return())
            raise StateError(cause) from None

    @contextmanager
    def _writing(self, size: int) -> Iterator[None]:
        if size <= LARGE:
            yield
            return
        due = asyncio.get_running_loop().time() + TURN_PATIENCE + size / _SLOWEST_WRITE
        self._large_saves_due.append(due)
        try:
            yield
        finally:
            self._large_saves_due.remove(due)

    @contextmanager
    def _watched(self, limit: asyncio.Timeout, patience: float) -> Iterator[None]:
        """Ends `limit` after a whole `patience` in which the state had no cause to be silent."""
        loop = asyncio.get_running_loop()
        timer: asyncio.TimerHandle

        def wait(excused_late: bool = False) -> asyncio.TimerHandle:
            return loop.call_later(patience, look, self.state.progress, self._busy(), excused_late)

        def look(progress: int, was_busy: bool, excused_late: bool) -> None:
            nonlocal timer
            # If the loop itself was held up, the answer may be waiting to be read.
            late = not excused_late and loop.time() > timer.when() + _LATE
            working = was_busy or self._busy() or progress != self.state.progress
            if working or late:
                timer = wait(excused_late or late)
            else:
                limit.reschedule(loop.time())

        timer = wait()
        try:
            yield
        finally:
            timer.cancel()

    def _busy(self) -> bool:
        return any(asyncio.get_running_loop().time() < due for due in self._large_saves_due)

    async def get(self, keys: Sequence[bytes]) -> Notes | None:
        """None if the state is down."""
        if not keys:
            return {}
        if self.down:
            return None
        with suppress(StateError):
            return await self.run(self.state.get(keys), NOTE_PATIENCE)
        return None

    async def put(self, notes: Sequence[Note]) -> None:
        if notes and not self.down:
            with suppress(StateError):
                await self.run(self.state.put(notes), NOTE_PATIENCE)

    async def take(self, key: bytes) -> bool:
        with suppress(StateError):
            return await self.run(self.state.take(key), NOTE_PATIENCE)
        return False

    async def _await_return(self) -> None:
        while True:
            await asyncio.sleep(_PROBE_INTERVAL)
            with suppress(StateError, TimeoutError):
                # A write, since a full disk still answers reads.
                await asyncio.wait_for(self.state.put([Note(b"probe", b"", 1)]), NOTE_PATIENCE)
                self._probe = None
                logger.info(f"relay: the state in {self._name} is back.")
                return

    async def close(self) -> None:
        self._closed = True
        if self._probe:
            self._probe.cancel()
        with suppress(StateError, TimeoutError):
            await asyncio.wait_for(self.state.close(), TURN_PATIENCE)

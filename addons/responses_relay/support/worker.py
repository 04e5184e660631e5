"""Work beside the event loop's own: threads for large bodies, and tasks from plain callbacks."""

import asyncio
import gc
import time
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

from responses_relay.support.pacing import PACE, PAUSE_IF_DUE, Pace, TooMuch

_FULL_COLLECTIONS_RARER = 100
_SECONDS_BETWEEN_PAUSES = 0.0005


class _Pauses:
    """Without them, the event loop waits 5 ms for the interpreter after each system call."""

    def __init__(self) -> None:
        self._due = 0.0

    def pause_if_due(self) -> None:
        if time.perf_counter() > self._due:
            time.sleep(0)
            self._due = time.perf_counter() + _SECONDS_BETWEEN_PAUSES


def set_up_thread() -> None:
    """For any thread that works on large bodies."""
    PACE.set(Pace.ASIDE)
    PAUSE_IF_DUE.set(_Pauses().pause_if_due)


# Python runs one at a time. There are several only so that a short job need not queue.
_THREADS = ThreadPoolExecutor(4, "relay-worker", set_up_thread)


async def attempt[T](work: Callable[[], T]) -> T:
    """At once if that proves to be quick. If not, `work` is called again in a thread."""
    hurry = PACE.set(Pace.HURRY)
    try:
        return work()
    except TooMuch:
        pass
    finally:
        PACE.reset(hurry)
    return await run(work, large=True)


async def run[T](work: Callable[[], T], large: bool) -> T:
    """In a thread if it is `large`, and otherwise at once."""
    if not large:
        return work()
    with _LOOP_FIRST.during_job():
        return await asyncio.wrap_future(_THREADS.submit(work))


class _LoopFirst:
    """Makes full garbage collections rarer, only while a job runs.

    One would stop the loop to walk parsed items that are about to be freed anyway.
    """

    def __init__(self) -> None:
        self._jobs = 0
        self._undo = ExitStack()

    @contextmanager
    def during_job(self) -> Iterator[None]:
        if not self._jobs:
            young, middle, old = gc.get_threshold()
            self._undo.callback(gc.set_threshold, young, middle, old)
            gc.set_threshold(young, middle, old * _FULL_COLLECTIONS_RARER)
        self._jobs += 1
        try:
            yield
        finally:
            self._jobs -= 1
            if not self._jobs:
                self._undo.close()


_LOOP_FIRST = _LoopFirst()


_running: set[asyncio.Task[Any]] = set()


def start[T](work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Run `work` up to its first real wait. With state in memory there is none, so it is done."""
    task = asyncio.Task(work, loop=asyncio.get_running_loop(), eager_start=True)
    if not task.done():
        _running.add(task)  # The loop holds tasks only weakly.
        task.add_done_callback(_running.discard)
    return task

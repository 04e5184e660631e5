"""Starting coroutines from mitmproxy's synchronous callbacks."""

import asyncio
from collections.abc import Coroutine
from typing import Any

_running: set[asyncio.Task[Any]] = set()


def start[T](work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Run `work` up to its first real wait. With state in memory there is none, so it is done."""
    task = asyncio.Task(work, loop=asyncio.get_running_loop(), eager_start=True)
    if not task.done():
        _running.add(task)  # The loop holds tasks only weakly.
        task.add_done_callback(_running.discard)
    return task

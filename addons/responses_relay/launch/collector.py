"""Keeping the garbage collector from walking mitmproxy's modules, which are never garbage."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def paused() -> Iterator[None]:
    """For a program's imports. No later collection looks at what they have made."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()

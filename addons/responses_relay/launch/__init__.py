"""A relay in a child process, and pointing Codex and other clients at it.

Only the child's side imports mitmproxy: `child/` less its `handle`, and the addons.
The parent starts it as soon as it can, so it imports what only some runs need when they need it.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

SCRIPT = Path(__file__).parent / "script" / "responses_relay_script.py"


@contextmanager
def gc_paused() -> Iterator[None]:
    """Keep the garbage collector, now and later, off the modules that a program imports here."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()

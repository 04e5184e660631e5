"""mitmproxy's limit on a silent connection, which it reports as a disconnect."""

import time

from mitmproxy import ctx


def limit() -> int:
    """In seconds. Early releases of mitmproxy 12 have no option for it."""
    return int(getattr(ctx.options, "tcp_timeout", 600))


def timed_out(last_heard: float) -> bool:
    return time.monotonic() - last_heard >= 0.95 * limit()

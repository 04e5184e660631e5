"""mitmproxy's limit on a silent connection, which it reports as a disconnect."""

import time

from mitmproxy import ctx


def limit() -> int:
    """The seconds for which a connection may be silent."""
    return int(ctx.options.tcp_timeout)


def timed_out(last_heard: float) -> bool:
    return time.monotonic() - last_heard >= 0.95 * limit()

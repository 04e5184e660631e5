"""Writing the relay's lines to mitmproxy's log."""

import logging
import sys

from responses_relay.proxy.compat import master

logger = logging.getLogger(__name__)


def is_logged(level: int) -> bool:
    """Whether anything would show or keep a line of this level. Under `-q`, nothing does."""
    source: logging.Logger | None = logger
    while source:
        for handler in source.handlers:
            if handler.level <= level and master.has_reader(handler):
                return True
        source = source.parent
    return False


def say(line: str) -> None:
    # mitmproxy's log handler raises on a character that the terminal's encoding lacks.
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    if encoding.lower() != "utf-8":
        line = line.replace("→", "->").encode(encoding, "backslashreplace").decode(encoding)
    logger.info(line)


def warn_now(warning: str) -> None:
    """Log a warning that `run` shows at once, and not only at its end."""
    logger.warning(f"relay: {warning}", extra={"urgent": True})


def tell_now(notice: str) -> None:
    """Log a notice that `run` shows at once, and does not repeat at its end."""
    logger.warning(f"relay: {notice}", extra={"urgent": True, "expires": True})


def warn(warning: str) -> None:
    logger.warning(f"relay: {warning}")

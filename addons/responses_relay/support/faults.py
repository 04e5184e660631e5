"""A fault in the relay lets traffic through, with one warning."""

import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

logger = logging.getLogger(__name__)

_seen: set[str] = set()


def report(error: Exception) -> None:
    """Warn once for each place. The error's own text is left out, as it may quote traffic."""
    frames = traceback.extract_tb(error.__traceback__)[-3:]
    place = " < ".join(f"{Path(f.filename).name}:{f.lineno}" for f in reversed(frames))
    if place not in _seen:
        _seen.add(place)
        logger.warning(
            f"relay: internal fault ({type(error).__name__} at {place}). Traffic that meets it "
            "passes unchanged, or is refused where that could let the upstream store it."
        )


@contextmanager
def contained() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        report(error)

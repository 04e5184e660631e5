"""Opening the state that a `relay_state` value names."""

import time
from pathlib import Path

from responses_relay.storage.state.guard import Guard
from responses_relay.storage.state.interface import StateError
from responses_relay.storage.state.memory import MemoryState

FORMS = "memory, sqlite:///PATH (four slashes for an absolute path), redis://… or rediss://…"


def open_state(url: str) -> Guard:
    """Raises `StateError`. Its message never quotes the URL, which may hold a password."""
    scheme, _, rest = url.partition("://")
    match scheme.lower():
        case "" | "memory" if not rest:
            return Guard(MemoryState(time.monotonic))
        case "sqlite" if rest.startswith("/") and len(rest) > 1:
            return open_file(Path(rest[1:]).expanduser())
        case "redis" | "rediss" if rest:
            try:
                from responses_relay.storage.state.redis import RedisState
            except ImportError:
                raise StateError("Redis needs the `redis` extra of responses-relay") from None
            # With one of these in a password, the URL's parser takes the password for the host.
            if any(mark in rest.rpartition("@")[0] for mark in "/?#"):
                raise StateError("percent-encode any /, ? or # in the Redis password")
            return Guard(RedisState(f"{scheme.lower()}://{rest}", time.time), "Redis")
    raise StateError(f"it takes {FORMS}")


def open_file(path: Path) -> Guard:
    try:
        from responses_relay.storage.state.sqlite import SqliteState
    except ImportError:
        raise StateError(
            "this Python has no sqlite3, as in mitmproxy's standalone builds; "
            "install responses-relay with pip"
        ) from None
    return Guard(SqliteState(path, time.time), str(path))

"""Opening the state that a `relay_state` value names."""

import time
from pathlib import Path

from responses_relay.storage.state.guard import Guard
from responses_relay.storage.state.interface import StateError
from responses_relay.storage.state.memory import OwnState

FORMS = "memory, sqlite:///PATH (four slashes for an absolute path), redis://… or rediss://…"


def is_memory(url: str) -> bool:
    return url.lower().removesuffix("://") in ("", "memory")


def open_state(url: str) -> Guard:
    """Raises `StateError`. Its message never quotes the URL, which may hold a password."""
    if is_memory(url):
        return OwnState(time.monotonic)
    scheme, _, rest = url.partition("://")
    scheme = scheme.lower()
    if scheme == "sqlite" and rest.startswith("/") and not rest.endswith("/"):
        return open_file(_expanded(rest[1:]))
    if scheme in ("redis", "rediss") and rest:
        return _open_redis(scheme, rest)
    raise StateError(f"it takes {FORMS}")


def _expanded(path: str) -> Path:
    try:
        return Path(path).expanduser()
    except (RuntimeError, ValueError):
        raise StateError("its path starts with a home folder that does not exist") from None


def _open_redis(scheme: str, rest: str) -> Guard:
    try:
        from responses_relay.storage.state.redis import RedisState
    except ImportError:
        raise StateError("Redis needs the `redis` extra of responses-relay") from None
    login, _, _ = rest.rpartition("@")
    # With one of these in a password, the URL's parser takes the password for the host.
    if any(mark in login for mark in "/?#"):
        raise StateError("percent-encode any /, ? or # in the Redis password")
    return Guard(RedisState(f"{scheme}://{rest}", time.time), "Redis")


def open_file(path: Path) -> Guard:
    try:
        from responses_relay.storage.state.sqlite import SqliteState
    except ImportError:
        raise StateError(
            "this Python has no sqlite3, as in mitmproxy's standalone builds; "
            "install responses-relay with pip"
        ) from None
    return Guard(SqliteState(path, time.time), str(path))

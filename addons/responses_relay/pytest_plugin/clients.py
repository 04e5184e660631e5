"""Clients of the openai SDK that read OPENAI_BASE_URL before it was set, as on import."""

import gc
import sys
from typing import Any
from weakref import WeakSet


def made_for(base_url: str) -> WeakSet[Any]:
    """A client that was given some other server is left alone. This scans the whole heap."""
    sdk = sys.modules.get("openai")
    kinds = [getattr(sdk, name) for name in ("OpenAI", "AsyncOpenAI") if hasattr(sdk, name)]
    clients = (found for found in gc.get_referrers(*kinds) if type(found) in kinds) if kinds else ()
    return WeakSet(
        client
        for client in clients
        if str(getattr(client, "base_url", "")).rstrip("/") == base_url.rstrip("/")
    )

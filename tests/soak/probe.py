"""An addon for the soak alone: `POST /_probe` sets options, and `GET` counts what is alive."""

import asyncio
import gc
import json
import sys

from mitmproxy import ctx, http

from responses_relay.support.lru import Lru


def _empty_caches() -> None:
    """They may grow to their budgets, which would hide a slower leak."""
    for cache in gc.get_objects():
        if type(cache) is Lru:
            Lru.__init__(cache, cache._budget)


def request(flow: http.HTTPFlow) -> None:
    if flow.request.path != "/_probe":
        return
    counts = {}
    if flow.request.method == "POST":
        ctx.options.update(**flow.request.json())
    else:
        _empty_caches()
        gc.collect()
        tasks = [getattr(task.get_coro(), "__qualname__", "") for task in asyncio.all_tasks()]
        counts = {"tasks": tasks, "blocks": sys.getallocatedblocks()}
    flow.response = http.Response.make(200, json.dumps(counts))

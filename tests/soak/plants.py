"""Faults to plant in the relay, to show that the soak can fail. Each is a script for mitmdump."""

from dataclasses import dataclass

_PRELUDE = """
import asyncio
import os

from responses_relay.api import caller, request
from responses_relay.config.values import Policy
from responses_relay.exchange import socket_reply
from responses_relay.proxy.sinks.reports import Reports
from responses_relay.storage.state import memory
from responses_relay.support import worker

kept = []

def wraps(owner, name):
    def replace(new):
        old = getattr(owner, name)
        setattr(owner, name, lambda *arguments: new(old, *arguments))
    return replace
"""
_ONE_ITEM_TOO_MANY = """
@wraps(request.Request, "items_from")
def items_from(old, self, start, *end):
    if start > 0 and not end:
        start -= 1
    return old(self, start, *end)
"""
# Once the client has a head, nothing would be sent again, and it would only wait.
_ALWAYS_RESENT = """
@wraps(socket_reply.SocketReply, "lost")
def lost(old, self):
    if not self._head_sent:
        raise socket_reply.SocketLost
    return old(self)
"""
_LEAK = """
@wraps(Reports, "add")
def add(old, *given):
    kept.append({})
    return old(*given)
"""


@dataclass(frozen=True)
class Plant:
    finding: str
    code: str

    @property
    def script(self) -> str:
        return _PRELUDE + self.code


PLANTS = {
    "context": Plant("wrong context", _ONE_ITEM_TOO_MANY),
    "crossing": Plant("crossing between callers", "caller.digest = lambda identity: bytes(16)"),
    "twice": Plant("run twice", _ALWAYS_RESENT),
    "store": Plant("store: true", "Policy.upstream_store = property(lambda _: None)"),
    "hang": Plant("a hang", "memory.MemoryState.put = lambda *_: asyncio.sleep(600)"),
    "memory": Plant("growth in memory", _LEAK.format("given")),
    "tasks": Plant("growth in tasks", _LEAK.format("worker.start(asyncio.sleep(600))")),
    "sockets": Plant("growth in sockets", _LEAK.format("len(kept) % 10 or os.dup(0)")),
}

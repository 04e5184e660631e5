"""Faults to plant in the relay, to show that the soak can fail. Each is a script for mitmdump."""

from dataclasses import dataclass

_IMPORTS = """
import asyncio, os
from responses_relay.api import caller, config, request
from responses_relay.api import worker
from responses_relay.exchange import socket_reply
from responses_relay.proxy import sinks
from responses_relay.storage.state import memory
def wrap(owner, name, change):
    old = getattr(owner, name)
    setattr(owner, name, lambda *arguments: change(old, *arguments))
kept = []
"""


@dataclass(frozen=True)
class Plant:
    finding: str
    code: str

    @property
    def script(self) -> str:
        return _IMPORTS + self.code


def _leak(what: str) -> str:
    return f"wrap(sinks.Reports, 'add', lambda old, *given: kept.append({what}) or old(*given))"


PLANTS = {
    "context": Plant(
        "wrong context",
        "wrap(request.Request, 'items_from', "
        "lambda old, r, i, *to: old(r, i - (i > 0 and not to), *to))",
    ),
    "crossing": Plant("crossing between callers", "caller.digest = lambda identity: bytes(16)"),
    "twice": Plant(
        "run twice",
        # Once the client has a head, nothing would be sent again, and it would only wait.
        "wrap(socket_reply.SocketReply, 'lost', lambda old, reply: "
        "old(reply) if reply._head_sent else (_ for _ in ()).throw(socket_reply.SocketLost))",
    ),
    "store": Plant("store: true", "config.Policy.upstream_store = property(lambda _: None)"),
    "hang": Plant("a hang", "memory.MemoryState.put = lambda *_: asyncio.sleep(600)"),
    "memory": Plant("growth in memory", _leak("given")),
    "tasks": Plant("growth in tasks", _leak("worker.start(asyncio.sleep(600))")),
    "sockets": Plant("growth in sockets", _leak("len(kept) % 10 or os.dup(0)")),
}

"""Memory under many streams, many conversations and bad input; upstream bytes for a Codex job."""

import asyncio
import json
import threading
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks import growth, rig
from responses_relay.api import coding
from tests.harness import clients, processes
from tests.harness.server import Reply
from tests.harness.upstream import SSE, Upstream, event_bytes, tool_loop

STREAMS = 1000
CONVERSATIONS = 10_000
WARM_UPS = 20
CODEX_STEPS = 50
MEGABYTE = b"x" * 2**20


def concurrent_streams(name: str) -> str:
    all_open = threading.Event()

    async def stream(port: int, number: int, opened: asyncio.Barrier) -> bool:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        body = json.dumps({"input": f"Stream {number}.", "stream": True})
        head = "POST /v1/responses HTTP/1.1\r\nhost: a\r\nconnection: close"
        writer.write(f"{head}\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode())
        await reader.readuntil(b"response.created")
        await opened.wait()
        rest = await reader.read()
        writer.close()
        return b"response.completed" in rest

    async def run(running: Any) -> str:
        opened = asyncio.Barrier(STREAMS + 1)
        tasks = []
        for number in range(STREAMS):
            tasks.append(asyncio.create_task(stream(running.port, number, opened)))
            await asyncio.sleep(0.003)  # mitmproxy's listen queue is short.
        await opened.wait()
        held = rig.rss(running)
        all_open.set()
        return f"{sum(await asyncio.gather(*tasks))} complete, {held:.0f} MB"

    with Upstream() as upstream, rig.proxy(name, upstream) as running:
        upstream.tamper = lambda call, events: [events[0], all_open, *events[1:]]
        return asyncio.run(asyncio.wait_for(run(running), 120))


def two_turns(upstream: Upstream, port: int, size: int, number: int) -> int:
    """Returns how many went as deltas."""
    agent = rig.Agent(port, rig.history(size, str(number), step=200), tools=False)
    agent.turn()
    agent.turn()
    agent.connection.close()
    deltas: int = upstream.deltas
    upstream.calls.clear()
    upstream.stored.clear()
    return deltas


def many_conversations(name: str, size: int) -> str:
    with Upstream() as upstream, rig.proxy(name, upstream) as running:
        upstream.model = rig.answer
        for number in range(-WARM_UPS, 0):
            two_turns(upstream, running.port, size, number)
        before = rig.rss(running)
        deltas = 0
        for number in range(CONVERSATIONS):
            deltas += two_turns(upstream, running.port, size, number)
        return f"{rig.rss(running) - before:+.1f} MB, {deltas} deltas"


def inflating_request(name: str) -> str:
    packer = zlib.compressobj(wbits=31)
    body = b"".join(map(packer.compress, [MEGABYTE] * 300)) + packer.flush()
    return bad_input(name, body, {"content-encoding": "gzip", "x-unread": "1"})


def long_line(name: str) -> str:
    return bad_input(name, b'{"stream": true}', {})


def bad_input(name: str, body: bytes, headers: dict[str, str]) -> str:
    with Upstream() as upstream, rig.proxy(name, upstream) as running:
        upstream.tamper = lambda call, events: Reply(200, SSE, [b"data: ", *[MEGABYTE] * 150])
        before = rig.rss(running)
        started = time.monotonic()
        reply = clients.http(running.url).post("/v1/responses", content=body, headers=headers)
        took = time.monotonic() - started
        growth = rig.peak_rss(running) - before
        return f"HTTP {reply.status_code} in {took:.1f} s, peak {growth:+.0f} MB"


def codex_bytes(name: str, lines: int) -> tuple[int, int]:
    """As sent, and compressed: each request by zstd, or all by one socket's deflate."""
    with Upstream() as upstream, rig.proxy(name, upstream) as running, TemporaryDirectory() as home:
        upstream.model = tool_loop(CODEX_STEPS, arguments=lambda step: {"cmd": f"seq {lines}"})
        status, output = processes.codex(running.url, Path(home))
        assert status == 0 and len(upstream.calls) == CODEX_STEPS + 1, output
    bodies = [event_bytes(call.body) for call in upstream.calls]
    if name == "bridge":
        deflate = zlib.compressobj(1, wbits=-15, memLevel=5)
        packed = [deflate.compress(body) + deflate.flush(zlib.Z_SYNC_FLUSH) for body in bodies]
    else:
        packed = [coding.zstd.compress(body, 3) for body in bodies]  # type: ignore[attr-defined]
    return sum(call.size for call in upstream.calls), sum(map(len, packed))


def _saving(whole: int, bridged: int) -> str:
    return f"{whole / 1e3:.0f} kB → {bridged / 1e3:.0f} kB, {1 - bridged / whole:.1%} fewer"


def codex_rows() -> Iterator[list[str]]:
    for lines in (1, 500):
        whole, as_zstd = codex_bytes("bare", lines)
        bridged, deflated = codex_bytes("bridge", lines)
        job = f"Codex, {CODEX_STEPS} steps with {lines}-line outputs, bridged"
        yield [job, _saving(whole, bridged)]
        yield ["The same against zstd requests", _saving(as_zstd, bridged)]
        yield ["The same, if the socket is compressed too", _saving(as_zstd, deflated)]


def rows() -> Iterator[list[str]]:
    for name in ("bare", "default"):
        yield [f"{STREAMS} open streams, {name}", concurrent_streams(name)]
    for name, size in (("default", 0), ("default", 50), ("default", 250), ("bare", 250)):
        length = "1 item"
        if size:
            length = f"{size} kB"
        label = f"{CONVERSATIONS} conversations of {length}, {name}"
        yield [label, many_conversations(name, size * 1000)]
    for name in ("default", "never"):
        yield [f"A request that inflates to 300 MB, {name}", inflating_request(name)]
    for name in ("default", "never"):
        yield [f"A 150 MB line in a stream, {name}", long_line(name)]
    if processes.tool("codex"):
        yield from codex_rows()


def main() -> None:
    rig.allow_many_files()
    rig.table(["Case", "Result"], rows())
    growth.main()


if __name__ == "__main__":
    main()

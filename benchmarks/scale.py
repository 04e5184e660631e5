"""Memory under many streams, many conversations and bad input; upstream bytes for a Codex job."""

import asyncio
import json
import re
import threading
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import rig
from responses_relay.api import coding
from tests.harness import clients, processes
from tests.harness.server import Reply
from tests.harness.upstream import SSE, Upstream, event_bytes, tool_loop

STREAMS, CONVERSATIONS, CODEX_STEPS = 1000, 10_000, 50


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

    async def run() -> str:
        opened, tasks = asyncio.Barrier(STREAMS + 1), []
        for number in range(STREAMS):
            tasks.append(asyncio.create_task(stream(running.port, number, opened)))
            await asyncio.sleep(0.003)  # mitmproxy's listen queue is short.
        await opened.wait()
        held = rig.rss(running)
        all_open.set()
        return f"{sum(await asyncio.gather(*tasks))} complete, {held:.0f} MB"

    with Upstream() as upstream, rig.proxy(name, upstream) as running:
        upstream.tamper = lambda call, events: [events[0], all_open, *events[1:]]
        return asyncio.run(asyncio.wait_for(run(), 120))


def many_conversations(name: str, size: int) -> str:
    with Upstream() as upstream, rig.proxy(name, upstream) as running:
        upstream.model = rig.answer
        before, deltas = 0.0, 0
        for number in range(-20, CONVERSATIONS):
            if number == 0:
                before, deltas = rig.rss(running), 0
            agent = rig.Agent(running.port, rig.history(size, str(number), step=200), tools=False)
            agent.turn()
            agent.turn()
            agent.connection.close()
            deltas += upstream.deltas
            upstream.calls.clear()
            upstream.stored.clear()
        return f"{rig.rss(running) - before:+.1f} MB, {deltas} deltas"


def bad_input(name: str, case: str) -> str:
    megabyte, packer = b"x" * 2**20, zlib.compressobj(wbits=31)
    body, headers = b'{"stream": true}', {}
    if case == "bomb":
        body = b"".join(map(packer.compress, [megabyte] * 300)) + packer.flush()
        headers = {"content-encoding": "gzip", "x-unread": "1"}
    with Upstream() as upstream, rig.proxy(name, upstream) as running:
        upstream.tamper = lambda call, events: Reply(200, SSE, [b"data: ", *[megabyte] * 150])
        before, started = rig.rss(running), time.monotonic()
        reply = clients.http(running.url).post("/v1/responses", content=body, headers=headers)
        took = time.monotonic() - started
        status = Path(f"/proc/{running.process.pid}/status").read_text()
        peak = int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6
        return f"HTTP {reply.status_code} in {took:.1f} s, peak {peak - before:+.0f} MB"


def codex_bytes(name: str, lines: int) -> tuple[int, int]:
    """As sent, and compressed: each request by zstd, or all by one socket's deflate."""
    with Upstream() as upstream, rig.proxy(name, upstream) as running, TemporaryDirectory() as home:
        upstream.model = tool_loop(CODEX_STEPS, arguments=lambda step: {"cmd": f"seq {lines}"})
        status, output = processes.codex(running.url, Path(home))
        assert status == 0 and len(upstream.calls) == CODEX_STEPS + 1, output
    bodies = [event_bytes(call.body) for call in upstream.calls]
    deflate = zlib.compressobj(1, wbits=-15, memLevel=5)
    packed = (
        deflate.compress(body) + deflate.flush(zlib.Z_SYNC_FLUSH)
        if name == "bridge"
        else coding.zstd.compress(body, 3)  # type: ignore[attr-defined]
        for body in bodies
    )
    return sum(call.size for call in upstream.calls), sum(map(len, packed))


def _saving(whole: int, bridged: int) -> str:
    return f"{whole / 1e3:.0f} kB → {bridged / 1e3:.0f} kB, {1 - bridged / whole:.1%} fewer"


def codex_rows() -> Iterator[list[str]]:
    for lines in (1, 500) if processes.tool("codex") else ():
        (whole, as_zstd), (bridged, deflated) = (codex_bytes(n, lines) for n in ("bare", "bridge"))
        job = f"Codex, {CODEX_STEPS} steps with {lines}-line outputs, bridged"
        yield [job, _saving(whole, bridged)]
        yield ["The same against zstd requests", _saving(as_zstd, bridged)]
        yield ["The same, if the socket is compressed too", _saving(as_zstd, deflated)]


def main() -> None:
    rig.allow_many_files()
    rows = [
        [f"{STREAMS} open streams, {name}", concurrent_streams(name)]
        for name in ("bare", "default")
    ]
    for name, size in (("default", 0), ("default", 50), ("default", 250), ("bare", 250)):
        label = f"{CONVERSATIONS} conversations of {f'{size} kB' if size else '1 item'}, {name}"
        rows.append([label, many_conversations(name, size * 1000)])
    for case, label in (
        ("bomb", "A request that inflates to 300 MB"),
        ("line", "A 150 MB line in a stream"),
    ):
        rows += [[f"{label}, {name}", bad_input(name, case)] for name in ("default", "never")]
    rows += codex_rows()
    rig.table(["Case", "Result"], rows)


if __name__ == "__main__":
    main()

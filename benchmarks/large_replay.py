"""Replay's memory for a long recording, and what recording a large request costs other streams."""

import http.client
import json
import re
import threading
import time
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mitmproxy import io

from benchmarks import rig
from tests.harness import processes
from tests.harness.server import Reply
from tests.harness.upstream import SSE, Upstream

TURNS = 500
OPENING = 260_000
LARGE = 60_000_000
RUNS = 3


def peak_memory(relay: Any) -> float:
    status = Path(f"/proc/{relay.process.pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6


def job(port: int, opening: list[Any]) -> float:
    agent, started = rig.Agent(port, opening), time.perf_counter()
    for _ in range(TURNS):
        agent.turn()
    return time.perf_counter() - started


def cpu_once_idle(relay: Any) -> float:
    """Large flows are written in the background, which may go on after the job."""
    earlier = -1.0
    while rig.cpu_seconds(relay.process.pid) - earlier > 0.02:
        earlier = rig.cpu_seconds(relay.process.pid)
        time.sleep(1)
    return earlier


def replay(folder: Path) -> None:
    opening = rig.history(OPENING, "long")
    rows = [record_and_replay(folder / f"long.{form}", opening) for form in ("flows", "yaml")]
    header = [f"{TURNS} turns", "Size", "Recording, CPU a turn", "Until the first reply", "CPU"]
    rig.table([*header, "Each turn", "CPU", "Peak memory"], rows)


def record_and_replay(file: Path, opening: list[Any]) -> list[str]:
    with (
        Upstream() as upstream,
        processes.Relay(upstream.url, file.parent, "-q", relay_record=file) as relay,
    ):
        upstream.model = rig.answer
        before = rig.cpu_seconds(relay.process.pid)
        job(relay.port, opening)
        recording = (cpu_once_idle(relay) - before) / TURNS
    row = [file.suffix, f"{file.stat().st_size / 1e6:.1f} MB", f"{recording * 1000:.0f} ms"]
    started = time.perf_counter()
    with processes.Relay(upstream.url, file.parent, "-q", relay_replay=file) as relay:
        rig.Agent(relay.port, opening).turn()
        opened = rig.cpu_seconds(relay.process.pid)
        row += [f"{time.perf_counter() - started:.1f} s", f"{opened:.1f} s"]
        each = job(relay.port, opening) / TURNS
        busy = (rig.cpu_seconds(relay.process.pid) - opened) / TURNS
        row += [f"{each * 1000:.0f} ms", f"{busy * 1000:.0f} ms"]
        return [*row, f"{peak_memory(relay):.0f} MB"]


def tick(request: Any) -> Any:
    """An upstream that streams an event every 5 ms to a GET, and answers a POST unread."""
    done = b'data: {"type":"response.completed","response":{"id":"r","output":[]}}\n\n'
    return Reply(200, SSE, [done] if request.raw else [b"data: {}\n\n", 0.005] * 100_000)


def longest_gap(port: int, path: str, body: bytes, settled: Any) -> float:
    """In another client's stream, from sending `body` until `settled()`."""
    listener, sender = (http.client.HTTPConnection("127.0.0.1", port, timeout=60) for _ in "12")
    listener.request("GET", "/ticks")
    stream, times, stop = listener.getresponse(), [], threading.Event()

    def listen() -> None:
        while not stop.is_set() and stream.read1():
            times.append(time.perf_counter())

    thread = threading.Thread(target=listen)
    thread.start()
    sender.request("POST", path, body, {"authorization": "Bearer sk-0123456789"})
    sender.getresponse().read()
    processes.wait_for(settled, 60)
    time.sleep(0.2)
    stop.set()
    thread.join()
    listener.close()
    return max(later - earlier for earlier, later in pairwise(times))


def stalls(folder: Path) -> None:
    tool = {"type": "mcp", "authorization": "mcp-0123456789"}
    request = {"input": rig.history(LARGE, "large"), "tools": [tool], "stream": True}
    body, file, rows = json.dumps(request, ensure_ascii=False).encode(), folder / "large.flows", []
    del request
    setups = [
        ("bare", "/v1/responses", rig.RELAYS["bare"]),
        ("default", "/v1/responses", {}),
        ("recording", "/v1/responses", {"relay_record": file}),
        # The relay records this path without parsing the request.
        ("the recorder alone", "/v1/models", {"relay_record": file}),
    ]
    for name, path, options in setups:
        gaps = []

        def settled(recording: bool = "relay_record" in options) -> bool:
            return not recording or file.stat().st_size > len(body)

        for _ in range(RUNS):
            file.unlink(missing_ok=True)
            with (
                Upstream() as upstream,
                processes.Relay(upstream.url, folder, "-q", **options) as relay,
            ):
                upstream.respond = tick
                gaps.append(longest_gap(relay.port, path, body, settled))
        rows.append([name, ", ".join(f"{gap * 1000:.0f} ms" for gap in sorted(gaps))])
    assert len(io.read_flows_from_paths([str(file)])) == 1
    rig.table([f"A request of {len(body) / 1e6:.0f} MB", "Longest gap in another stream"], rows)


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        replay(Path(temporary))
        stalls(Path(temporary))

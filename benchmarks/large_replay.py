"""Replay's memory for a long recording, and what recording a large request costs other streams."""

import http.client
import json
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


def job(port: int, opening: list[Any]) -> float:
    agent = rig.Agent(port, opening)
    started = time.perf_counter()
    for _ in range(TURNS):
        agent.turn()
    return time.perf_counter() - started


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
        rig.wait_until_idle(relay, 1)  # Large flows are written in the background.
        recording = (rig.cpu_seconds(relay.process.pid) - before) / TURNS
    row = [file.suffix, f"{file.stat().st_size / 1e6:.1f} MB", f"{recording * 1000:.0f} ms"]
    started = time.perf_counter()
    with processes.Relay(upstream.url, file.parent, "-q", relay_replay=file) as relay:
        rig.Agent(relay.port, opening).turn()
        opened = rig.cpu_seconds(relay.process.pid)
        row += [f"{time.perf_counter() - started:.1f} s", f"{opened:.1f} s"]
        each = job(relay.port, opening) / TURNS
        busy = (rig.cpu_seconds(relay.process.pid) - opened) / TURNS
        row += [f"{each * 1000:.0f} ms", f"{busy * 1000:.0f} ms"]
        return [*row, f"{rig.peak_rss(relay):.0f} MB"]


def tick(request: Any) -> Any:
    """An upstream that streams an event every 5 ms to a GET, and answers a POST unread."""
    if not request.raw:
        return Reply(200, SSE, [b"data: {}\n\n", 0.005] * 100_000)
    done = b'data: {"type":"response.completed","response":{"id":"r","output":[]}}\n\n'
    return Reply(200, SSE, [done])


def longest_gap(port: int, path: str, body: bytes, recording: Path | None) -> float:
    """In another client's stream, from sending `body` until it is answered and recorded."""
    listener = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    sender = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    listener.request("GET", "/ticks")
    stream = listener.getresponse()
    times = []
    stop = threading.Event()

    def listen() -> None:
        while not stop.is_set() and stream.read1():
            times.append(time.perf_counter())

    thread = threading.Thread(target=listen)
    thread.start()
    sender.request("POST", path, body, {"authorization": "Bearer sk-0123456789"})
    sender.getresponse().read()
    if recording:
        processes.wait_for(lambda: recording.exists() and recording.stat().st_size > len(body), 60)
    time.sleep(0.2)
    stop.set()
    thread.join()
    listener.close()
    return max(later - earlier for earlier, later in pairwise(times))


def stalls(folder: Path) -> None:
    tool = {"type": "mcp", "authorization": "mcp-0123456789"}
    request = {"input": rig.history(LARGE, "large"), "tools": [tool], "stream": True}
    body = json.dumps(request, ensure_ascii=False).encode()
    del request
    file = folder / "large.flows"
    rows = []
    setups = [
        ("bare", "/v1/responses", rig.RELAYS["bare"]),
        ("default", "/v1/responses", {}),
        ("recording", "/v1/responses", {"relay_record": file}),
        # The relay records this path without parsing the request.
        ("the recorder alone", "/v1/models", {"relay_record": file}),
    ]
    for name, path, options in setups:
        gaps = []
        for _ in range(RUNS):
            file.unlink(missing_ok=True)
            with (
                Upstream() as upstream,
                processes.Relay(upstream.url, folder, "-q", **options) as relay,
            ):
                upstream.respond = tick
                gaps.append(longest_gap(relay.port, path, body, options.get("relay_record")))
        rows.append([name, ", ".join(f"{gap * 1000:.0f} ms" for gap in sorted(gaps))])
    assert len(io.read_flows_from_paths([str(file)])) == 1
    rig.table([f"A request of {len(body) / 1e6:.0f} MB", "Longest gap in another stream"], rows)


def main() -> None:
    with TemporaryDirectory() as temporary:
        replay(Path(temporary))
        stalls(Path(temporary))


if __name__ == "__main__":
    main()

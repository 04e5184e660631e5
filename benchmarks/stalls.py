"""The longest gap in one client's stream while another client sends a large request.

    python -m benchmarks.stalls [--only COLUMN ...] [--loads LOAD ...]

The stream ticks every 5 ms. Its client and the upstream each have a process of their own, and the
upstream parses nothing, so the gaps are the proxy's. Every large request is one that the proxy has
not seen. A third client sends small turns all the while, and none may fail.

Under `recording`, every turn is also written to a flow file. `bare` is always measured.
"""

import argparse
import asyncio
import gzip
import http.client
import json
import secrets
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from itertools import count, pairwise
from multiprocessing import Process
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mitmproxy.net import encoding
from websockets.sync.client import connect

from benchmarks import rig
from tests.harness import processes
from tests.harness.server import Reply, Request, Server, Socket

MB = 1000**2
TARGET = 0.1
_TICK = 0.005
_AFTERWARDS = 0.5  # Freeing a large request may hold up the stream too.
_CHUNK = {"choices": [{"index": 0, "delta": {"content": "."}}]}
_LAST_CHUNK = {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}
_DELTA = {"type": "response.output_text.delta", "delta": "."}
_HI = b'{"role":"user","content":"Hi."}'

PROXIES: dict[str, dict[str, Any]] = {**rig.RELAYS, "chat": {"relay_chat": True}}
COLUMNS = [*PROXIES, "recording"]


def _items(items: list[Any]) -> bytes:
    return json.dumps(items, ensure_ascii=False).encode()[1:-1]


@cache
def _history(size: int) -> bytes:
    return _items(rig.history(size, "large"))


def _short_items() -> bytes:
    roles = ("user", "assistant")
    return _items([{"id": f"m{n}", "role": roles[n % 2], "content": "Go."} for n in range(99_000)])


def _one_part(part: dict[str, str]) -> bytes:
    return _items([{"role": "user", "content": [part]}])


def _image() -> bytes:
    url = "data:image/png;base64," + "iVBO" * (15 * MB)
    return _one_part({"type": "input_image", "image_url": url})


def _text() -> bytes:
    line = 'High water at the "quay": 雪, météo 🌊\n'
    return _one_part({"type": "input_text", "text": line * (60 * MB // (len(line.encode()) + 3))})


@dataclass(frozen=True)
class Load:
    items: Callable[[], bytes]
    coding: str = "identity"
    socket: bool = False
    fails: bool = False


LOADS = {
    "history": Load(lambda: _history(60 * MB)),
    "items": Load(_short_items),
    "image": Load(_image),
    "text": Load(_text),
    "gzip": Load(lambda: _history(40 * MB), "gzip"),
    "zstd": Load(lambda: _history(40 * MB), "zstd"),
    "failed": Load(lambda: _history(40 * MB), "zstd", fails=True),
    "socket": Load(lambda: _history(15 * MB), socket=True),
}


def _sse(event: dict[str, Any]) -> bytes:
    return b"data: %b\n\n" % json.dumps(event).encode()


def _events(fails: bool = False) -> list[dict[str, Any]]:
    response = {"id": f"resp_{secrets.token_hex(8)}", "store": True, "output": []}
    status, error = ("failed", {"code": "invalid_prompt"}) if fails else ("completed", None)
    return [
        {"type": "response.created", "response": response},
        {"type": f"response.{status}", "response": response | {"status": status, "error": error}},
    ]


class Ticker(Server):
    """A request that mentions `endless` gets a stream that never ends."""

    def respond(self, request: Request) -> Reply:
        chat = "chat" in request.path
        first, last = [_CHUNK, _LAST_CHUNK] if chat else _events("x-fail" in request.headers)
        parts: Any = [_sse(first), _sse(last), b"data: [DONE]\n\n" if chat else b""]
        if b"endless" in request.raw[:200]:
            tick = _sse(_CHUNK if chat else _DELTA)
            parts = (part for n in count() for part in (tick if n else _sse(first), _TICK))
        return Reply(200, {"content-type": "text/event-stream"}, parts)

    async def on_message(self, socket: Socket, message: bytes) -> None:
        first, last = _events("x-fail" in socket.request.headers)
        await socket.send(json.dumps(first).encode())
        with suppress(Exception):
            while b"endless" in message[:200]:
                await socket.send(json.dumps(_DELTA).encode())
                await asyncio.sleep(_TICK)
            await socket.send(json.dumps(last).encode())


def _serve(address: Path) -> None:
    with Ticker() as server:  # type: ignore[no-untyped-call]
        address.write_text(server.url)
        time.sleep(3600)


@contextmanager
def _upstream(folder: Path) -> Iterator[str]:
    address = folder / "upstream"
    process = Process(target=_serve, args=(address,), daemon=True)
    process.start()
    try:
        yield processes.wait_for(lambda: address.exists() and address.read_text(), 60)
    finally:
        process.kill()


def _post(port: int, body: bytes, **headers: str) -> http.client.HTTPResponse:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    connection.request("POST", "/v1/responses", body, named)
    return connection.getresponse()


def _body(items: bytes, opening: bytes = b'"stream":true') -> bytes:
    return b'{"model":"m",%b,"input":[%b]}' % (opening, items)


def _watch(port: int, running: Path) -> float:
    reply, times = _post(port, _body(b'{"role":"user","content":"endless"}')), []
    running.touch()
    while running.exists():
        assert reply.read1(), "the stream ended"
        times.append(time.perf_counter())
    reply.close()
    return max(later - earlier for earlier, later in pairwise(times))


def _small_turns(port: int, running: Path, by_id: bool) -> None:
    opening = b'"stream":true'
    while running.exists():
        reply = _post(port, _body(_HI, opening))
        text = reply.read()
        assert b"response.completed" in text, text
        if by_id:
            response = json.loads(text.rpartition(b"data: ")[2])["response"]
            assert response["store"], "a small turn was not kept"
            opening = b'"stream":true,"previous_response_id":"%b"' % response["id"].encode()
        time.sleep(0.1)


def _prepared(load: Load) -> bytes:
    items = load.items()
    if load.socket:
        return _body(items, b'"type":"response.create"')
    if load.coding == "gzip":
        return gzip.compress(_body(items), 1)
    return encoding.encode(_body(items), load.coding)


def _send(port: int, load: Load, body: bytes) -> bytes:
    """Gives the last event."""
    key = f"Bearer {secrets.token_hex(16)}"  # To a new caller, the history is new.
    if load.socket:
        url, headers = f"ws://127.0.0.1:{port}/v1/responses", {"authorization": key}
        with connect(
            url, additional_headers=headers, compression=None, proxy=None, ping_interval=None
        ) as socket:
            socket.send(body, text=True)
            text = [socket.recv(120, decode=False) for _ in _events()][-1]
    else:
        headers = {"content_encoding": load.coding} | ({"x_fail": "1"} if load.fails else {})
        text = _post(port, body, authorization=key, **headers).read()
    last = text.rpartition(b"data: {")[2]
    assert (b"response.failed" if load.fails else b"response.completed") in last, text[:500]
    return last


def _gap(port: int, folder: Path, meanwhile: Callable[[], object], by_id: bool = False) -> float:
    running = folder / "running"
    with ProcessPoolExecutor(2) as others:
        watching: Future[float] = others.submit(_watch, port, running)
        try:
            processes.wait_for(running.exists, 60)
            talking = others.submit(_small_turns, port, running, by_id)
            meanwhile()
            time.sleep(_AFTERWARDS)
        finally:
            running.unlink(missing_ok=True)
        talking.result()
        return watching.result()


def _proxy_gap(name: str, relay: processes.Relay, folder: Path, load: Load) -> float:
    body = _prepared(load)

    def send() -> None:
        last = _send(relay.port, load, body)
        if name == "local" and not load.fails:
            assert b'"store": true' in last, "the large turn was not kept"

    gap = _gap(relay.port, folder, send, by_id=name == "local")
    assert "unavailable" not in relay.log, relay.log
    return gap


def _recording_gap(url: str, folder: Path, load: Load) -> float:
    """Each load has a relay and a file of its own."""
    file = folder / "stalls.flows"
    file.write_bytes(b"")
    body = _prepared(load)
    with processes.Relay(url, folder, "-q", relay_record=file) as relay:
        _post(relay.port, _body(_HI)).read()

        def record() -> None:
            before = file.stat().st_size
            _send(relay.port, load, body)
            # The turn is written only after its reply has gone.
            processes.wait_for(lambda: file.stat().st_size > before + MB, 120)

        return _gap(relay.port, folder, record)


def _cell(gap: float, bare: float) -> str:
    if gap > bare + TARGET:
        return f"{gap * 1000:.0f} (missed)"
    return f"{gap * 1000:.0f}"


def _print_row(cells: list[str]) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=COLUMNS, default=COLUMNS)
    parser.add_argument("--loads", nargs="+", choices=LOADS, default=list(LOADS))
    parser.add_argument("--redis", metavar="URL", help="keep `local` there, and not in SQLite")
    given = parser.parse_args()
    if given.redis:
        PROXIES["local"] = PROXIES["local"] | {"relay_state": given.redis}
    names = list(dict.fromkeys(["bare", *given.only]))
    _print_row(["Longest gap, ms", *names])
    _print_row(["---"] * (1 + len(names)))
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        url = stack.enter_context(_upstream(folder))
        relays = {
            name: stack.enter_context(processes.Relay(url, folder, "-q", **PROXIES[name]))
            for name in names
            if name in PROXIES
        }
        for title in given.loads:
            load = LOADS[title]
            bare = _proxy_gap("bare", relays["bare"], folder, load)
            cells = [title, _cell(bare, bare)]
            for name in names[1:]:
                if name == "chat" and (load.socket or load.fails):
                    cells.append("")
                elif name == "recording":
                    cells.append(_cell(_recording_gap(url, folder, load), bare))
                else:
                    cells.append(_cell(_proxy_gap(name, relays[name], folder, load), bare))
            _print_row(cells)


if __name__ == "__main__":
    main()

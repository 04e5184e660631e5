"""What the benchmarks share: the proxies under test, an agent's traffic, and a light client."""

import http.client
import json
import re
import resource
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil

from benchmarks import servers
from tests.harness import processes
from tests.harness.upstream import Upstream, called, result, thought, user

RELAYS: dict[str, dict[str, Any]] = {
    "bare": {"scripts": [Path(__file__).with_name("bare.py")]},
    "default": {},
    "never": {"relay_store": "never"},
    "bridge": {"relay_bridge": True},
    "local": {"relay_store": "local"},
}
_KEY = f"Bearer {servers.LITELLM_KEY}"
_SCHEMA = {"type": "object", "properties": {f"p{n}": {"type": "string"} for n in range(8)}}
_TOOLS = [
    {
        "type": "function",
        "name": f"tool_{n}",
        "description": "Does a thing. " * 40,
        "parameters": _SCHEMA,
    }
    for n in range(8)
]


@contextmanager
def proxy(name: str, upstream: Upstream) -> Iterator[Any]:
    """A running proxy, with a `port` and a `process`."""
    if name not in RELAYS:
        with servers.litellm(upstream.url, "openai/m") as peer:
            yield peer.running
        return
    with (
        TemporaryDirectory() as folder,
        processes.Relay(upstream.url, Path(folder), "-q", **RELAYS[name]) as relay,
    ):
        yield relay


def command_of(checkout: Path) -> list[str]:
    """`responses-relay` from a checkout, with this Python and its packages."""
    return [
        "env",
        f"PYTHONPATH={checkout / 'addons'}",
        sys.executable,
        "-Pm",
        "responses_relay.cli",
    ]


def listing_in(checkout: Path) -> list[str]:
    """Arguments that list the stand-in for deltas. Early releases sent them to any server."""
    has_list = "relay_delta_hosts" in (checkout / "docs/options.md").read_text()
    return ["--set", f"relay_delta_hosts={processes.LOOPBACK}"] if has_list else []


@dataclass(frozen=True)
class RunRelay:
    port: int
    process: psutil.Process


@contextmanager
def run(url: str, home: Path, checkout: Path = processes.ROOT) -> Iterator[RunRelay]:
    """The relay of a real `run`, whose command has just begun and only waits.

    Its one setting lists the stand-in for deltas, as OpenAI is listed by default.
    """
    options = ["--upstream", f"{url}/v1", *listing_in(checkout)]
    waits = ["sh", "-c", 'echo "listening at $OPENAI_BASE_URL"; exec sleep 86400']
    variables = processes.environment(HOME=str(home), XDG_STATE_HOME=str(home), TMPDIR=str(home))
    command = [*command_of(checkout), "run", *options, "--", *waits]
    with processes.Process(command, variables, cwd=home) as parent:
        port = parent.until(lambda: re.search(r"listening at \S+:(\d+)/", parent.log))[1]
        relay = next(child for child in parent.usage.children() if child.net_connections())
        yield RunRelay(int(port), relay)


def allow_many_files() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 16384), most))


def cpu_seconds(pid: int) -> float:
    """Of all of a process's threads, to the nanosecond, from Linux's clock for that process."""
    return time.clock_gettime((~pid << 3) | 2)


def children_cpu_seconds() -> float:
    """Of every process that this one has waited for."""
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def wait_until_idle(running: Any, seconds: float) -> None:
    """Until the process has used less than a fiftieth of a core for that long."""
    while True:
        before = cpu_seconds(running.process.pid)
        time.sleep(seconds)
        if cpu_seconds(running.process.pid) - before < seconds / 50:
            return


def rss(running: Any) -> float:
    return float(running.usage.memory_info().rss / 1e6)


def peak_rss(running: Any) -> float:
    status = Path(f"/proc/{running.process.pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6


def history(size: int, name: str, step: int = 2000) -> list[Any]:
    """An agent's steps of reasoning, a call and its output, up to `size` bytes of JSON."""
    items = [user(f"Job {name}.")]
    line = 'src/météo.py:12: print("high water")\n'
    while size > 0:
        call = called("tool_0", p0="grep -rn water src")
        items += (thought(), call, result(call, line * (step // len(line))))
        size -= len(json.dumps(items[-3:], ensure_ascii=False).encode())
    return items


def answer(context: list[Any]) -> list[Any]:
    return [thought(), called("tool_0", p0="cat notes")]


class Agent:
    """Resends its whole history on one connection or, `by_id`, only what is new."""

    def __init__(
        self, port: int, items: list[Any], by_id: bool = False, tools: bool = True, **fields: Any
    ) -> None:
        """`fields` are those of each request, such as its `model`."""
        self.connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
        self._by_id = by_id
        self._fields: dict[str, Any] = {"model": "m", "stream": True, "tools": []} | fields
        if tools:
            self._fields["tools"] = _TOOLS
        self._items = json.dumps(items, ensure_ascii=False)[1:-1].encode()

    def turn(self) -> float:
        """Returns the seconds until the first event."""
        body = b'{"input": [%b], %b' % (self._items, json.dumps(self._fields)[1:].encode())
        headers = {"content-type": "application/json", "authorization": _KEY}
        started = time.perf_counter()
        self.connection.request("POST", "/v1/responses", body, headers)
        reply = self.connection.getresponse()
        text = reply.read1()
        waited = time.perf_counter() - started
        text += reply.read()
        last = next(line for line in text.splitlines()[::-1] if line.startswith(b"data: {"))
        response = json.loads(last[5:])["response"]
        assert response["status"] == "completed", response
        output = result(response["output"][-1], "Noted. " * 100)
        if self._by_id:
            self._fields["previous_response_id"] = response["id"]
            self._items = json.dumps(output).encode()
        else:
            self._items += b", " + json.dumps([*response["output"], output])[1:-1].encode()
        return waited


def table(header: list[str], rows: Iterable[list[str]]) -> None:
    """Prints each row as soon as it comes."""
    for row in chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(row) + " |", flush=True)
    print(flush=True)


@dataclass(frozen=True)
class Result:
    passed: bool
    row: list[str]


def report(header: list[str], results: list[Result]) -> int:
    """Prints their table, and returns the exit status."""
    table(header, [one.row for one in results])
    return int(not all(one.passed for one in results))

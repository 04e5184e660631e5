"""How long real Codex and the openai SDK wait over a home line, directly and through the relay.

    python -m benchmarks.waiting [--rounds N]

The model answers at once, so a real one's time comes on top of each figure. Only turns are
timed, and not what a client does between them.
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

import certifi

from benchmarks import rig
from benchmarks.line import HomeLine, Stopwatch
from tests.harness import certificates, processes
from tests.harness.certificates import Certificates
from tests.harness.upstream import Upstream, tool_loop

STEPS = 40
LINES = 2000
WAYS: dict[str, dict[str, Any] | None] = {
    "Direct": None,
    "Bare mitmdump": rig.RELAYS["bare"],
    "Stored deltas": {"relay_store": "always"},
    "Bridged": {"relay_bridge": True},
    "Neither": {},
}
type Client = Callable[[str, Path], None]


def codex(url: str, folder: Path) -> None:
    status, output = processes.codex(url, folder / "codex")
    assert status == 0, output


def sdk(url: str, folder: Path) -> None:
    command = [sys.executable, "-m", "benchmarks.sdk_job", "m", str(LINES)]
    variables = processes.environment(OPENAI_BASE_URL=f"{url}/v1", OPENAI_API_KEY="sk-fake")
    subprocess.run(command, env=variables, check=True, stdout=subprocess.DEVNULL, timeout=300)


def make_certificates(folder: Path) -> Certificates:
    """The public authorities are trusted too, since loading them is part of a first request."""
    tls = certificates.make(folder)
    bundle = folder / "bundle.pem"
    bundle.write_bytes(Path(certifi.where()).read_bytes() + tls.authority.read_bytes())
    return Certificates(authority=bundle, server=tls.server)


def waited(client: Client, steps: int, options: dict[str, Any] | None, tls: Certificates) -> float:
    """The relay has started and has served nothing, as on a user's first request."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        upstream = stack.enter_context(Upstream(tls.server))
        line = HomeLine(upstream.port)
        stack.enter_context(line.running())
        if options is None:
            stopwatch = Stopwatch(line.port)
            scheme = "https"
        else:
            settings = options | {"ssl_verify_upstream_trusted_ca": tls.authority}
            far = f"https://127.0.0.1:{line.port}"
            relay = stack.enter_context(processes.Relay(far, folder, "-q", **settings))
            # mitmproxy listens before it has made its certificate authority.
            rig.wait_until_idle(relay, 0.2)
            stopwatch = Stopwatch(relay.port)
            scheme = "http"
        job = tool_loop(steps, arguments=lambda step: {"cmd": f"seq {LINES}"})

        def model(context: list[Any]) -> Any:
            stopwatch.note_turn()
            return job(context)

        upstream.model = model
        stack.enter_context(stopwatch.running())
        client(f"{scheme}://127.0.0.1:{stopwatch.port}", folder)
        assert sum(call.context is not None for call in upstream.calls) == steps + 1
        return stopwatch.waited


def row(client: Client, steps: int, rounds: int, tls: Certificates) -> list[str]:
    times: dict[str, list[float]] = {way: [] for way in WAYS}
    for _ in range(rounds):
        for way, options in WAYS.items():
            times[way].append(waited(client, steps, options, tls))
    direct, *relayed = map(median, times.values())
    cells = [f"{direct:.2f} s"]
    for seconds in relayed:
        cells.append(f"{seconds / direct:.2f}x, {(direct - seconds) / (steps + 1):+.3f} s")
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    clients: dict[str, Client] = {"SDK": sdk}
    if processes.tool("codex"):
        clients["Codex"] = codex
    rows = []
    with TemporaryDirectory() as folder:
        tls = make_certificates(Path(folder))
        with mock.patch.dict(os.environ, SSL_CERT_FILE=str(tls.authority)):
            for name, client in clients.items():
                rows.append([f"{name}, {STEPS} steps", *row(client, STEPS, rounds, tls)])
                rows.append([f"{name}, one question", *row(client, 0, rounds, tls)])
    rig.table(["Wait against direct, and seconds saved each turn", *WAYS], rows)


if __name__ == "__main__":
    main()

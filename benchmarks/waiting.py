"""How long real Codex and the openai SDK wait over a home line, directly and through the relay.

    python -m benchmarks.waiting [--only question|steps] [--rounds N]

The model answers at once, so a real one's time comes on top of each figure. Only turns are
timed, and not what a client does between them.
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

import certifi
from mitmproxy import certs

from benchmarks import rig
from benchmarks.line import HomeLine, Stopwatch
from tests.harness import certificates, processes
from tests.harness.upstream import Upstream, tool_loop

STEPS = 40
LINES = 2000
TARGET = 1.05
"""For one question under `run`, against bare mitmdump."""
DIRECT, BARE, RUN = "Direct", "Bare mitmdump", "`run`"

type Way = Callable[[str, Path], AbstractContextManager[Any]]
"""Takes the upstream's URL and the user's home, and starts a proxy that has a `port`."""
type Jobs = dict[str, list[list[float]]]
"""For each way and each round, the seconds of each turn."""


@dataclass(frozen=True)
class Client:
    name: str
    job: Callable[[str, Path], None]
    scheme: str
    """How it reaches a proxy. For an https upstream, `run` gives Codex an https address."""


def codex(url: str, folder: Path) -> None:
    status, output = processes.codex(url, folder / "codex")
    assert status == 0, output


def sdk(url: str, folder: Path) -> None:
    command = [sys.executable, "-m", "benchmarks.sdk_job", "m", str(LINES)]
    variables = processes.environment(OPENAI_BASE_URL=f"{url}/v1", OPENAI_API_KEY="sk-fake")
    subprocess.run(command, env=variables, check=True, stdout=subprocess.DEVNULL, timeout=300)


def clients() -> Iterator[Client]:
    yield Client("SDK", sdk, "http")
    if processes.tool("codex"):
        yield Client("Codex", codex, "https")


@contextmanager
def mitmdump(url: str, home: Path, **options: Any) -> Iterator[Any]:
    options["ssl_verify_upstream_trusted_ca"] = os.environ["SSL_CERT_FILE"]
    with processes.Relay(url, home / ".mitmproxy", "-q", **options) as relay:
        # mitmproxy listens before it has loaded its certificate authority.
        rig.wait_until_idle(relay, 0.1)
        yield relay


WAYS: dict[str, Way | None] = {
    DIRECT: None,
    BARE: partial(mitmdump, **rig.RELAYS["bare"]),
    RUN: rig.run,
    "Stored deltas": partial(mitmdump, relay_store="always"),
    "Bridged": partial(mitmdump, relay_bridge=True),
    "Neither": mitmdump,
}


@dataclass(frozen=True)
class User:
    """Someone who has used mitmproxy before, and whose programs all trust the stand-in."""

    home: Path
    upstreams_certificate: Path

    def waits(self, client: Client, steps: int, way: Way | None) -> list[float]:
        """Each turn's. The proxy has served nothing before, as on a user's first request."""
        with ExitStack() as stack:
            folder = Path(stack.enter_context(TemporaryDirectory()))
            upstream = stack.enter_context(Upstream(self.upstreams_certificate))
            line = HomeLine(upstream.port)
            stack.enter_context(line.running())
            port = line.port
            if way:
                port = stack.enter_context(way(f"https://127.0.0.1:{port}", self.home)).port
            stopwatch = Stopwatch(port)
            job = tool_loop(steps, arguments=lambda step: {"cmd": f"seq {LINES}"})

            def model(context: list[Any]) -> Any:
                stopwatch.note_turn()
                return job(context)

            upstream.model = model
            stack.enter_context(stopwatch.running())
            scheme = client.scheme if way else "https"
            client.job(f"{scheme}://127.0.0.1:{stopwatch.port}", folder)
            assert sum(call.context is not None for call in upstream.calls) == steps + 1
            return stopwatch.waits

    def jobs(self, client: Client, steps: int, ways: dict[str, Way | None], rounds: int) -> Jobs:
        """The ways take turns, so that a change in the machine's load falls on all."""
        jobs: Jobs = {name: [] for name in ways}
        for _ in range(rounds):
            for name, way in ways.items():
                jobs[name].append(self.waits(client, steps, way))
        return jobs


def medians(jobs: Jobs, part: Callable[[list[float]], float] = sum) -> dict[str, float]:
    """For each way, the seconds that this part of a job takes."""
    return {name: median(map(part, taken)) for name, taken in jobs.items()}


@contextmanager
def new_user() -> Iterator[User]:
    """The public authorities are trusted too, since loading them is part of a first request."""
    with TemporaryDirectory() as folder:
        home = Path(folder)
        tls = certificates.make(home)
        proxys = certs.CertStore.from_store(home / ".mitmproxy", "mitmproxy", 2048).default_ca
        bundle = home / "bundle.pem"
        public = Path(certifi.where()).read_bytes()
        bundle.write_bytes(public + tls.authority.read_bytes() + proxys.to_pem())
        with mock.patch.dict(os.environ, SSL_CERT_FILE=str(bundle)):
            yield User(home, tls.server)


def one_question(user: User, rounds: int) -> int:
    """Prints its table, and returns the exit status."""
    ways = {name: WAYS[name] for name in (DIRECT, BARE, RUN)}
    results = []
    for client in clients():
        seconds = medians(user.jobs(client, 0, ways, rounds))
        ratio = seconds[RUN] / seconds[BARE]
        cells = [f"{1000 * one:.0f} ms" for one in seconds.values()]
        results.append(rig.Result(ratio <= TARGET, [client.name, *cells, f"{ratio:.2f}x"]))
    return rig.report(["One question", *ways, f"Against bare (target: {TARGET}x)"], results)


def many_steps(user: User, client: Client, rounds: int) -> list[str]:
    direct, *relayed = medians(user.jobs(client, STEPS, WAYS, rounds)).values()
    cells = [f"{one / direct:.2f}x, {(direct - one) / (STEPS + 1):+.3f} s" for one in relayed]
    return [client.name, f"{direct:.2f} s", *cells]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["question", "steps"])
    parser.add_argument("--rounds", type=int, help="by default, 11 of a question and 3 of steps")
    arguments = parser.parse_args()
    with new_user() as user:
        if arguments.only != "question":
            rows = (many_steps(user, client, arguments.rounds or 3) for client in clients())
            rig.table([f"{STEPS} steps against direct, and seconds saved each turn", *WAYS], rows)
        return 0 if arguments.only == "steps" else one_question(user, arguments.rounds or 11)


if __name__ == "__main__":
    sys.exit(main())

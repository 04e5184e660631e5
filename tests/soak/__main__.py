"""Runs waves of conversations under seeded faults. Exits with 1 if the relay broke a promise.

After each wave the clients leave, and what is still alive in the relay is counted.
"""

import argparse
import asyncio
import math
import ssl
import sys
import time
from collections import Counter
from contextlib import suppress
from dataclasses import astuple, dataclass
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any

import httpx2

from benchmarks import rig
from tests.harness import certificates, processes
from tests.soak.clients import ROUTES, Client, Setup
from tests.soak.plants import PLANTS
from tests.soak.referee import Referee

# Python's own bounded caches take a few more blocks as they fill.
BLOCK_ALLOWANCE = 3000
BLOCKS_PER_TURN = 0.1
RSS_ALLOWANCE = 1.5
LOOKS = 4
_ROUTES = [f"|~u /{name}/|{settings}" for name, settings in ROUTES.items()]
# With the bridge on no route, the relay closes its pool.
_NO_BRIDGE = [route.replace("bridge=true", "bridge=false") for route in _ROUTES]


@dataclass(frozen=True)
class Snapshot:
    """What the relay holds between two waves."""

    turns: int
    tasks: int
    sockets: int
    blocks: int
    rss: float


class Soak:
    def __init__(self, arguments: argparse.Namespace, folder: Path, referee: Referee) -> None:
        self._arguments = arguments
        self._folder = folder
        self._referee = referee
        self._random = Random(arguments.seed)
        self._first_tasks: Counter[str] = Counter()

    def _options(self) -> dict[str, object]:
        choice = self._random.choice
        return {
            "relay_delta": self._random.random() < 0.9,
            "relay_store": choice(["client"] * 5 + ["always", "never"]),
            "relay_cache_key": self._random.random() < 0.1,
            "relay_failure_ttl": choice([120, 120, 0]),
            "relay_route": choice([_ROUTES] * 9 + [_NO_BRIDGE]),
            "relay_record": choice([None] * 9 + [str(self._folder / "soak.flows")]),
        }

    async def _wave(self, wave: int, setup: Setup, probe: httpx2.AsyncClient) -> None:
        stop = asyncio.Event()
        async with asyncio.TaskGroup() as group:
            talks = []
            for number in range(self._arguments.conversations):
                client = Client(setup, number, f"{self._arguments.seed}/{wave}/{number}")
                talks.append(group.create_task(client.talk(stop)))
            await self._change_options(probe)
            stop.set()
            if self._referee.findings:
                for talk in talks:
                    talk.cancel()

    async def _change_options(self, probe: httpx2.AsyncClient) -> None:
        """Until the wave has had its time or its turns, or something is found."""
        arguments = self._arguments
        counts = self._referee.counts
        end = time.monotonic() + arguments.seconds / arguments.waves
        last_turn = counts["turns"] + arguments.turns / arguments.waves
        while time.monotonic() < end and counts["turns"] < last_turn and not self._referee.findings:
            await asyncio.sleep(0.1)
            if counts["turns"] // (3 * arguments.conversations) > counts["option changes"]:
                reply = await probe.post("/_probe", json=self._options())
                reply.raise_for_status()
                counts["option changes"] += 1

    async def _snapshot(self, relay: processes.Relay, probe: httpx2.AsyncClient) -> Snapshot:
        await probe.post("/_probe", json={"relay_record": None})
        with suppress(AssertionError):  # Any that stay open show in the count.
            await asyncio.to_thread(processes.wait_for, lambda: not self._referee.connections, 10)
        await asyncio.sleep(0.5)
        alive = await self._alive(probe)
        self._referee.forget()
        return Snapshot(
            turns=self._referee.counts["turns"],
            tasks=len(alive["tasks"]),
            sockets=relay.usage.num_fds(),
            blocks=alive["blocks"],
            rss=rig.rss(relay),
        )

    async def _alive(self, probe: httpx2.AsyncClient) -> Any:
        """A task that is just ending is no leak, so one that is new gets a few more looks."""
        for _ in range(LOOKS):
            alive = (await probe.get("/_probe")).json()
            tasks = Counter(alive["tasks"])
            self._first_tasks = self._first_tasks or tasks
            new = tasks - self._first_tasks
            if not new:
                break
            print(f"Tasks that the first wave did not leave: {dict(new)}")
            await asyncio.sleep(0.5)
        return alive

    async def run(self, relay: processes.Relay) -> list[Snapshot]:
        trust = ssl.create_default_context(cafile=self._folder / "mitmproxy-ca-cert.pem")
        setup = Setup(self._referee, relay.port, trust, self._arguments.patience)
        snapshots = []
        async with httpx2.AsyncClient(base_url=relay.url, trust_env=False, timeout=60) as probe:
            for wave in range(self._arguments.waves):
                await self._wave(wave, setup, probe)
                if self._referee.findings:
                    break
                snapshots.append(await self._snapshot(relay, probe))
        return snapshots


def growth(first: Snapshot, last: Snapshot) -> list[str]:
    allowed = first.blocks + BLOCK_ALLOWANCE + BLOCKS_PER_TURN * (last.turns - first.turns)
    grown = {
        "tasks": last.tasks > first.tasks,
        "sockets": last.sockets > first.sockets,
        "memory": last.blocks > allowed or last.rss > first.rss * RSS_ALLOWANCE,
    }
    return [f"growth in {what}" for what in grown if grown[what]]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=180)
    parser.add_argument("--turns", type=int, default=math.inf, help="stop sooner, after so many")
    parser.add_argument("--waves", type=int, default=6)
    parser.add_argument("--conversations", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--patience", type=float, default=30, help="seconds that count as a hang")
    parser.add_argument(
        "--plant", choices=PLANTS, nargs="+", default=[], help="break the relay on purpose"
    )
    return parser.parse_args()


def write_scripts(plants: list[str], folder: Path) -> list[Path]:
    """Returns every script that mitmdump is to load."""
    scripts = [processes.SCRIPT, Path(__file__).with_name("probe.py")]
    for plant in plants:
        script = folder / f"plant_{plant}.py"
        script.write_text(PLANTS[plant].script)
        scripts.append(script)
    return scripts


def findings_of(referee: Referee, snapshots: list[Snapshot], log: str) -> list[str]:
    findings = list(referee.findings)
    if snapshots:
        findings += growth(snapshots[0], snapshots[-1])
    for sign in ("Traceback", "internal fault", "sk-soak"):
        if sign in log:
            start = log.index(sign)
            findings.append(f"in the relay's log: {log[start : start + 3000]}")
    if not referee.counts["deltas"]:
        findings.append("no delta was made, so nothing was tested")
    return findings


def main() -> int:
    arguments = parse_arguments()
    rig.allow_many_files()
    with TemporaryDirectory() as name:
        folder = Path(name)
        tls = certificates.make(folder)
        with (
            Referee(arguments.seed, tls.server) as referee,
            processes.Relay(
                referee.url,
                folder,
                scripts=write_scripts(arguments.plant, folder),
                flow_detail=0,
                ssl_verify_upstream_trusted_ca=tls.authority,
                relay_route=_ROUTES,
                relay_bridge_idle=1,
                # The recorder is imported at its first use, which must not pass for growth.
                relay_record=folder / "soak.flows",
                # mitmproxy's timer for this can outlive a client that left during the handshake.
                http2_ping_keepalive=1,
            ) as relay,
        ):
            snapshots = asyncio.run(Soak(arguments, folder, referee).run(relay))
    findings = findings_of(referee, snapshots, relay.log)
    rig.table(["", "Count"], [[what, str(n)] for what, n in sorted(referee.counts.items())])
    rig.table(
        ["After turn", "Tasks", "Sockets and files", "Memory blocks", "RSS, MB"],
        [[f"{value:.0f}" for value in astuple(snapshot)] for snapshot in snapshots],
    )
    for finding in findings[:20]:
        print(f"FAILED: {finding}")
    if not findings:
        print("Passed.")
    return int(bool(findings))


if __name__ == "__main__":
    sys.exit(main())

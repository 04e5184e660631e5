"""Runs waves of conversations under seeded faults. Exits with 1 if the relay broke a promise.

After each wave the clients leave, and what is still alive in the relay is counted.
"""

import argparse
import asyncio
import math
import random
import ssl
import sys
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx2

from benchmarks import rig
from benchmarks.soak.plants import PLANTS
from benchmarks.soak.referee import Referee
from benchmarks.soak.talkers import ROUTES, Stage, Talker
from tests.harness import certificates, processes

# Python's own bounded caches take a few more blocks as they fill.
BLOCK_ALLOWANCE, BLOCKS_PER_TURN = 3000, 0.1
RSS_ALLOWANCE = 1.5
LOOKS = 4
# With the bridge on no route, the relay closes its pool.
_ROUTES = [f"|~u /{name}/|{settings}" for name, settings in ROUTES.items()]
_NO_BRIDGE = [route.replace("bridge=true", "bridge=false") for route in _ROUTES]


@dataclass(frozen=True)
class Rest:
    """The relay between two waves."""

    turns: int
    tasks: int
    sockets: int
    blocks: int
    rss: float


class Soak:
    def __init__(self, arguments: argparse.Namespace, folder: Path, referee: Referee) -> None:
        self._arguments, self._folder, self._referee = arguments, folder, referee
        self._dice = random.Random(arguments.seed)
        self._first_tasks: Counter[str] = Counter()

    def _options(self) -> dict[str, object]:
        choice = self._dice.choice
        return {
            "relay_delta": self._dice.random() < 0.9,
            "relay_store": choice(["client"] * 5 + ["always", "never"]),
            "relay_cache_key": self._dice.random() < 0.1,
            "relay_failure_ttl": choice([120, 120, 0]),
            "relay_route": choice([_ROUTES] * 9 + [_NO_BRIDGE]),
            "relay_record": choice([None] * 9 + [str(self._folder / "soak.flows")]),
        }

    async def _wave(self, number: int, stage: Stage, probe: httpx2.AsyncClient) -> None:
        arguments, stop = self._arguments, asyncio.Event()
        seeds = (f"{arguments.seed}/{number}/{n}" for n in range(arguments.conversations))
        async with asyncio.TaskGroup() as group:
            talks = [group.create_task(Talker(stage, *s).talk(stop)) for s in enumerate(seeds)]
            await self._change_options(probe)
            stop.set()
            for talk in talks if self._referee.findings else ():
                talk.cancel()

    async def _change_options(self, probe: httpx2.AsyncClient) -> None:
        """Until the wave has had its time or its turns, or something is found."""
        arguments, counts = self._arguments, self._referee.counts
        end = time.monotonic() + arguments.seconds / arguments.waves
        last_turn = counts["turns"] + arguments.turns / arguments.waves
        while time.monotonic() < end and counts["turns"] < last_turn and not self._referee.findings:
            await asyncio.sleep(0.1)
            if counts["turns"] // (3 * arguments.conversations) > counts["option changes"]:
                (await probe.post("/_probe", json=self._options())).raise_for_status()
                counts["option changes"] += 1

    async def _rest(self, relay: processes.Relay, probe: httpx2.AsyncClient) -> Rest:
        await probe.post("/_probe", json={"relay_record": None})
        with suppress(AssertionError):  # Any that stay open show in the count.
            await asyncio.to_thread(processes.wait_for, lambda: not self._referee.connections, 10)
        await asyncio.sleep(0.5)
        alive = await self._alive(probe)
        self._referee.forget()
        turns, sockets = self._referee.counts["turns"], relay.usage.num_fds()
        return Rest(turns, len(alive["tasks"]), sockets, alive["blocks"], rig.rss(relay))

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

    async def run(self, relay: processes.Relay) -> list[Rest]:
        trust = ssl.create_default_context(cafile=self._folder / "mitmproxy-ca-cert.pem")
        stage, rests = Stage(self._referee, relay.port, trust, self._arguments.patience), []
        async with httpx2.AsyncClient(base_url=relay.url, trust_env=False, timeout=60) as probe:
            for number in range(self._arguments.waves):
                await self._wave(number, stage, probe)
                if self._referee.findings:
                    break
                rests.append(await self._rest(relay, probe))
        return rests


def growth(first: Rest, last: Rest) -> list[str]:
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


def main() -> int:
    arguments = parse_arguments()
    rig.allow_many_files()
    with TemporaryDirectory() as name:
        folder = Path(name)
        tls = certificates.make(folder)
        scripts = [processes.SCRIPT, Path(__file__).with_name("probe.py")]
        for plant in arguments.plant:
            scripts.append(folder / f"plant_{plant}.py")
            scripts[-1].write_text(PLANTS[plant].script)
        with (
            Referee(arguments.seed, tls.server) as referee,
            processes.Relay(
                referee.url,
                folder,
                scripts=scripts,
                flow_detail=0,
                ssl_verify_upstream_trusted_ca=tls.authority,
                relay_route=_ROUTES,
                relay_bridge_idle=1,
            ) as relay,
        ):
            rests = asyncio.run(Soak(arguments, folder, referee).run(relay))
    findings = referee.findings + (growth(rests[0], rests[-1]) if rests else [])
    for sign in ("Traceback", "internal fault", "sk-soak"):
        if sign in relay.log:
            findings.append(f"in the relay's log: {relay.log[relay.log.index(sign) :][:3000]}")
    if not referee.counts["deltas"]:
        findings.append("no delta was made, so nothing was tested")
    rig.table(["", "Count"], [[what, str(n)] for what, n in sorted(referee.counts.items())])
    rig.table(
        ["After turn", "Tasks", "Sockets and files", "Memory blocks", "RSS, MB"],
        [[f"{value:.0f}" for value in vars(rest).values()] for rest in rests],
    )
    print("\n".join(f"FAILED: {finding}" for finding in findings[:20]) or "Passed.")
    return int(bool(findings))


if __name__ == "__main__":
    sys.exit(main())

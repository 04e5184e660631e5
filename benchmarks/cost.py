"""What each proxy costs for a turn and for an event. All take their turns in one rotation."""

import argparse
import time
from collections import defaultdict
from contextlib import ExitStack
from statistics import median
from typing import Any

from benchmarks import rig, servers
from tests.harness.upstream import Upstream

SIZES = {"100 kB": 100_000, "1 MB": 1_000_000, "10 MB": 10_000_000}
TURNS_PER_ROUND = 5
EVENTS, PACE = 400, 0.002


class Bench:
    def __init__(
        self,
        upstream: Upstream,
        proxies: dict[str, Any],
        rounds: int,
        afterwards: float = 0.02,
        **fields: Any,
    ) -> None:
        """Work counts for `afterwards` seconds after a reply. Each request has the `fields`."""
        self._afterwards = afterwards
        self._fields = fields
        self._upstream, self._proxies, self._rounds = upstream, proxies, rounds
        self._ports = {"direct": upstream.port} | {name: p.port for name, p in proxies.items()}

    def _agents(self, size: int) -> dict[str, rig.Agent]:
        """Each has had its first turn, so that every measured one continues a conversation."""
        agents = {
            name: rig.Agent(port, rig.history(size, name), by_id=name == "local", **self._fields)
            for name, port in self._ports.items()
        }
        for agent in agents.values():
            agent.turn()
            agent.connection.close()
        return agents

    def _cpu(self, name: str, agent: rig.Agent, turns: int) -> float:
        pid = self._proxies[name].process.pid
        agent.connection.connect()  # Some peers close a connection that waits for the others.
        time.sleep(0.02)
        before = rig.cpu_seconds(pid)
        for _ in range(turns):
            agent.turn()
        time.sleep(self._afterwards)
        spent = rig.cpu_seconds(pid) - before
        agent.connection.close()
        return spent / turns

    def turns(self, size: int) -> tuple[dict[str, float], dict[str, float]]:
        """Milliseconds of CPU, and kilobytes to the upstream, for each turn."""
        agents, cpu, sent = self._agents(size), defaultdict(list), {}
        for _ in range(self._rounds):
            for name in self._proxies:
                cpu[name].append(self._cpu(name, agents[name], TURNS_PER_ROUND) * 1e3)
                sent[name] = self._upstream.calls[-1].size / 1e3
                self._upstream.calls.clear()
                # Its copies of old contexts would fill the memory.
                for old in list(self._upstream.stored)[: -len(agents) * TURNS_PER_ROUND]:
                    del self._upstream.stored[old]
        return {name: median(values) for name, values in cpu.items()}, sent

    def events(self) -> dict[str, float]:
        """Microseconds of CPU for each event: a long paced stream, less a short one."""
        delta = {
            "type": "response.output_text.delta",
            "item_id": "msg_" + "0" * 48,
            "output_index": 0,
        }
        delta |= {"content_index": 0, "delta": " water", "logprobs": [], "obfuscation": "x" * 10}
        paced = [part for n in range(EVENTS) for part in (PACE, delta | {"sequence_number": n})]
        agents, cpu = self._agents(0), defaultdict(list)
        for _ in range(self._rounds):
            for name in self._proxies:
                self._upstream.tamper = lambda call, events: [*events[:2], *paced, *events[2:]]
                long = self._cpu(name, agents[name], 1)
                self._upstream.tamper = lambda call, events: events
                cpu[name].append((long - self._cpu(name, agents[name], 1)) / EVENTS * 1e6)
        return {name: median(values) for name, values in cpu.items()}

    def first_event(self) -> dict[str, float]:
        """Milliseconds more than directly, with a short history."""
        agents, waits = self._agents(0), defaultdict(list)
        self._upstream.tamper = lambda call, events: [events[0], 0.005, *events[1:]]
        for _ in range(self._rounds * TURNS_PER_ROUND):
            for name, agent in agents.items():
                waits[name].append(agent.turn() * 1e3)
        self._upstream.tamper = lambda call, events: events
        return {name: median(waits[name]) - median(waits["direct"]) for name in self._proxies}


def row(label: str, values: dict[str, float], digits: int = 1) -> list[str]:
    cells = (
        f"{value:.{digits}f}" + ("" if name == "bare" else f" ({value / values['bare']:.2f}x)")
        for name, value in values.items()
    )
    return [label, *cells]


def main() -> None:
    names = [*rig.RELAYS, *(["litellm"] if servers.litellm_command() else [])]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    arguments = parser.parse_args()
    names = list(dict.fromkeys(["bare", *arguments.only]))
    with ExitStack() as stack:
        upstream = stack.enter_context(Upstream())
        upstream.model = rig.answer
        proxies = {name: stack.enter_context(rig.proxy(name, upstream)) for name in names}
        bench = Bench(upstream, proxies, arguments.rounds)
        rows = [
            row("CPU for each event, µs", bench.events(), 0),
            row("Added time to first event, ms", bench.first_event(), 2),
            row("RSS before the large turns, MB", {n: rig.rss(p) for n, p in proxies.items()}, 0),
        ]
        turns = {label: bench.turns(size) for label, size in SIZES.items()}
        rows += [row(f"CPU for a {label} turn, ms", cpu, 2) for label, (cpu, _) in turns.items()]
        growth = (f"{turns['10 MB'][0][name] / turns['1 MB'][0][name]:.1f}x" for name in names)
        rows.append(["10 MB turn against 1 MB turn", *growth])
        rows.append(row("Upstream bytes for a 1 MB turn, kB", turns["1 MB"][1], 0))
        rows.append(row("RSS at the end, MB", {n: rig.rss(p) for n, p in proxies.items()}, 0))
    rig.table(["", *names], rows)


if __name__ == "__main__":
    main()

"""What translating Responses to chat completions costs: the relay beside its peers.

Bare mitmdump translates nothing. It carries the same turns to the stand-in's `/responses`.
"""

import argparse
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks import cost, rig, servers
from tests.harness import chat, processes

CODEX_RELAY = servers.TOOLS / "codex-relay/bin/codex-relay"


@contextmanager
def translator(name: str, url: str) -> Iterator[Any]:
    """A running translator, with a `port` and a `process`."""
    with TemporaryDirectory() as folder:
        if name == "relay":
            with processes.Relay(url, Path(folder), "-q", relay_chat=True) as relay:
                yield relay
        elif name == "litellm":
            with servers.litellm(url, "openai/m", use_chat_completions_api=True) as gateway:
                yield gateway.running
        else:
            env = processes.environment(HOME=folder, RUST_LOG="error")
            options = ["--upstream", f"{url}/v1", "--api-key", "sk-fake"]
            with servers.Peer([CODEX_RELAY, *options], env, folder) as peer:
                yield peer


def main() -> None:
    peers = {"codex-relay": CODEX_RELAY.exists(), "litellm": servers.litellm_command()}
    names = ["relay", *(name for name, installed in peers.items() if installed)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    arguments = parser.parse_args()
    with ExitStack() as stack:
        upstream = stack.enter_context(chat.BothApis())
        upstream.model = rig.answer
        proxies = {"bare": stack.enter_context(rig.proxy("bare", upstream))}
        for name in arguments.only:
            proxies[name] = stack.enter_context(translator(name, upstream.url))
        bench = cost.Bench(upstream, proxies, arguments.rounds)
        rows = [cost.row("CPU for each event, µs", bench.events(), 0)]
        for label in ("100 kB", "1 MB"):
            cpu, _ = bench.turns(cost.SIZES[label])
            rows.append(cost.row(f"CPU for a continuing {label} turn, ms", cpu, 2))
    rig.table(["", *proxies], rows)


if __name__ == "__main__":
    main()

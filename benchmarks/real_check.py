"""`check` on real llama-server, OGX and LiteLLM. Exits with 1 at a wrong verdict."""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

from benchmarks import rig, servers
from benchmarks.gateway_backends import Model
from benchmarks.servers import Server
from responses_relay.config.delta_hosts import entry_for
from tests.harness import processes

COLUMNS = ("responses", "chat", "tools", "context_window", "history", "socket_history", "options")
type Case = tuple[str, Server, list[object]]


def on_llama() -> Iterator[Case]:
    with servers.llama() as llama:
        options = ["relay_store=local"]
        yield "llama-server", llama, [True, True, False, 4096, "refused", None, options]
    with servers.llama(servers.TEMPLATE_WITH_TOOLS) as llama:
        options = ["relay_chat=true", "relay_store=local"]
        label = "llama-server, with a template for tools"
        yield label, llama, [True, True, True, 4096, "refused", None, options]
        with servers.ogx(llama.url) as ogx:
            expected: list[object] = [True, True, True, None, "partial", "kept", []]
            yield "OGX, in front of that", ogx, expected


def on_litellm() -> Iterator[Case]:
    with Model(steps=2) as model, servers.litellm(model.url, "deepseek/m") as litellm:
        # With no database it has no parent to find over HTTP. It says so, unless the new items
        # hold a call, as they do for this model when it has reasoned and made none.
        common = [True, True, True, None]
        model.thinks_at = lambda step: True
        yield "LiteLLM, on a scripted model that reasons", litellm, [*common, "lost", "partial", []]
        model.thinks_at = lambda step: False
        options = [f"relay_delta_hosts={entry_for(litellm.url, 'm')}", "relay_bridge=true"]
        yield "LiteLLM, on one that does not", litellm, [*common, "refused", "kept", options]


def check(server: Server) -> str:
    command = [str(processes.BIN / "responses-relay"), "check", f"{server.url}/v1"]
    done = subprocess.run(
        [*command, "--model", server.model, "--json"],
        env=processes.environment(OPENAI_API_KEY=servers.LITELLM_KEY),
        stdout=subprocess.PIPE,
        text=True,
        timeout=600,
    )
    return done.stdout


def main() -> int:
    groups = {"llama": on_llama, "litellm": on_litellm}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=groups)
    only = parser.parse_args().only
    results = []
    for name, cases in groups.items():
        if only not in (None, name):
            continue
        for label, server, expected in cases():
            found: dict[str, Any] = json.loads(check(server) or "{}")
            verdicts = [found.get(column) for column in COLUMNS]
            results.append(rig.Result(verdicts == expected, [label, *map(json.dumps, verdicts)]))
            for note in found.get("notes", []):
                if note.startswith("A delta"):
                    print(f"{label}: {note}")
            if verdicts != expected:
                print(f"{label} should give {expected}, and gave {found}")
    return rig.report(["", *COLUMNS], results)


if __name__ == "__main__":
    sys.exit(main())

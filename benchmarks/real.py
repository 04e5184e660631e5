"""Ten turns with the openai SDK against real servers, directly and then through the relay.

The servers are listed for deltas, which is safe on OGX only because no turn has a system message.
Exits with 1 unless each turn has the same text and `input_tokens` both ways.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks import rig, servers
from benchmarks.servers import Server
from responses_relay.api.observers import FINAL_EVENTS
from tests.harness import clients, processes
from tests.harness.upstream import user

COUNTRIES = ("France", "Italy", "Spain", "Japan", "Egypt", "Peru", "Kenya", "Norway", "Greece")
QUESTIONS = [
    *(f"What is the capital of {country}?" for country in COUNTRIES),
    "Which country did I ask about first?",
]


@dataclass(frozen=True)
class Case:
    label: str
    server: Server
    deltas: int
    by_id: bool = False
    options: dict[str, Any] = field(default_factory=dict)
    fields: dict[str, Any] = field(default_factory=dict)
    ways: tuple[str, ...] = ("JSON", "streamed")


@contextmanager
def _asking(url: str, way: str) -> Iterator[Callable[..., Any]]:
    """Gives a function from a request's fields to its response."""
    client = clients.sdk(url)
    if way == "JSON":
        yield client.responses.create
    elif way == "streamed":
        yield lambda **fields: list(client.responses.create(stream=True, **fields))[-1].response
    else:
        with client.responses.connect() as socket:

            def ask(**fields: Any) -> Any:
                socket.response.create(**fields)
                return next(e for e in socket if e.type in (*FINAL_EVENTS, "error")).response

            yield ask


def converse(
    url: str, model: str, way: str, by_id: bool = False, **fields: Any
) -> list[tuple[str, int]]:
    """Each turn's text and `input_tokens`."""
    history: list[Any] = []
    answers = []
    request = {"model": model, "temperature": 0, **fields}
    with _asking(url, way) as ask:
        for question in QUESTIONS:
            if by_id:
                history.clear()
            history.append(user(question))
            response = ask(input=history, **request)
            history += [item.model_dump(exclude_none=True) for item in response.output]
            answers.append((response.output_text, response.usage.input_tokens))
            if by_id:
                request["previous_response_id"] = response.id
    return answers


def compare(case: Case, way: str) -> rig.Result:
    server = case.server
    direct = converse(server.url, server.model, way, **case.fields)
    with (
        TemporaryDirectory() as folder,
        processes.Relay(server.url, Path(folder), **case.options) as relay,
    ):
        relayed = converse(relay.url, server.model, way, case.by_id, **case.fields)
        lines = relay.lines(len(QUESTIONS))
    same = sum(one == other for one, other in zip(direct, relayed, strict=True))
    deltas = sum(line.startswith("delta") for line in lines)
    completed = sum(line.endswith("completed") for line in lines)
    row = [case.label, way, f"{same} of {len(QUESTIONS)}"]
    row += [str(deltas), str(completed), f"{relayed[0][1]} → {relayed[-1][1]}"]
    passed = same == completed == len(QUESTIONS) and deltas == case.deltas
    return rig.Result(passed, row)


def main() -> int:
    bridge = {"relay_bridge": True}
    local = {"relay_store": "local"}
    unstored = {"store": False}
    with servers.llama() as llama, servers.ogx(llama.url) as ogx:
        cases = [
            Case("OGX", ogx, deltas=len(QUESTIONS) - 1),
            Case("OGX, bridged", ogx, deltas=len(QUESTIONS) - 1, options=bridge, fields=unstored),
            Case("OGX", ogx, deltas=len(QUESTIONS) - 1, fields=unstored, ways=("socket",)),
            Case("llama-server", llama, deltas=0),
            Case("llama-server, `local`, by id", llama, deltas=0, by_id=True, options=local),
        ]
        results = [compare(case, way) for case in cases for way in case.ways]
    header = ["Server", "Reply", "Same as directly", "Deltas", "Completed", "`input_tokens`"]
    return rig.report(header, results)


if __name__ == "__main__":
    sys.exit(main())

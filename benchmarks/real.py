"""Ten turns with the openai SDK against real servers, directly and then through the relay.

Exits with 1 unless each turn has the same text and `input_tokens` both ways.
"""

import sys
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks import rig, servers
from benchmarks.servers import Server
from tests.harness import clients, processes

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


def converse(url: str, model: str, stream: bool, by_id: bool = False) -> list[tuple[str, int]]:
    """Each turn's text and `input_tokens`."""
    client, answers = clients.sdk(url), []
    history: list[Any] = []
    request: dict[str, Any] = {"model": model, "temperature": 0, "stream": stream}
    for question in QUESTIONS:
        history.append({"role": "user", "content": question})
        reply = client.responses.create(input=history[-1:] if by_id else history, **request)
        response = list(reply)[-1].response if stream else reply
        history += [item.model_dump(exclude_none=True) for item in response.output]
        answers.append((response.output_text, response.usage.input_tokens))
        if by_id:
            request["previous_response_id"] = response.id
    return answers


def compare(case: Case, stream: bool) -> tuple[bool, list[str]]:
    server = case.server
    direct = converse(server.url, server.model, stream)
    with (
        TemporaryDirectory() as folder,
        processes.Relay(server.url, Path(folder), **case.options) as relay,
    ):
        relayed = converse(relay.url, server.model, stream, case.by_id)
        lines = relay.lines(len(QUESTIONS))
    same = sum(one == other for one, other in zip(direct, relayed, strict=True))
    deltas = sum(line.startswith("delta") for line in lines)
    completed = sum(line.endswith("completed") for line in lines)
    row = [case.label, "streamed" if stream else "JSON", f"{same} of {len(QUESTIONS)}"]
    row += [str(deltas), str(completed), f"{relayed[0][1]} → {relayed[-1][1]}"]
    return (same, completed, deltas) == (len(QUESTIONS), len(QUESTIONS), case.deltas), row


def main() -> int:
    with servers.llama() as llama, servers.ogx(llama) as ogx:
        cases = [
            Case("OGX", ogx, deltas=len(QUESTIONS) - 1),
            Case("llama-server", llama, deltas=0),
            Case("llama-server, `local`, by id", llama, 0, True, {"relay_store": "local"}),
        ]
        results = [compare(case, stream) for case in cases for stream in (False, True)]
    header = ["Server", "Reply", "Same as directly", "Deltas", "Completed", "`input_tokens`"]
    rig.table(header, [row for _, row in results])
    return int(not all(passed for passed, _ in results))


if __name__ == "__main__":
    sys.exit(main())

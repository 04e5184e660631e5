"""Awkward histories on real llama-server, under templates whose roles must alternate.

Exits with 1 unless each is answered.
"""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

import openai

from benchmarks import real_chat, rig, servers
from tests.harness import processes
from tests.harness.chat_habits import EITHER, IMAGE
from tests.harness.upstream import called, result, said, user

ASK = user("What is the weather in Rome?")
CALL = called("get_weather", city="Rome")
RAINY = result(CALL, "Rainy.")
TOOLS = [
    {"type": "function", **real_chat.WEATHER},
    {"type": "function", "name": "either", "parameters": EITHER},
]
HISTORIES = {
    "Three user messages": [user("Hello."), user("A summary."), ASK],
    "A result last": [ASK, CALL, RAINY],
    "A user message after a result": [ASK, CALL, RAINY, user("Sum it up.")],
    "Cut-off arguments": [ASK, CALL | {"arguments": '{"city": "Ro'}, RAINY],
    "An image in a result": [ASK, CALL, result(CALL, [IMAGE])],
    "The assistant first": [said("Hello."), ASK],
}


@contextmanager
def relayed(template: str, home: Path) -> Iterator[Any]:
    path = str(Path(__file__).with_name(template))
    short = '{"temperature": 0, "max_tokens": 100, "stop": ["."]}'  # The small model rambles.
    with (
        mock.patch.dict(os.environ, LLAMA_ARG_CHAT_TEMPLATE_FILE=path),
        servers.llama() as llama,
        processes.Relay(llama.url, home, relay_chat=True, relay_chat_body=short) as relay,
    ):
        yield relay


def histories(relay: Any, rule: str) -> list[list[str]]:
    """Each has a model name of its own, so that none profits from what another taught the relay."""
    create = real_chat.sdk(relay.url).responses.create
    rows = []
    for count, (label, items) in enumerate(HISTORIES.items(), 1):
        verdict = "answered"
        try:
            create(model=f"smol-{count}", instructions="Be brief.", input=items, tools=TOOLS)
        except openai.APIStatusError as error:
            verdict = error.message
        remarks = re.findall(r"as chat completions \((.*?)\)", relay.lines(count)[-1])
        rows.append([rule, label, verdict, "".join(remarks)])
    return rows


def main() -> int:
    with TemporaryDirectory() as folder:
        home = Path(folder)
        with relayed("alternating_tools.jinja", home) as relay:
            rows = histories(relay, "Mistral's")
        with relayed("alternating.jinja", home) as relay:
            rows += histories(relay, "Gemma's")
    rig.table(["Rule", "History", "Result", "Remarks"], rows)
    return int(any(verdict != "answered" for _, _, verdict, _ in rows))


if __name__ == "__main__":
    sys.exit(main())

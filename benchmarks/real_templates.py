"""Awkward histories on real llama-server, under templates whose roles must alternate.

Exits with 1 unless each is answered.
"""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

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
    short = '{"temperature": 0, "max_tokens": 100, "stop": ["."]}'  # The small model rambles.
    with (
        servers.llama(template) as llama,
        processes.Relay(llama.url, home, relay_chat=True, relay_chat_body=short) as relay,
    ):
        yield relay


def histories(relay: Any, rule: str) -> list[rig.Result]:
    """Each has a model name of its own, so that none profits from what another taught the relay."""
    create = real_chat.sdk(relay.url).responses.create
    results = []
    for count, (label, items) in enumerate(HISTORIES.items(), 1):
        verdict = "answered"
        try:
            create(model=f"smol-{count}", instructions="Be brief.", input=items, tools=TOOLS)
        except openai.APIStatusError as error:
            verdict = error.message
        remarks = re.findall(r"as chat completions \((.*?)\)", relay.lines(count)[-1])
        results.append(rig.Result(verdict == "answered", [rule, label, verdict, "".join(remarks)]))
    return results


def main() -> int:
    with TemporaryDirectory() as folder:
        home = Path(folder)
        with relayed("alternating_tools.jinja", home) as relay:
            results = histories(relay, "Mistral's")
        with relayed("alternating.jinja", home) as relay:
            results += histories(relay, "Gemma's")
    return rig.report(["Rule", "History", "Result", "Remarks"], results)


if __name__ == "__main__":
    sys.exit(main())

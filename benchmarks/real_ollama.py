"""The SDK, Codex and `check` on real Ollama, which cuts a prompt to its window and answers 200.

Exits with 1 unless `run` warns of just the prompts that were cut, gives Codex the window of a model
that was not loaded yet, and `check` finds the window and that a namespace's members are dropped.
"""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import real_check, rig, servers
from benchmarks.servers import Server
from responses_relay.checking.probes import PADDING
from tests.cli import User
from tests.cli.codex_setup import CODEX, JOB, make_home
from tests.harness.upstream import user

WINDOW = 4096
ASK = """
import json, sys, openai
client = openai.OpenAI(api_key="sk-fake", timeout=600)
for items in json.load(sys.stdin):
    if sys.argv[1] == "chat":
        client.chat.completions.create(model="smol", messages=items, max_tokens=1)
    else:
        client.responses.create(model="smol", input=items, max_output_tokens=1)
"""
FITS = [[user(f"{PADDING} " * 55)]]
TOO_LONG = [[user(f"{PADDING} " * 70)]]
STEP = [user(f"{PADDING} " * 8), {"role": "assistant", "content": "Noted."}]
# Each step has about 530 tokens, so the eighth is the first that does not fit.
GROWING = [(STEP * steps)[:-1] for steps in range(1, 9)]


def stderr_of(person: User, *words: object, stdin: str = "", **options: object) -> str:
    process = person.start(*words, **options)
    said: str = process.communicate(stdin, timeout=900)[1]
    if process.returncode:
        sys.exit(said)
    return said


def result(label: str, said: str, is_cut: bool) -> rig.Result:
    warning = re.search(r"counted only [\d,]+ input tokens for a prompt of at least [\d,]*\d", said)
    return rig.Result(bool(warning) == is_cut, [label, warning[0] if warning else "no warning"])


def with_codex(ollama: Server, person: User) -> Iterator[rig.Result]:
    variables = make_home(person, f"{ollama.url}/v1")
    for label, flags in (("Codex", []), ("Codex, translated", ["--chat"])):
        said = stderr_of(person, *flags, "--", CODEX, *JOB.split(), "-m", "smol", env=variables)
        if not flags:
            window = f"window is {WINDOW:,} tokens"
            has_window = "waiting for Ollama to load" in said and window in said
            yield rig.Result(has_window, ["Codex, before the model is loaded", window])
        yield result(label, said, is_cut=True)


def with_sdk(ollama: Server, person: User) -> Iterator[rig.Result]:
    for label, api, requests, is_cut in (
        ("SDK, a message that just fits", "responses", FITS, False),
        ("SDK, a longer message", "responses", TOO_LONG, True),
        ("SDK, the same by chat", "chat", TOO_LONG, True),
        ("SDK, seven turns that fit", "responses", GROWING[:-1], False),
        ("SDK, an eighth turn", "responses", GROWING, True),
    ):
        command = ["--upstream", f"{ollama.url}/v1", "--", sys.executable, "-c", ASK, api]
        yield result(label, stderr_of(person, *command, stdin=json.dumps(requests)), is_cut)


def with_check(ollama: Server) -> Iterator[rig.Result]:
    found = json.loads(real_check.check(ollama))
    kinds = {"function": "reaches", "custom": "reaches", "namespace": "dropped"}
    expected = {"context_window": WINDOW, "tool_kinds": kinds, "options": ["relay_chat=true"]}
    for key, value in expected.items():
        yield rig.Result(found[key] == value, [f"`check`: {key}", json.dumps(found[key])])


def main() -> int:
    with TemporaryDirectory() as folder, servers.ollama(WINDOW) as ollama:
        person = User(Path(folder), Path(folder, "confdir"))
        person.listed = ""
        results = [*with_codex(ollama, person), *with_sdk(ollama, person), *with_check(ollama)]
    return rig.report(["Case", "Result"], results)


if __name__ == "__main__":
    sys.exit(main())

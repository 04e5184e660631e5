"""`report`'s sources against a real llama-server's own template and tokenizer.

One relay translates to chat and a second watches that, so each job is recorded in both APIs. Exits
with 1 unless every kind's share, and every tool's, is within 5 points in both.
"""

import json
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks import rig, servers
from benchmarks.real_chat import short_prompt
from responses_relay.recording import files
from tests.harness import chat, clients, processes
from tests.harness.recorded import run_report
from tests.harness.upstream import called, result, said, user

type Key = tuple[str, str | None]

MOST_POINTS = 5
TOOLS = {
    "run": ("Run a shell command in the project, and give what it printed.", "cmd", "workdir"),
    "read": ("Read a text file, from a line on. Long files are cut.", "path", "first_line"),
    "tides": ("Give a harbour's tide table for the coming days.", "harbour", "days", "unit"),
    "mail": ("Send a message to the crew. Ask the user first.", "to", "subject", "body", "cc"),
}


def text_of(name: str, length: int) -> str:
    return (processes.ROOT / name).read_text()[:length]


def tool(name: str) -> dict[str, Any]:
    description, *keys = TOOLS[name]
    properties = {key: {"type": "string", "description": f"The {key} to use."} for key in keys}
    schema = {"type": "object", "properties": properties, "required": keys[:1]}
    return {"type": "function", "name": name, "description": description, "parameters": schema}


def steps() -> Iterator[list[Any]]:
    """What each turn adds: prose, code, figures, JSON and other scripts."""
    table = "\n".join(f"{n:02}:{n * 7 % 60:02}  {n * 0.37:.2f} m  {n * 9173}" for n in range(24))
    listing = json.dumps([{"path": f"src/part_{n}.py", "bytes": n * 811} for n in range(20)])
    yield [user("Why does the test of the tide tables fail? " + text_of("docs/check.md", 500))]
    for call, output in (
        (called("read", path="sse.py"), text_of("addons/responses_relay/api/sse.py", 2500)),
        (called("tides", harbour="Dover"), table),
        (called("run", cmd="cat > plan.md <<EOF\n" + text_of("docs/run.md", 900)), listing),
    ):
        yield [call, result(call, output)]
    yield [said(text_of("docs/storage.md", 900)), user("Когда прилив в Дувре? 多佛何时涨潮?" * 6)]


def converse(url: str, instructions: Callable[[int], str], turns: slice = slice(None)) -> None:
    create = clients.sdk(url).with_options(timeout=600).responses.create
    histories: list[list[Any]] = [[]]
    for step in steps():
        histories.append([*histories[-1], *step])
    for turn, history in enumerate(histories[1:][turns]):
        tools: Any = list(map(tool, TOOLS))
        prompt = instructions(turn) + text_of("docs/sockets.md", 1500)
        create(model="smol", instructions=prompt, tools=tools, input=history)


def codex(url: str) -> None:
    with TemporaryDirectory() as home:
        options = short_prompt(Path(home))  # The server takes 4,096 tokens.
        Path(home, "short.md").write_text(text_of("docs/clients.md", 2000))
        options += ["-c", "features.multi_agent=false"]
        done = chat.codex(url, Path(home), "smol", *options, "What is the capital of France?")
    assert "max_output_tokens" in done.stderr, done.stderr  # Each reply is cut after one token.


JOBS: dict[str, Callable[[str], None]] = {
    "Five turns with tools": lambda url: converse(url, lambda turn: ""),
    "With a clock in the instructions": lambda url: converse(url, "It is 09:1{}. ".format),
    "The first turn alone": lambda url: converse(url, lambda turn: "", slice(1)),
    "The last turn alone": lambda url: converse(url, lambda turn: "", slice(-1, None)),
    "Codex, one question": codex,
}


def counted_by_server(url: str, body: dict[str, Any]) -> Counter[Key]:
    """Each part counts for what the prompt grows by when it is added."""
    client = clients.http(url)
    opening = [{"role": "user", "content": ""}]

    def size(tools: list[Any], messages: list[Any]) -> int:
        # The server takes a last message of the assistant's for the start of its reply.
        asked = {"tools": tools, "messages": [*messages, *opening]}
        prompt = client.post("/apply-template", json=asked).json()["prompt"]
        return len(client.post("/tokenize", json={"content": prompt}).json()["tokens"])

    tools = body.get("tools", [])
    sizes: list[tuple[Key, int]] = [(("", None), size([], []))]
    for count, one in enumerate(tools, 1):
        sizes.append((("tool_definition", one["function"]["name"]), size(tools[:count], [])))
    names = {}
    for count, message in enumerate(body["messages"], 1):
        key: Key = ({"system": "instructions"}.get(message["role"], message["role"]), None)
        for call in message.get("tool_calls", []):
            names[call["id"]] = call["function"]["name"]
            key = ("tool_call", names[call["id"]])
        if message["role"] == "tool":
            key = ("tool_output", names[message["tool_call_id"]])
        sizes.append((key, size(tools, body["messages"][:count])))
    counts: Counter[Key] = Counter()
    for (_, before), (key, after) in pairwise(sizes):
        counts[key] += after - before
    return counts


def counted_by_report(file: Path) -> Counter[Key]:
    counts: Counter[Key] = Counter()
    for conversation in json.loads(run_report(file, "--json")[1])["conversations"]:
        sources = conversation["sources"]
        assert sum(one["input_tokens"] for one in sources) == conversation["input_tokens"]
        counts.update({(one["kind"], one["name"]): one["input_tokens"] for one in sources})
    return counts


def shares(counts: Counter[Key]) -> dict[str, float]:
    """Of each kind, and of each tool within a kind."""
    found: dict[str, float] = {}
    for (kind, name), count in counts.items():
        plain = (name or "").rpartition("__")[2]  # Chat puts the namespace first.
        for label in {kind, f"{kind} {plain}".strip()}:
            found[label] = found.get(label, 0) + 100 * count / counts.total()
    return found


def furthest(truth: Counter[Key], file: Path) -> tuple[float, str]:
    real = shares(truth)
    ours = shares(counted_by_report(file))
    return max((abs(real.get(key, 0) - ours.get(key, 0)), key) for key in real | ours)


def run(url: str, label: str) -> rig.Result:
    with TemporaryDirectory() as folder:
        home = Path(folder)
        as_responses = home / "responses.flows"
        as_chat = home / "chat.flows"
        options = {"relay_chat": True, "relay_chat_body": '{"max_tokens": 1, "cache_prompt": true}'}
        with (
            processes.Relay(url, home, relay_record=as_chat) as inner,
            processes.Relay(inner.url, home, relay_record=as_responses, **options) as outer,
        ):
            JOBS[label](outer.url)
        truth: Counter[Key] = Counter()
        for flow in files.read(as_chat):
            if flow.request.path.endswith("/chat/completions"):
                truth += counted_by_server(url, flow.request.json())
        worst = [furthest(truth, file) for file in (as_responses, as_chat)]
    row = [label, f"{truth.total():,}", *(f"{points:.1f} ({key})" for points, key in worst)]
    return rig.Result(all(points <= MOST_POINTS for points, _ in worst), row)


def main() -> int:
    with servers.llama(servers.TEMPLATE_WITH_TOOLS) as llama:
        results = [run(llama.url, label) for label in JOBS]
    header = ["Job", "Input tokens", "Most points off: Responses", "Chat"]
    return rig.report(header, results)


if __name__ == "__main__":
    sys.exit(main())

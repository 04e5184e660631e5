"""Responses clients on real llama-server's chat completions, through `relay_chat`.

Exits with 1 unless Codex and the Vercel AI SDK finish their conversations, and each SDK gets the
text that it gets by chat directly. It also tries a tool call, and says what happened.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

from benchmarks import rig, servers
from benchmarks.real import QUESTIONS, converse
from tests.harness import chat, clients, processes

# The small model's own template drops tools in silence. This one is ChatML with Hermes-style calls.
TEMPLATE = Path(__file__).with_name("tools.jinja")
VERCEL = """
import { createOpenAI } from "@ai-sdk/openai";
import { streamText } from "ai";

const [url, api, questions] = process.argv.slice(1);
const model = createOpenAI({ baseURL: `${url}/v1`, apiKey: "sk-fake" })[api]("smol");
const messages = [], answers = [];
for (const content of JSON.parse(questions)) {
  messages.push({ role: "user", content });
  const result = streamText({ model, messages, temperature: 0, maxRetries: 0 });
  answers.push(await result.text);
  messages.push(...(await result.response).messages);
}
console.log(JSON.stringify(answers));
"""
WEATHER = {
    "name": "get_weather",
    "description": "Get the weather in a city.",
    "parameters": {
        "type": "object",
        "properties": {"city": {"type": "string", "enum": ["Paris", "Rome"]}},
        "required": ["city"],
        "additionalProperties": False,
    },
}


def by_chat(url: str) -> list[tuple[str, int]]:
    """Each turn's text and `prompt_tokens`."""
    create, answers = clients.sdk(url).chat.completions.create, []
    messages: list[Any] = []
    for question in QUESTIONS:
        messages.append({"role": "user", "content": question})
        reply = create(model="smol", messages=messages, temperature=0)
        messages.append({"role": "assistant", "content": reply.choices[0].message.content})
        answers.append((messages[-1]["content"], reply.usage.prompt_tokens))
    return answers


def vercel(url: str, api: str) -> Any:
    command = ["node", "--input-type=module", "-e", VERCEL, url, api, json.dumps(QUESTIONS)]
    env = processes.environment(DO_NOT_TRACK="1")
    return json.loads(subprocess.check_output(command, cwd=servers.TOOLS, env=env, timeout=600))


def same(label: str, direct: list[Any], relayed: list[Any]) -> tuple[bool, list[str]]:
    count = sum(one == other for one, other in zip(direct, relayed, strict=True))
    return count == len(direct), [label, f"{count} of {len(direct)} turns as by chat directly"]


def codex(url: str, home: Path) -> tuple[bool, list[str]]:
    """Two turns, with a prompt short enough for a small model."""
    (home / "short.md").write_text("Answer in one sentence.")
    options = [f"model_instructions_file={home / 'short.md'}", "skills.include_instructions=false"]
    options += ["include_permissions_instructions=false"]
    short = [word for option in options for word in ("-c", option)]
    turns = [
        chat.codex(url, home, "smol", *short, *job)
        for job in ([QUESTIONS[0]], ["resume", "--last", QUESTIONS[1]])
    ]
    said = " / ".join(repr((turn.stdout or turn.stderr).strip()[-80:]) for turn in turns)
    return all(turn.returncode == 0 and turn.stdout.strip() for turn in turns), ["Codex", said]


def tool_call(server: str, relay: str) -> list[list[str]]:
    history: list[Any] = [{"role": "user", "content": "What is the weather in Paris?"}]
    request: dict[str, Any] = {"model": "smol", "temperature": 0, "tool_choice": "required"}
    direct = clients.sdk(server).chat.completions.create(
        messages=history,
        tools=[{"type": "function", "function": WEATHER}],
        max_tokens=99,
        **request,
    )
    message = direct.choices[0].message
    made = [(call.function.name, call.function.arguments) for call in message.tool_calls or []]
    rows = [["A required call, by chat directly", repr(made or message.content)]]
    create = clients.sdk(relay).responses.create
    request |= {"tools": [{"type": "function", **WEATHER}], "max_output_tokens": 99}
    response = list(create(input=history, stream=True, **request))[-1].response
    calls = [item for item in response.output if item.type == "function_call"]
    made = [(call.name, call.arguments) for call in calls]
    rows.append([f"Through the relay ({response.status})", repr(made or response.output_text)])
    if calls:
        result = {"type": "function_call_output", "output": "Sunny, 21 degrees."}
        history += [*response.output, *(result | {"call_id": call.call_id} for call in calls)]
        answer = create(input=history, **request | {"tool_choice": "auto"})
        rows.append(["After its result", repr(answer.output_text)])
    return rows


def main() -> int:
    with TemporaryDirectory() as folder:
        home = Path(folder)
        # The SDK sends `item_reference`s, which `local` resolves.
        options = {"relay_chat": True, "relay_store": "local"}
        with servers.llama() as llama, processes.Relay(llama.url, home, **options) as relay:
            direct = by_chat(llama.url)
            results = [
                same("openai SDK, JSON", direct, converse(relay.url, "smol", "JSON")),
                same(
                    "openai SDK, streamed, by id",
                    direct,
                    converse(relay.url, "smol", "streamed", True),
                ),
                same("Vercel AI SDK", vercel(llama.url, "chat"), vercel(relay.url, "responses")),
                codex(relay.url, home),
            ]
        with (
            mock.patch.dict(os.environ, LLAMA_ARG_CHAT_TEMPLATE_FILE=str(TEMPLATE)),
            servers.llama() as llama,
            processes.Relay(llama.url, home, relay_chat=True) as relay,
        ):
            tried = tool_call(llama.url, relay.url)
    rig.table(["", "Result"], [*(row for _, row in results), *tried])
    return int(not all(passed for passed, _ in results))


if __name__ == "__main__":
    sys.exit(main())

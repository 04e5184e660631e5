"""Responses clients on real llama-server's chat completions, through `relay_chat`.

Exits with 1 unless Codex and the Vercel AI SDK finish their conversations, and each SDK gets the
text that it gets by chat directly. It also tries a tool call, and says what happened.
"""

import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks import rig, servers
from tests.harness import chat, clients, processes
from tests.harness.upstream import called, result, said, user

QUESTIONS = [
    *(f"What is the capital of {country}?" for country in ("France", "Italy", "Japan")),
    "Which country did I ask about first?",
]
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


def sdk(url: str) -> Any:
    return clients.sdk(url).with_options(timeout=300)


def by_responses(url: str, stream: bool) -> list[tuple[str, int]]:
    """Each turn's text and `input_tokens`."""
    create = sdk(url).responses.create
    answers = []
    items: list[Any] = []
    for question in QUESTIONS:
        items.append(user(question))
        response = create(model="smol", input=items, temperature=0, stream=stream)
        if stream:
            response = list(response)[-1].response
        items += response.output
        answers.append((response.output_text, response.usage.input_tokens))
    return answers


def by_chat(url: str) -> list[tuple[str, int]]:
    """Each turn's text and `prompt_tokens`."""
    create = sdk(url).chat.completions.create
    answers = []
    messages: list[Any] = []
    for question in QUESTIONS:
        messages.append(user(question))
        reply = create(model="smol", messages=messages, temperature=0)
        messages.append({"role": "assistant", "content": reply.choices[0].message.content})
        answers.append((messages[-1]["content"], reply.usage.prompt_tokens))
    return answers


def vercel(url: str, api: str) -> Any:
    command = ["node", "--input-type=module", "-e", VERCEL, url, api, json.dumps(QUESTIONS)]
    env = processes.environment(DO_NOT_TRACK="1")
    return json.loads(subprocess.check_output(command, cwd=servers.TOOLS, env=env, timeout=600))


def same(label: str, direct: list[Any], relayed: list[Any]) -> rig.Result:
    count = sum(one == other for one, other in zip(direct, relayed, strict=True))
    row = [label, f"{count} of {len(direct)} turns as by chat directly"]
    return rig.Result(count == len(direct), row)


def short_prompt(home: Path) -> list[str]:
    """Codex's options for a prompt short enough for a small model."""
    (home / "short.md").write_text("Answer in one sentence.")
    options = [
        f"model_instructions_file={home / 'short.md'}",
        "skills.include_instructions=false",
        "include_permissions_instructions=false",
    ]
    return [word for option in options for word in ("-c", option)]


def codex(url: str, home: Path) -> rig.Result:
    short = short_prompt(home)
    turns = [
        chat.codex(url, home, "smol", *short, *job)
        for job in ([QUESTIONS[0]], ["resume", "--last", QUESTIONS[1]])
    ]
    answers = " / ".join(repr((turn.stdout or turn.stderr).strip()[-80:]) for turn in turns)
    passed = all(turn.returncode == 0 and turn.stdout.strip() for turn in turns)
    return rig.Result(passed, ["Codex", answers])


def tool_call(url: str, label: str, items: list[Any]) -> list[list[str]]:
    create = sdk(url).responses.create
    tools = [{"type": "function", **WEATHER}]
    request = {"model": "smol", "temperature": 0, "tools": tools, "max_output_tokens": 48}
    items = [*items, user("What is the weather in Paris?")]
    events = create(input=items, tool_choice="required", stream=True, **request)
    response = list(events)[-1].response
    calls = [item for item in response.output if item.type == "function_call"]
    made = [f"{call.name}({call.arguments})" for call in calls] or response.output_text
    rows = [[f"A required call, {label}", f"{response.status}: {made!r}"]]
    if calls:
        items += [*response.output, *(result(call.to_dict(), "Sunny.") for call in calls)]
        answer = create(input=items, **request).output_text
        rows.append(["After its result, `Sunny.`", repr(answer)])
    return rows


def main() -> int:
    with TemporaryDirectory() as folder:
        home = Path(folder)
        # Vercel's SDK sends `item_reference`s, which `local` resolves. Codex sets no temperature.
        options = {
            "relay_chat": True,
            "relay_store": "local",
            "relay_chat_body": '{"temperature": 0}',
        }
        with servers.llama() as llama, processes.Relay(llama.url, home, **options) as relay:
            direct = by_chat(llama.url)
            results = [
                same("openai SDK, JSON", direct, by_responses(relay.url, stream=False)),
                same("openai SDK, streamed", direct, by_responses(relay.url, stream=True)),
                same("Vercel AI SDK", vercel(llama.url, "chat"), vercel(relay.url, "responses")),
                codex(relay.url, home),
            ]
        with (
            servers.llama(servers.TEMPLATE_WITH_TOOLS) as llama,
            processes.Relay(llama.url, home, relay_chat=True) as relay,
        ):
            call = called("get_weather", city="Rome")
            example = [user("What is the weather in Rome?"), call, result(call, "Rainy.")]
            tried = tool_call(relay.url, "cold", [])
            tried += tool_call(relay.url, "after an example", [*example, said("It is rainy.")])
    results += [rig.Result(passed=True, row=row) for row in tried]
    return rig.report(["", "Result"], results)


if __name__ == "__main__":
    sys.exit(main())

"""Codex, with its built-in provider, talks to real llama-server until it must compact, and goes on.

The server has a window of 4,096 tokens and a template whose roles must alternate. Exits with 1
unless the server refuses two user messages in a row, and Codex answers a turn after a compaction.
"""

import json
import re
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import rig, servers
from tests.cli import User
from tests.cli.codex_setup import CODEX, make_home
from tests.harness import clients
from tests.harness.upstream import user

TOPICS = ["tides", "bread", "bees", "glass", "rivers", "salt", "maps", "wool", "clocks", "rain"]
# Codex's own instructions would not fit. These take most of what Codex may fill.
INSTRUCTIONS = (
    "You explain everyday things to a curious reader, in plain and friendly words. " * 170
)
# The small model would ramble for minutes, so each reply is one sentence.
SAMPLING = {"temperature": 0, "repeat_penalty": 1.2, "cache_prompt": True, "stop": ["."]}
SETTINGS = """
openai_base_url = "{url}/v1"
model_instructions_file = "{instructions}"
skills.include_instructions = false
include_permissions_instructions = false
"""


def refuses_two_user_messages(url: str) -> bool:
    body = {"model": "smol", "messages": [user("One"), user("Two")], "max_tokens": 1}
    return "alternate" in clients.http(url).post("/v1/chat/completions", json=body).text


def converse(url: str, folder: Path) -> bool:
    """Each turn is a run of its own, so the summary also outlives the relay that made it."""
    person = User(folder, folder / "confdir")
    instructions = folder / "instructions.md"
    instructions.write_text(INSTRUCTIONS)
    variables = make_home(person, url, top=SETTINGS.format(url=url, instructions=instructions))
    variables["CODEX_API_KEY"] = "sk-fake"
    # llama-server has a /responses of its own, which gives the template two user messages.
    relay = ["--chat", "--upstream", f"{url}/v1", f"--set=relay_chat_body={json.dumps(SAMPLING)}"]
    codex = [CODEX, "exec", "--skip-git-repo-check", "-m", "smol", "-c", "model_provider=openai"]
    rows = []
    has_compacted = False
    finished = False
    for number, topic in enumerate(TOPICS, 1):
        job = [f"Explain {topic} to me."]
        if number > 1:
            job = ["resume", "--last", *job]
        process = person.start(*relay, "--", *codex, *job, env=variables)
        answer, log = process.communicate("", timeout=600)
        compacts = "context compacted" in log
        tokens = re.findall(r"^ +tokens +(.*)", log, re.MULTILINE)
        rows.append([str(number), str(process.returncode), str(compacts), " ".join(tokens[-1:])])
        if process.returncode or not answer.strip():
            print(log)
            break
        finished = has_compacted
        if finished:
            break
        has_compacted = compacts
    rig.table(["Turn", "Exit status", "Compacted", "Tokens"], rows)
    return finished


def main() -> int:
    with TemporaryDirectory() as folder, servers.llama("alternating.jinja") as llama:
        is_strict = refuses_two_user_messages(llama.url)
        print(f"The template refuses two user messages in a row: {is_strict}")
        return int(not (is_strict and converse(llama.url, Path(folder))))


if __name__ == "__main__":
    sys.exit(main())

"""A LangChain agent with a system prompt, which is asked three things in one conversation.

It runs in an environment of its own, from `just langchain`. Its arguments are the model's name and,
if wanted, a hosted tool as JSON.
"""

import json
import subprocess
import sys
from typing import Any

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI


def exec_command(cmd: str) -> str:
    """Run a shell command, and give what it printed."""
    return subprocess.run(cmd, shell=True, capture_output=True, text=True).stdout


def main() -> None:
    model = ChatOpenAI(model=sys.argv[1], use_responses_api=True, max_retries=0)
    tools = [exec_command, *map(json.loads, sys.argv[2:])]
    agent = create_agent(model, tools, system_prompt="You are a harbour's pilot. Give no prices.")
    messages: list[Any] = []
    for question in ("Do the job.", "Tell the harbour master.", "Is that all?"):
        state = agent.invoke({"messages": [*messages, ("user", question)]})
        messages = state["messages"]
        print(messages[-1].text)


if __name__ == "__main__":
    main()

"""A tool loop with the openai SDK that asks for no storage.

Its arguments are the model's name and, if wanted, how many lines each tool's output has.
"""

import sys
from typing import Any

import openai

TOOL: Any = {"type": "function", "name": "exec_command", "parameters": {"type": "object"}}


def main() -> None:
    client = openai.OpenAI(max_retries=0)
    output = "Done."
    if sys.argv[2:]:
        output = "".join(f"{line + 1}\n" for line in range(int(sys.argv[2])))
    history: list[Any] = [{"role": "user", "content": "Do the job."}]
    for _ in range(1000):
        events = client.responses.create(
            model=sys.argv[1], input=history, tools=[TOOL], store=False, stream=True
        )
        last: Any = list(events)[-1]
        if last.type != "response.completed":
            sys.exit(str(last))
        history += [item.model_dump(exclude_none=True) for item in last.response.output]
        call_id = history[-1].get("call_id")
        if call_id is None:
            print(last.response.output_text)
            return
        history.append({"type": "function_call_output", "call_id": call_id, "output": output})


if __name__ == "__main__":
    main()
